//! Standard input and output that the command was started without, as by `>&-`.
//!
//! Rust's runtime puts `/dev/null` in place of a closed stream, and hides `EBADF`. Data would then
//! vanish, or an empty stream be sent, with exit code 0. So the streams are looked at before `main`.

#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static NO_STDIN: AtomicBool = AtomicBool::new(false);
static NO_STDOUT: AtomicBool = AtomicBool::new(false);

#[cfg(unix)]
#[used]
// SAFETY: the loader calls each function in this section once, and `look` needs no runtime.
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn look() {
        let unusable = |descriptor, wrong_mode| {
            // SAFETY: this only reads a descriptor's flags, and fails if it is not open.
            let flags = unsafe { libc::fcntl(descriptor, libc::F_GETFL) };
            flags == -1 || flags & libc::O_ACCMODE == wrong_mode
        };
        NO_STDIN.store(unusable(libc::STDIN_FILENO, libc::O_WRONLY), Relaxed);
        NO_STDOUT.store(unusable(libc::STDOUT_FILENO, libc::O_RDONLY), Relaxed);
    }
    look
};

pub(crate) fn stdin() -> dataflag::Result<io::Stdin> {
    refuse_if(&NO_STDIN, "cannot read stdin").map(|()| io::stdin())
}

pub(crate) fn stdout() -> dataflag::Result<io::Stdout> {
    refuse_if(&NO_STDOUT, "cannot write to stdout").map(|()| io::stdout())
}

fn refuse_if(closed: &AtomicBool, context: &str) -> dataflag::Result<()> {
    match closed.load(Relaxed) {
        true => Err(dataflag::Error::io(context)(io::Error::other("it is closed"))),
        false => Ok(()),
    }
}
