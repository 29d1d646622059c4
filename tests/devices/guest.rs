//! A Linux guest whose PCI device's BAR 2 is the board's RAM.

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

/// Packs the binary under test, the libraries that it needs, busybox and the UIO modules.
fn initramfs(folder: &Path) -> PathBuf {
    let (root, parts) = (folder.join("root"), provided("DATAFLAG_GUEST"));
    let add = |from: &Path, to: &str| {
        let to = root.join(to.trim_start_matches('/'));
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(from, to).unwrap();
    };
    add(BINARY.as_ref(), "bin/dataflag");
    add(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/devices/init").as_ref(), "init");
    add(&parts.join("busybox"), "bin/busybox");
    ["uio.ko", "uio_cif.ko"].iter().for_each(|module| add(&parts.join(module), module));
    let libraries =
        String::from_utf8(Command::new("ldd").arg(BINARY).output().unwrap().stdout).unwrap();
    let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
    libraries.for_each(|library| add(library.as_ref(), library));

    let mut pack = Command::new("sh");
    let script =
        "mkdir dev etc proc sys tmp && chmod -R a+rX . && find . | bin/busybox cpio -o -H newc";
    let archive = folder.join("initramfs");
    pack.args(["-c", script]).current_dir(&root).stdout(fs::File::create(&archive).unwrap());
    assert!(pack.stderr(Stdio::null()).status().unwrap().success());
    archive
}

impl Guest {
    pub(crate) fn boot(board: &Board) -> Self {
        let folder = board.folder.path();
        let (socket, console) = (folder.join("shell"), folder.join("console"));
        let listener = UnixListener::bind(&socket).unwrap();
        listener.set_nonblocking(true).unwrap();
        let ram = board.ram.display();
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args("-M q35 -cpu max -m 512 -nodefaults -display none -no-reboot".split(' '));
        qemu.arg("-kernel").arg(provided("DATAFLAG_GUEST").join("vmlinuz"));
        qemu.arg("-initrd").arg(initramfs(folder));
        qemu.args(["-append", "console=ttyS0 quiet panic=-1 no_timer_check cryptomgr.notests"]);
        qemu.args(["-serial", &format!("file:{}", console.display())]);
        qemu.args(["-serial", &format!("unix:{}", socket.display())]);
        qemu.args([
            "-object",
            &format!("memory-backend-file,id=ram,size=16M,share=on,mem-path={ram}"),
        ]);
        qemu.args(["-device", "ivshmem-plain,memdev=ram,addr=5"]);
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
