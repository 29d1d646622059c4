//! Generates other languages' constants from `dataflag_core::wire`, and fails if a file has drifted.
//!
//! To add a language, write a function like [`cuda`] and a test that passes its text to [`check`].

use dataflag_core::wire;
use std::{env, fs, path::Path};

const REGENERATE: &str = "DATAFLAG_REGENERATE=1 cargo test -p dataflag-core --test wire";

/// The modules that an end of a link needs.
const MODULES: [(&str, &[(&str, u32)]); 5] = [
    ("header", wire::header::TABLE),
    ("link", wire::link::TABLE),
    ("terms", wire::terms::TABLE),
    ("fault", wire::fault::TABLE),
    ("slot", wire::slot::TABLE),
];

/// The first lines of a generated file, in a language whose comments start with `//`.
fn banner() -> String {
    format!(
        "// The wire format's numbers, generated from core/src/wire, which explains them. Do not edit:\n\
         //     {REGENERATE}\n\n"
    )
}

fn cuda() -> String {
    let mut text = banner() + "#pragma once\n\nnamespace dataflag::detail::wire {\n";
    for (module, constants) in MODULES {
        text += &format!("namespace {module} {{\n");
        for &(name, value) in constants {
            let value = if value > 0xFFFF { format!("{value:#X}u") } else { value.to_string() };
            text += &format!("inline constexpr unsigned {name} = {value};\n");
        }
        text += &format!("}}  // namespace {module}\n");
    }
    text + "}  // namespace dataflag::detail::wire\n"
}

/// Compares `file`, a path from the repository's root, with `text`, or rewrites it if asked to.
fn check(file: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(file);
    if env::var_os("DATAFLAG_REGENERATE").is_some() {
        fs::write(&path, text).unwrap();
    }
    let found = fs::read_to_string(&path).unwrap_or_default();
    assert!(found.lines().eq(text.lines()), "{file} differs from core/src/wire. Run: {REGENERATE}");
}

#[test]
fn the_cuda_constants_are_up_to_date() {
    check("targets/cuda/dataflag/wire.cuh", &cuda());
}
