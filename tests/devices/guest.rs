//! A Linux guest that runs lines of shell.

use crate::support::{BINARY, Board, Outcome, PATIENCE, Running, provided, wait_for};
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The device's address in the guest.
pub(crate) const DEVICE: &str = "0000:00:05.0";

pub(crate) struct Guest {
    _emulator: Running,
    shell: BufReader<UnixStream>,
    console: PathBuf,
}

/// What to boot.
pub(crate) struct Machine {
    qemu: &'static str,
    /// The folder with the kernel, its modules and busybox.
    parts: PathBuf,
    arguments: Vec<String>,
    pub(crate) boot_options: String,
    /// Each file here, and its path in the guest.
    pub(crate) files: Vec<(PathBuf, String)>,
}

impl Machine {
    pub(crate) fn new(qemu: &'static str, parts: PathBuf) -> Self {
        let boot_options = "quiet panic=-1 no_timer_check cryptomgr.notests".into();
        Self { qemu, parts, arguments: Vec::new(), boot_options, files: Vec::new() }
    }

    /// A PC that has the binary under test.
    pub(crate) fn x86_64() -> Self {
        let mut machine = Self::new("qemu-system-x86_64", provided("DATAFLAG_GUEST"));
        machine.add("-M q35 -cpu max -m 512");
        machine.boot_options += " console=ttyS0";
        machine.add_program(BINARY.as_ref(), "bin/dataflag");
        machine
    }

    /// Adds arguments for QEMU, with spaces between them.
    pub(crate) fn add(&mut self, arguments: &str) {
        self.arguments.extend(arguments.split(' ').map(String::from));
    }

    /// Adds a memory of this `name`, which lies in `file`.
    pub(crate) fn share(&mut self, name: &str, size: &str, file: &Path) {
        let memory = format!(
            "memory-backend-file,id={name},size={size},share=on,mem-path={}",
            file.display()
        );
        self.arguments.extend(["-object".into(), memory]);
    }

    /// Adds a program of this machine's, and the libraries that it needs.
    pub(crate) fn add_program(&mut self, program: &Path, to: &str) {
        self.files.push((program.into(), to.into()));
        let libraries = Command::new("ldd").arg(program).output().unwrap().stdout;
        let libraries = String::from_utf8(libraries).unwrap();
        let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
        self.files.extend(libraries.map(|library| (library.into(), library.into())));
    }
}

/// Packs the machine's files, busybox and the modules.
fn initramfs(folder: &Path, machine: &Machine) -> PathBuf {
    let root = folder.join("root");
    let add = |from: &Path, to: &str| {
        let to = root.join(to.trim_start_matches('/'));
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(from, to).unwrap();
    };
    add(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/devices/init").as_ref(), "init");
    add(&machine.parts.join("busybox"), "bin/busybox");
    machine.files.iter().for_each(|(from, to)| add(from, to));
    for entry in fs::read_dir(&machine.parts).unwrap().map(Result::unwrap) {
        if entry.path().extension().is_some_and(|extension| extension == "ko") {
            add(&entry.path(), entry.file_name().to_str().unwrap());
        }
    }

    let mut pack = Command::new("sh");
    let script = "mkdir dev etc proc sys tmp && chmod -R a+rX . && find . | \"$0\" cpio -o -H newc";
    let archive = folder.join("initramfs");
    pack.args(["-c", script])
        .arg(provided("DATAFLAG_GUEST").join("busybox"))
        .current_dir(&root)
        .stdout(fs::File::create(&archive).unwrap());
    assert!(pack.stderr(Stdio::null()).status().unwrap().success());
    archive
}

impl Guest {
    /// Boots a PC whose PCI device's BAR 2 is the board's RAM.
    pub(crate) fn boot(board: &Board) -> Self {
        let mut machine = Machine::x86_64();
        machine.share("ram", "16M", &board.ram);
        machine.add("-device ivshmem-plain,memdev=ram,addr=5");
        Self::start(board.folder.path(), &machine)
    }

    /// Boots `machine`, with its files in `folder`.
    pub(crate) fn start(folder: &Path, machine: &Machine) -> Self {
        let (socket, console) = (folder.join("shell"), folder.join("console"));
        let listener = UnixListener::bind(&socket).unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut qemu = Command::new(machine.qemu);
        qemu.args("-nodefaults -display none -no-reboot".split(' ')).args(&machine.arguments);
        qemu.arg("-kernel").arg(machine.parts.join("vmlinuz"));
        qemu.arg("-initrd").arg(initramfs(folder, machine));
        qemu.args(["-append", &machine.boot_options]);
        if machine.boot_options.contains("console=") {
            qemu.args(["-serial", &format!("file:{}", console.display())]);
        }
        qemu.args(["-serial", &format!("unix:{}", socket.display())]);
        let mut emulator = Running(qemu.stdin(Stdio::null()).spawn().unwrap());

        let (shell, _) = wait_for("QEMU to start", || {
            assert_eq!(emulator.0.try_wait().unwrap(), None, "QEMU has ended");
            listener.accept().ok()
        });
        shell.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut guest = Self { _emulator: emulator, shell: BufReader::new(shell), console };
        guest.answer("boot").ok();
        guest
    }

    /// Runs a line of shell as root.
    pub(crate) fn run(&mut self, line: impl AsRef<str>) -> Outcome {
        writeln!(self.shell.get_mut(), "{}", line.as_ref()).unwrap();
        self.answer(line.as_ref())
    }

    fn answer(&mut self, line: &str) -> Outcome {
        let (mut output, mut code) = (Vec::new(), String::new());
        let read =
            self.shell.read_until(1, &mut output).and_then(|_| self.shell.read_line(&mut code));
        let text = String::from_utf8_lossy(&output).trim_end_matches('\x01').to_owned();
        let code = code.trim().parse().unwrap_or_else(|_| {
            let console = fs::read_to_string(&self.console).unwrap_or_default();
            panic!("the guest did not finish `{line}` ({read:?}):\n{text}\n{console}")
        });
        Outcome { line: line.to_owned(), code, text }
    }
}
