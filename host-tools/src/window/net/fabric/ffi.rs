//! The part of libfabric's interface that we use, as of version 1.17, which later ones still serve.
//!
//! Names are libfabric's. Most of its calls are inline functions that go through the tables here.
//! A test compiles [`assertions`] against its headers.

#![allow(non_camel_case_types, dead_code, reason = "the layouts need fields that we never touch")]

use std::ffi::{c_char, c_int, c_void};

/// Defines constants, and the C that checks them.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)+) => {
        $(pub(crate) const $name: $type = $value;)+

        #[cfg(test)]
        fn constants() -> Vec<String> {
            vec![$(format!("{} == {}ULL", stringify!($name), $name)),+]
        }
    };
}

/// Defines structures, and the C that checks them. One that is marked `start` may go on in C.
macro_rules! structures {
    ($($extent:ident $name:ident { $($field:ident: $type:ty,)+ })+) => {
        $(#[repr(C)] pub(crate) struct $name { $(pub $field: $type,)+ })+

        #[cfg(test)]
        fn structures() -> Vec<String> {
            let mut facts = Vec::new();
            $(
                let name = concat!("struct ", stringify!($name));
                let relation = if stringify!($extent) == "whole" { "==" } else { ">=" };
                facts.push(format!("sizeof({name}) {relation} {}", size_of::<$name>()));
                $(
                    let field = stringify!($field).trim_start_matches("r#");
                    let offset = std::mem::offset_of!($name, $field);
                    facts.push(format!("offsetof({name}, {field}) == {offset}"));
                    facts.push(format!("sizeof((({name} *)0)->{field}) == {}", size_of::<$type>()));
                )+
            )+
            facts
        }
    };
}

/// C expressions that are all true if these bindings are right.
#[cfg(test)]
pub(crate) fn assertions() -> Vec<String> {
    [constants(), structures()].concat()
}

pub(crate) const VERSION: u32 = 1 << 16 | 17;

constants! {
    FI_RMA: u64 = 1 << 2;
    FI_WRITE: u64 = 1 << 9;
    FI_RECV: u64 = 1 << 10;
    FI_TRANSMIT: u64 = 1 << 11;
    FI_REMOTE_WRITE: u64 = 1 << 13;
    FI_REMOTE_CQ_DATA: u64 = 1 << 17;
    FI_COMPLETION: u64 = 1 << 24;
    FI_INJECT: u64 = 1 << 25;
    FI_INJECT_COMPLETE: u64 = 1 << 26;
    FI_DELIVERY_COMPLETE: u64 = 1 << 28;
    FI_REMOTE_COMM: u64 = 1 << 52;
    FI_SOURCE: u64 = 1 << 57;
    FI_SELECTIVE_COMPLETION: u64 = 1 << 59;
    FI_CONTEXT2: u64 = 1 << 52;
    FI_CONTEXT: u64 = 1 << 59;
    FI_ORDER_RMA_WAW: u64 = 1 << 35;
    FI_MR_LOCAL: c_int = 1 << 2;
    FI_MR_VIRT_ADDR: c_int = 1 << 4;
    FI_MR_ALLOCATED: c_int = 1 << 5;
    FI_MR_PROV_KEY: c_int = 1 << 6;
    FI_MR_ENDPOINT: c_int = 1 << 9;
    FI_SOCKADDR_IB: u32 = 4;
    FI_EP_RDM: c_int = 3;
    FI_THREAD_DOMAIN: c_int = 3;
    FI_PROGRESS_MANUAL: c_int = 2;
    FI_RM_ENABLED: c_int = 2;
    FI_CQ_FORMAT_DATA: c_int = 3;
    FI_WAIT_NONE: c_int = 0;
    FI_WAIT_FD: c_int = 3;
    FI_GETWAIT: c_int = 5;
    FI_ENABLE: c_int = 6;
    FI_EAGAIN: c_int = 11;
    FI_EAVAIL: c_int = 259;
}

type Context = *mut c_void;
/// An entry of a table that we never call.
type Unused = usize;

structures! {
    whole fi_info {
        next: *mut fi_info,
        caps: u64,
        mode: u64,
        addr_format: u32,
        src_addrlen: usize,
        dest_addrlen: usize,
        src_addr: *mut c_void,
        dest_addr: *mut c_void,
        handle: *mut fid,
        tx_attr: *mut fi_tx_attr,
        rx_attr: *mut fi_rx_attr,
        ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr,
        fabric_attr: *mut fi_fabric_attr,
        nic: *mut c_void,
    }
    start fi_tx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        inject_size: usize,
        size: usize,
        iov_limit: usize,
        rma_iov_limit: usize,
    }
    start fi_rx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
    }
    start fi_ep_attr {
        r#type: c_int,
        protocol: u32,
        protocol_version: u32,
        max_msg_size: usize,
        msg_prefix_size: usize,
        max_order_raw_size: usize,
        max_order_war_size: usize,
        max_order_waw_size: usize,
    }
    start fi_domain_attr {
        domain: *mut fid_domain,
        name: *mut c_char,
        threading: c_int,
        control_progress: c_int,
        data_progress: c_int,
        resource_mgmt: c_int,
        av_type: c_int,
        mr_mode: c_int,
        mr_key_size: usize,
        cq_data_size: usize,
    }
    start fi_fabric_attr {
        fabric: *mut fid_fabric,
        name: *mut c_char,
        prov_name: *mut c_char,
    }
    whole fi_av_attr {
        r#type: c_int,
        rx_ctx_bits: c_int,
        count: usize,
        ep_per_node: usize,
        name: *const c_char,
        map_addr: *mut c_void,
        flags: u64,
    }
    whole fi_cq_attr {
        size: usize,
        flags: u64,
        format: c_int,
        wait_obj: c_int,
        signaling_vector: c_int,
        wait_cond: c_int,
        wait_set: *mut c_void,
    }
    whole fi_cq_data_entry {
        op_context: Context,
        flags: u64,
        len: usize,
        buf: *mut c_void,
        data: u64,
    }
    whole fi_cq_err_entry {
        op_context: Context,
        flags: u64,
        len: usize,
        buf: *mut c_void,
        data: u64,
        tag: u64,
        olen: usize,
        err: c_int,
        prov_errno: c_int,
        err_data: *mut c_void,
        err_data_size: usize,
    }
    whole fi_context2 {
        internal: [*mut c_void; 8],
    }
    whole iovec {
        iov_base: *mut c_void,
        iov_len: usize,
    }
    whole fi_rma_iov {
        addr: u64,
        len: usize,
        key: u64,
    }
    whole fi_msg_rma {
        msg_iov: *const iovec,
        desc: *mut *mut c_void,
        iov_count: usize,
        addr: u64,
        rma_iov: *const fi_rma_iov,
        rma_iov_count: usize,
        context: Context,
        data: u64,
    }

    whole fid {
        fclass: usize,
        context: Context,
        ops: *const fi_ops,
    }
    start fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_int, *mut c_void) -> c_int,
    }
    start fid_fabric {
        fid: fid,
        ops: *const fi_ops_fabric,
    }
    start fi_ops_fabric {
        size: usize,
        domain: unsafe extern "C" fn(*mut fid_fabric, *mut fi_info, *mut *mut fid_domain, Context) -> c_int,
        passive_ep: Unused,
        eq_open: Unused,
        wait_open: Unused,
        trywait: unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int,
    }
    start fid_domain {
        fid: fid,
        ops: *const fi_ops_domain,
        mr: *const fi_ops_mr,
    }
    start fi_ops_domain {
        size: usize,
        av_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_av_attr, *mut *mut fid_av, Context) -> c_int,
        cq_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_cq_attr, *mut *mut fid_cq, Context) -> c_int,
        endpoint: unsafe extern "C" fn(*mut fid_domain, *mut fi_info, *mut *mut fid_ep, Context) -> c_int,
    }
    start fi_ops_mr {
        size: usize,
        reg: unsafe extern "C" fn(*mut fid, *const c_void, usize, u64, u64, u64, u64, *mut *mut fid_mr, Context) -> c_int,
    }
    whole fid_mr {
        fid: fid,
        mem_desc: *mut c_void,
        key: u64,
    }
    start fid_av {
        fid: fid,
        ops: *const fi_ops_av,
    }
    start fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(*mut fid_av, *const c_void, usize, *mut u64, u64, Context) -> c_int,
    }
    start fid_cq {
        fid: fid,
        ops: *const fi_ops_cq,
    }
    start fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_data_entry, usize) -> isize,
        readfrom: Unused,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
    }
    start fid_ep {
        fid: fid,
        ops: Unused,
        cm: *const fi_ops_cm,
        msg: Unused,
        rma: *const fi_ops_rma,
    }
    start fi_ops_cm {
        size: usize,
        setname: Unused,
        getname: unsafe extern "C" fn(*mut fid, *mut c_void, *mut usize) -> c_int,
    }
    start fi_ops_rma {
        size: usize,
        read: Unused,
        readv: Unused,
        readmsg: Unused,
        write: Unused,
        writev: Unused,
        writemsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_rma, u64) -> isize,
    }
}

// The functions that the library exports.
pub(crate) type fi_getinfo = unsafe extern "C" fn(
    u32,
    *const c_char,
    *const c_char,
    u64,
    *const fi_info,
    *mut *mut fi_info,
) -> c_int;
pub(crate) type fi_dupinfo = unsafe extern "C" fn(*const fi_info) -> *mut fi_info;
pub(crate) type fi_freeinfo = unsafe extern "C" fn(*mut fi_info);
pub(crate) type fi_fabric =
    unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, Context) -> c_int;
pub(crate) type fi_strerror = unsafe extern "C" fn(c_int) -> *const c_char;
pub(crate) type fi_version = unsafe extern "C" fn() -> u32;
