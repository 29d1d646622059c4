//! The C API, and the C echo on a host and on bare metal.

use crate::board::{Process, Ram, build, check_echo, repository, stdout};
use dataflag::Protocol;
use std::{fs, process::Command};

fn echo(target: &str) -> std::path::PathBuf {
    build("targets/c/examples/build", &[target])
}

#[test]
fn the_committed_header_is_what_cbindgen_makes() {
    let made = stdout(Command::new(repository().join("targets/c/build")).arg("--header"));
    let committed = fs::read_to_string(repository().join("targets/c/include/dataflag.h")).unwrap();
    assert!(made == committed, "run: targets/c/build --header > targets/c/include/dataflag.h");
}

#[test]
fn the_api_passes_its_tests() {
    let (folder, library) = (tempfile::tempdir().unwrap(), build("targets/c/build", &[]));
    let program = folder.path().join("api");
    let mut cc = Command::new("cc");
    cc.current_dir(repository()).args(["-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic"]);
    cc.args([
        concat!("-DCRATE_MAJOR=", env!("CARGO_PKG_VERSION_MAJOR")),
        concat!("-DCRATE_MINOR=", env!("CARGO_PKG_VERSION_MINOR")),
        concat!("-DCRATE_PATCH=", env!("CARGO_PKG_VERSION_PATCH")),
    ]);
    stdout(
        cc.args(["-Itargets/c/include", "tests/firmware/api.c"])
            .arg(library)
            .arg("-o")
            .arg(&program),
    );
    assert_eq!(stdout(&mut Command::new(program)), "the C API passed\n");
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
