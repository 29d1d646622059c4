//! The first programs of docs/firmware.md, built as that page says.

use crate::board::{Process, Ram, build, repository, stdout};
use dataflag::Protocol;
use std::{fs, process::Command};

/// The page's first block of code in `language`.
fn listing(language: &str) -> String {
    let page = fs::read_to_string(repository().join("docs/firmware.md")).unwrap();
    let (_, rest) = page.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0.into()
}

#[test]
fn the_rust_program_answers() {
    const TARGET: &str = "thumbv7em-none-eabihf";
    let ram = Ram::new();
    let project = ram.folder.path().join("first");
    let cargo = |arguments: &[&str]| {
        let mut cargo = Command::new("cargo");
        stdout(cargo.args(arguments).current_dir(&project).env("RUSTFLAGS", "-Clink-arg=-Tlink.x"))
    };
    fs::create_dir(&project).unwrap();
    cargo(&["init", "--vcs=none"]);
    cargo(&["add", "cortex-m-rt", "panic-halt"]);
    cargo(&["add", "dataflag-core", "--path", repository().join("core").to_str().unwrap()]);
    fs::write(project.join("memory.x"), listing("ld")).unwrap();
    fs::write(project.join("src/main.rs"), listing("rust")).unwrap();
    let out = repository().join("target/firmware/first");
    cargo(&["build", "--release", "--target", TARGET, "--target-dir", out.to_str().unwrap()]);

    let _board = ram.boot(TARGET, &out.join(TARGET).join("release/first"));
    ram.await_greeting();
    ram.ping(Protocol::LINE, 100, 56);
    ram.ping(Protocol::LINE, 100, 1000);
}

#[test]
fn the_c_program_answers() {
    let (ram, c) = (Ram::new(), repository().join("targets/c"));
    fs::write(ram.folder.path().join("first.c"), listing("c")).unwrap();
    let mut cc = Command::new("cc");
    cc.current_dir(&ram.folder).arg("-I").arg(c.join("include")).args(["first.c", "-o", "first"]);
    stdout(cc.arg(c.join("examples/host.c")).arg(build("targets/c/build", &[])));

    let _echo = Process::start(Command::new(ram.folder.path().join("first")).arg(&ram.path));
    ram.await_greeting();
    ram.ping(Protocol::Auto, 100, 56);
    ram.ping(Protocol::Auto, 100, 1000);
}
