//! The C API, and the C echo on a host and on bare metal.

use crate::board::{Process, Ram, build, check_echo, repository, stdout};
use dataflag::Protocol;
use std::{fs, path::Path, process::Command};

fn echo(target: &str) -> std::path::PathBuf {
    build("targets/c/examples/build", &[target])
}

#[test]
fn the_committed_header_is_what_cbindgen_makes() {
    let made = stdout(Command::new(repository().join("targets/c/build")).arg("--header"));
    let committed = fs::read_to_string(repository().join("targets/c/include/dataflag.h")).unwrap();
    assert!(made == committed, "run: targets/c/build --header > targets/c/include/dataflag.h");
}

/// Builds and runs the tests in `tests/firmware/NAME.c`.
fn passes(name: &str) {
    let (folder, library) = (tempfile::tempdir().unwrap(), build("targets/c/build", &[]));
    let program = folder.path().join(name);
    let mut cc = Command::new("cc");
    cc.current_dir(repository()).args(["-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic"]);
    cc.args([
        concat!("-DCRATE_MAJOR=", env!("CARGO_PKG_VERSION_MAJOR")),
        concat!("-DCRATE_MINOR=", env!("CARGO_PKG_VERSION_MINOR")),
        concat!("-DCRATE_PATCH=", env!("CARGO_PKG_VERSION_PATCH")),
    ]);
    cc.args(["-Itargets/c/include", "-pthread", &format!("tests/firmware/{name}.c")]);
    stdout(cc.arg(library).arg("-o").arg(&program));
    assert_eq!(stdout(Command::new("timeout").arg("300").arg(program)), "passed\n");
}

#[test]
fn the_api_passes_its_tests() {
    passes("api");
}

#[test]
fn callbacks_get_few_puts_and_no_needless_fence() {
    passes("puts");
}

#[test]
fn messages_go_in_pieces_and_in_place() {
    passes("slots");
}

#[test]
fn groups_run_every_collective() {
    passes("groups");
}

/// The global symbols that `archive` defines, or with `--undefined-only` needs.
pub(crate) fn symbols(archive: &Path, which: &str) -> Vec<String> {
    let listed =
        stdout(Command::new("nm").args(["-g", "--format=just-symbols", which]).arg(archive));
    listed.lines().filter(|line| !line.is_empty() && !line.ends_with(':')).map(Into::into).collect()
}

pub(crate) fn assert_exports_only_the_api(archive: &Path) {
    let exported = symbols(archive, "--defined-only");
    assert!(exported.iter().any(|name| name == "dataflag_send"));
    assert!(exported.iter().all(|name| name.starts_with("dataflag_")), "{exported:?}");
}

#[test]
fn the_scripts_archives_export_only_the_api() {
    assert_exports_only_the_api(&build("targets/c/build", &[]));
    for target in ["thumbv7em-none-eabihf", "riscv32i-unknown-none-elf"] {
        let archive = build("targets/c/build", &[target]);
        assert_exports_only_the_api(&archive);
        assert_eq!(symbols(&archive, "--undefined-only"), [""; 0], "it needs no C library");
    }
}

#[test]
fn the_echo_runs_on_this_host() {
    let ram = Ram::new();
    let _echo = Process::start(Command::new(echo("host")).arg(&ram.path));
    ram.await_greeting();
    for &protocol in Protocol::ALL {
        ram.init(protocol);
        ram.ping(protocol, 100, 9001);
    }
    ram.conform();

    stdout(&mut ram.dataflag("init", &["--force", "--slots=4", "--slot-size=1K"]));
    let (code, said) = Process::start(&mut ram.dataflag("ping", &["--timeout=60"])).finish();
    assert!(code == Some(2) && said.contains("takes slots of 4096 B"), "{code:?}: {said}");
}

#[test]
fn the_echo_runs_on_cortex_m() {
    check_echo("thumbv7em", &echo("thumbv7em"), Protocol::Auto);
}

#[test]
fn the_echo_runs_on_a_core_with_nothing_but_rv32i() {
    let ram = Ram::new();
    let bare = ["-cpu", "rv32,m=false,a=false,f=false,d=false,c=false"];
    let _board = ram.boot_with("riscv32i", &echo("riscv32i"), &bare);
    ram.await_greeting();
    for &protocol in Protocol::ALL {
        ram.init(protocol);
        ram.ping(protocol, 10, 9001);
    }
}
