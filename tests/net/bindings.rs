//! Our bindings, against libfabric's headers.

#[path = "../../host-tools/src/window/net/fabric/ffi.rs"]
mod ffi;

use std::io::Write;
use std::process::{Command, Stdio};

const HEADERS: &str = "
#include <stddef.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#define SAME(thing, type) __builtin_types_compatible_p(__typeof__(thing), type)
#define ENTRY(table, name, type) SAME(((struct table *)0)->name, type)
";

/// The types of the functions that we call, as the bindings have them.
const SIGNATURES: [&str; 21] = [
    "SAME(fi_getinfo, int(uint32_t, const char *, const char *, uint64_t, const struct fi_info *, struct fi_info **))",
    "SAME(fi_dupinfo, struct fi_info *(const struct fi_info *))",
    "SAME(fi_freeinfo, void(struct fi_info *))",
    "SAME(fi_fabric, int(struct fi_fabric_attr *, struct fid_fabric **, void *))",
    "SAME(fi_strerror, const char *(int))",
    "SAME(fi_version, uint32_t(void))",
    "ENTRY(fi_ops, close, int (*)(struct fid *))",
    "ENTRY(fi_ops, bind, int (*)(struct fid *, struct fid *, uint64_t))",
    "ENTRY(fi_ops, control, int (*)(struct fid *, int, void *))",
    "ENTRY(fi_ops_fabric, domain, int (*)(struct fid_fabric *, struct fi_info *, struct fid_domain **, void *))",
    "ENTRY(fi_ops_fabric, trywait, int (*)(struct fid_fabric *, struct fid **, int))",
    "ENTRY(fi_ops_domain, av_open, int (*)(struct fid_domain *, struct fi_av_attr *, struct fid_av **, void *))",
    "ENTRY(fi_ops_domain, cq_open, int (*)(struct fid_domain *, struct fi_cq_attr *, struct fid_cq **, void *))",
    "ENTRY(fi_ops_domain, endpoint, int (*)(struct fid_domain *, struct fi_info *, struct fid_ep **, void *))",
    "ENTRY(fi_ops_mr, reg, int (*)(struct fid *, const void *, size_t, uint64_t, uint64_t, uint64_t, uint64_t, struct fid_mr **, void *))",
    "ENTRY(fi_ops_av, insert, int (*)(struct fid_av *, const void *, size_t, fi_addr_t *, uint64_t, void *))",
    "ENTRY(fi_ops_cq, read, ssize_t (*)(struct fid_cq *, void *, size_t))",
    "ENTRY(fi_ops_cq, readerr, ssize_t (*)(struct fid_cq *, struct fi_cq_err_entry *, uint64_t))",
    "ENTRY(fi_ops_cm, getname, int (*)(struct fid *, void *, size_t *))",
    "ENTRY(fi_ops_rma, writemsg, ssize_t (*)(struct fid_ep *, const struct fi_msg_rma *, uint64_t))",
    "FI_VERSION(1, 17) == 65553",
];

/// What the C compiler says against `facts`.
fn objections(facts: &[String]) -> String {
    let include = format!("-I{}/usr/include", std::env::var("DATAFLAG_FABRIC").unwrap());
    let mut cc = Command::new("cc");
    cc.args([&include, "-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut cc = cc.spawn().unwrap();
    let facts: String =
        facts.iter().map(|fact| format!("_Static_assert({fact}, \"\");\n")).collect();
    cc.stdin.take().unwrap().write_all(format!("{HEADERS}{facts}").as_bytes()).unwrap();
    String::from_utf8(cc.wait_with_output().unwrap().stderr).unwrap()
}

#[test]
fn the_bindings_match_the_headers() {
    let facts = [ffi::assertions(), SIGNATURES.map(String::from).into()].concat();
    assert!(facts.len() > 300 && ffi::VERSION == 65553);
    assert_eq!(objections(&facts), "");
    assert!(objections(&["offsetof(struct fi_info, caps) == 0".into()]).contains("assert"));
}
