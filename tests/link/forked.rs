//! Running part of a test in a forked process.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ffi::CString, fs, io::Write, os::unix::ffi::OsStrExt, path::Path};

/// A child process, which is killed when this is dropped. So is all that it has forked.
pub(crate) struct Forked(libc::pid_t);

impl Forked {
    pub(crate) fn new(work: impl FnOnce()) -> Self {
        // SAFETY: the C library keeps its heap usable in a child, and the child never returns.
        let pid = unsafe { libc::fork() };
        assert!(pid >= 0);
        // SAFETY: it takes no pointers. Both processes call it, since either may run first.
        unsafe { libc::setpgid(pid, 0) };
        if pid == 0 {
            finish(work);
        }
        Self(pid)
    }

    /// Kills the child alone, and waits until it is dead.
    pub(crate) fn kill(&self) {
        // SAFETY: the child has not been reaped, so the number is still its own.
        unsafe { libc::kill(self.0, libc::SIGKILL) };
        self.wait();
    }

    /// Waits for the child's end, and checks that its work succeeded.
    #[track_caller]
    pub(crate) fn join(&self) {
        assert_eq!(self.wait(), (libc::CLD_EXITED, 0), "the child failed");
    }

    fn wait(&self) -> (i32, i32) {
        // SAFETY: zero is a valid `siginfo_t`, and `waitid` fills in a child's status.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            libc::waitid(libc::P_PID, self.0 as _, &raw mut info, libc::WEXITED | libc::WNOWAIT);
            (info.si_code, info.si_status())
        }
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        // SAFETY: the child has not been reaped, so the group is still its own.
        unsafe {
            libc::kill(-self.0, libc::SIGKILL);
            libc::waitpid(self.0, std::ptr::null_mut(), 0);
        }
    }
}

/// Forks as the C library does, and says whether this is the child.
pub(crate) fn fork() -> bool {
    // SAFETY: the C library keeps its heap usable in a child.
    unsafe { libc::fork() == 0 }
}

/// Forks without running any fork handlers.
pub(crate) fn raw_fork() -> bool {
    // SAFETY: the callers have one thread.
    unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) == 0 }
}

/// Runs `work` and exits, with 1 if it panics.
pub(crate) fn finish(work: impl FnOnce()) -> ! {
    let result = catch_unwind(AssertUnwindSafe(work));
    if let Some(message) = result.as_ref().err().and_then(|panic| panic.downcast_ref::<String>()) {
        note(message);
    }
    // SAFETY: it takes no pointers.
    unsafe { libc::_exit(result.is_err().into()) }
}

/// Prints a line that the test harness does not capture.
fn note(message: &str) {
    let line = format!("{message}\n");
    // SAFETY: the pointer and the length are those of `line`.
    unsafe { libc::write(2, line.as_ptr().cast(), line.len()) };
}

pub(crate) fn linger() -> ! {
    loop {
        std::thread::park();
    }
}

/// Gives this process, which must have one thread, mounts of its own and the privilege to make them.
fn unshare_mounts() -> std::io::Result<()> {
    // SAFETY: none of the calls takes a pointer.
    let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
    // SAFETY: as above.
    if unsafe { libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS) } != 0 {
        return Err(std::io::Error::last_os_error());
    }
    let write = |name, text: String| {
        let mut file = fs::File::options().write(true).open(Path::new("/proc/self").join(name))?;
        file.write_all(text.as_bytes())
    };
    write("setgroups", "deny".into())?;
    write("uid_map", format!("0 {user} 1"))?;
    write("gid_map", format!("0 {group} 1"))
}

/// Mounts a file system that only this forked process and its children see. Where the host forbids
/// that, it says so and returns false.
pub(crate) fn mount(kind: &str, folder: &Path, options: &str) -> bool {
    let [kind, folder, options] =
        [kind.as_bytes(), folder.as_os_str().as_bytes(), options.as_bytes()]
            .map(|text| CString::new(text).unwrap());
    let mounted = unshare_mounts().and_then(|()| {
        // SAFETY: all the pointers are to strings that outlive the call.
        match unsafe {
            libc::mount(kind.as_ptr(), folder.as_ptr(), kind.as_ptr(), 0, options.as_ptr().cast())
        } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    });
    if let Err(error) = &mounted {
        note(&format!("SKIPPED a test: this host does not let it mount {kind:?}: {error}"));
    }
    mounted.is_ok()
}
