//! Generates other languages' constants from `dataflag_core::wire`, and fails if a file has drifted.
//!
//! To add a language, write a function like [`cpp`] and a test that passes its text to [`check`].

use dataflag_core::wire;
use std::{env, fs, path::Path};

const REGENERATE: &str = "DATAFLAG_REGENERATE=1 cargo test -p dataflag-core --test wire";

/// A module's name, and the name and value of each of its constants.
type Module = (&'static str, &'static [(&'static str, u32)]);

/// The modules that an end of a link needs.
const MODULES: [Module; 5] = [
    ("header", wire::header::TABLE),
    ("link", wire::link::TABLE),
    ("terms", wire::terms::TABLE),
    ("fault", wire::fault::TABLE),
    ("slot", wire::slot::TABLE),
];

/// The modules that a card needs besides.
const CARD_MODULES: [Module; 3] = [
    ("address", wire::address::TABLE),
    ("qualify", wire::qualify::TABLE),
    ("refusal", wire::refusal::TABLE),
];

/// The first lines of a generated file, in a language whose comments start with `//`.
fn banner() -> String {
    format!(
        "// The wire format's numbers, generated from core/src/wire, which explains them. Do not edit:\n\
         //     {REGENERATE}\n\n"
    )
}

fn cpp(namespace: &str, modules: &[Module]) -> String {
    let mut text = banner() + &format!("#pragma once\n\nnamespace {namespace} {{\n");
    for (module, constants) in modules {
        text += &format!("namespace {module} {{\n");
        for &(name, value) in *constants {
            let value = if value > 0xFFFF { format!("{value:#X}u") } else { value.to_string() };
            text += &format!("inline constexpr unsigned {name} = {value};\n");
        }
        text += &format!("}}  // namespace {module}\n");
    }
    text + &format!("}}  // namespace {namespace}\n")
}

fn system_verilog() -> String {
    let mut text = banner() + "package dataflag_wire;\n  /* verilator lint_off UNUSEDPARAM */\n";
    for (module, constants) in [&MODULES[..], &CARD_MODULES].concat() {
        let module = module.to_uppercase();
        for &(name, value) in constants {
            text += &if value > 0xFFFF {
                format!("  localparam logic [31:0] {module}_{name} = 32'h{value:08X};\n")
            } else {
                format!("  localparam int {module}_{name} = {value};\n")
            };
        }
    }
    text + "  /* verilator lint_on UNUSEDPARAM */\nendpackage\n"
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
    let modules = [&MODULES[..], &[("gpu", wire::gpu::TABLE)]].concat();
    check("targets/cuda/dataflag/wire.cuh", &cpp("dataflag::detail::wire", &modules));
}

#[test]
fn the_rtl_constants_are_up_to_date() {
    check("targets/rtl/src/dataflag_wire.sv", &system_verilog());
    check("targets/rtl/bridge/wire.h", &cpp("wire", &[&MODULES[..], &CARD_MODULES].concat()));
}
