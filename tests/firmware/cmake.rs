//! The C library in CMake projects that lie outside the checkout, and see nothing under tests/.

use crate::board::{Process, Ram, repository, stdout};
use crate::c_api::{assert_exports_only_the_api, symbols};
use dataflag::Protocol;
use std::path::{Path, PathBuf};
use std::{fs, process::Command, sync::OnceLock};

/// A copy of what the library is built from. It stays in one place, so that cargo's work is kept.
fn sources() -> &'static Path {
    static COPY: OnceLock<PathBuf> = OnceLock::new();
    COPY.get_or_init(|| {
        let copy = repository().join("target/firmware/sources");
        let _ = fs::remove_dir_all(&copy);
        fs::create_dir_all(&copy).unwrap();
        let mut cp = Command::new("cp");
        cp.current_dir(repository()).args(["-a", "--parents", "Cargo.toml", "core", "targets/c"]);
        stdout(cp.arg(&copy));
        copy.join("targets/c")
    })
}

/// A folder with a copy of the examples, in which commands run.
struct Project(tempfile::TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        stdout(
            Command::new("cp").arg("-a").arg(sources().join("examples/.")).arg(project.0.path()),
        );
        fs::remove_file(project.path("build")).unwrap();
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `line` for the shell, in which `$C` is the library's source and `$CARGO_DIR` a warm cache.
    fn command(&self, line: &str) -> Command {
        let mut shell = Command::new("bash");
        shell.current_dir(self.0.path()).env("C", sources());
        shell.env("CARGO_DIR", repository().join("target/firmware/cmake"));
        shell.args(["-euc", &format!("exec 2>&1\n{line}")]);
        shell
    }

    /// Runs `line`, which must succeed without a warning.
    fn run(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() && !said.to_lowercase().contains("warning"), "{said}");
        said
    }

    fn fails(&self, line: &str, reason: &str) {
        let output = self.command(line).output().unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        let words = said.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(!output.status.success() && words.contains(reason), "{said}");
    }

    /// Builds the Cortex-M4 images with `add_subdirectory`.
    fn with_firmware() -> Self {
        let project = Self::new();
        project.run(
            r#"cmake -S cortex-m4 -B build --toolchain toolchain.cmake \
                   -DDATAFLAG_SOURCE="$C" -DDATAFLAG_CARGO_DIR="$CARGO_DIR"
               cmake --build build"#,
        );
        project
    }
}

#[test]
fn a_fresh_project_answers_ping_and_qualify_and_passes_conform() {
    let (project, ram) = (Project::with_firmware(), Ram::new());
    let archive = project.path("build/dataflag/libdataflag.a");
    assert_exports_only_the_api(&archive);
    let needed = symbols(&archive, "--undefined-only");
    assert!(needed.iter().any(|name| name == "memcpy"), "it uses the application's: {needed:?}");
    assert!(!needed.iter().any(|name| name.starts_with("__aeabi_mem")), "{needed:?}");

    let _board = ram.boot("thumbv7em", &project.path("build/echo"));
    ram.await_greeting();
    ram.ping(Protocol::LINE, 100, 9001);
    let report = stdout(&mut ram.dataflag("qualify", &["--time=10ms", "--timeout=60", "--json"]));
    let report: serde_json::Value = report.parse().unwrap();
    assert_eq!(report["directions"].as_array().unwrap().len(), 2, "{report}");
    ram.ping(Protocol::LINE, 100, 56);
    stdout(&mut ram.dataflag("conform", &["--timeout=60"]));
}

#[test]
fn firmware_all_reduces_with_ranks_on_the_host() {
    let (project, ram) = (Project::with_firmware(), Ram::new());
    let _board = ram.boot("thumbv7em", &project.path("build/all_reduce"));
    crate::board::eventually("the firmware to format", || (ram.word(0) != 0).then_some(()));
    let example =
        Path::new(env!("CARGO_BIN_EXE_dataflag")).with_file_name("examples/device_all_reduce");
    // The firmware outlives the first group.
    for _ in 0..2 {
        assert!(stdout(Command::new(&example).arg(&ram.path)).contains("are right"));
    }
}

#[test]
fn an_installed_library_is_found_for_firmware() {
    let (project, ram) = (Project::new(), Ram::new());
    project.run(
        r#"cmake -S "$C" -B library --toolchain "$PWD/cortex-m4/toolchain.cmake" -DDATAFLAG_CARGO_DIR="$CARGO_DIR" \
               '-DDATAFLAG_PROTOCOLS=ll;signal' '-DDATAFLAG_MEMORY=cached' -DDATAFLAG_GROUPS=OFF
           cmake --build library
           cmake --install library --prefix installed
           rm -r library
           cmake -S cortex-m4 -B build --toolchain toolchain.cmake -DCMAKE_PREFIX_PATH="$PWD/installed"
           cmake --build build --target echo"#,
    );
    let _board = ram.boot("thumbv7em", &project.path("build/echo"));
    ram.await_greeting();
    ram.ping(Protocol::LL, 10, 1000);
    ram.init(Protocol::Signal);
    ram.ping(Protocol::Signal, 10, 1000);

    ram.init(Protocol::TFF);
    let (_, said) = Process::start(&mut ram.dataflag("ping", &["--timeout=60"])).finish();
    assert!(said.contains("speaks only ll, signal"), "{said}");
}

#[test]
fn a_host_gets_a_shared_library_and_a_pkg_config_file() {
    let (project, ram) = (Project::new(), Ram::new());
    let options = fs::read(repository().join("tests/firmware/options.c")).unwrap();
    fs::write(project.path("options.c"), options).unwrap();
    let said = project.run(
        r#"cmake -S "$C" -B library -DCMAKE_INSTALL_LIBDIR=lib -DDATAFLAG_CARGO_DIR="$CARGO_DIR" \
               -DDATAFLAG_PROTOCOLS=line -DDATAFLAG_MEMORY=coherent -DDATAFLAG_HALF=ON -DDATAFLAG_MAX_RANKS=2
           cmake --build library
           cmake --install library --prefix installed
           rm -r library
           flags="$(PKG_CONFIG_PATH=installed/lib/pkgconfig pkg-config --cflags --libs dataflag) -Wl,-rpath,$PWD/installed/lib"
           cc echo.c host.c $flags -o echo
           cc options.c $flags -pthread -o options
           timeout 300 ./options
           ldd echo"#,
    );
    assert!(said.contains("passed\n") && said.contains("libdataflag.so.0 =>"), "{said}");
    let _echo = Process::start(Command::new(project.path("echo")).arg(&ram.path));
    ram.await_greeting();
    ram.ping(Protocol::LINE, 100, 9001);
}

#[test]
fn the_target_follows_the_compilers_flags_and_bad_options_are_refused() {
    let project = Project::new();
    let configure = |flags: &str, option: &str| {
        format!(
            r#"cmake -S "$C" -B build --toolchain "$PWD/cortex-m4/toolchain.cmake" -U 'DATAFLAG_*' \
                   '-DCMAKE_C_FLAGS={flags}' {option}"#
        )
    };
    for (flags, target) in [
        ("-mcpu=cortex-m0plus", "thumbv6m-none-eabi"),
        ("-mcpu=cortex-m3", "thumbv7m-none-eabi"),
        ("-mcpu=cortex-m4 -mfloat-abi=softfp", "thumbv7em-none-eabi"),
        ("-mcpu=cortex-m33 -mfloat-abi=hard", "thumbv8m.main-none-eabihf"),
        ("-mcpu=cortex-r5", "armv7r-none-eabi"),
    ] {
        // It names the target whether or not that is installed.
        let said = project.command(&configure(flags, "")).output().unwrap().stdout;
        let said = String::from_utf8(said).unwrap();
        assert!(said.split([' ', ',', '\n']).any(|word| word == target), "{flags}: {said}");
    }
    project.fails(&configure("", ""), "set DATAFLAG_RUST_TARGET");
    let m4 = "-mcpu=cortex-m4 -mfloat-abi=hard";
    project.fails(&configure(m4, "-DDATAFLAG_PROTOCOLS=lime"), "has 'lime': choose from auto, ll,");
    project.fails(&configure(m4, "-DDATAFLAG_MEMORY=callbacks"), "needs one besides callbacks");
    project.fails(&configure(m4, "-DDATAFLAG_MAX_RANKS=0"), "must be from 2 to 256");
    project.fails(&configure(m4, "-DDATAFLAG_RUST_TARGET=z80"), "Rust has no target 'z80'");
}
