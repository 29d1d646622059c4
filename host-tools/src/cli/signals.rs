//! Signal handlers. Only the command installs any, never the library.

#![allow(unsafe_code)]

use std::sync::{Arc, atomic::AtomicUsize, atomic::Ordering};

/// Turns the `SIGBUS` of a truncated window file into a message and exit code 1.
pub(crate) fn exit_on_bus_error() {
    #[cfg(unix)]
    {
        extern "C" fn handler(_: libc::c_int) {
            const MESSAGE: &str = "dataflag: the window's memory went away: its file was \
                                   truncated, its disk is full, or its device failed\n";
            // SAFETY: both calls are async-signal-safe, and the message is valid for its length.
            unsafe {
                libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
                libc::_exit(1);
            }
        }
        // SAFETY: the handler has the right signature, and does only what a handler may.
        unsafe { libc::signal(libc::SIGBUS, handler as *const () as libc::sighandler_t) };
        // A file size limit is then an error like a full disk, and does not kill the process.
        // SAFETY: ignoring a signal runs no code.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    }
}

/// Ctrl-C and its like, for a command that has something to clean up first.
#[derive(Debug)]
pub(crate) struct Interrupt(Arc<AtomicUsize>);

impl Interrupt {
    /// From now on, those signals no longer end the process by themselves.
    pub(crate) fn catch() -> std::io::Result<Self> {
        use signal_hook::consts::signal;
        let caught = Arc::new(AtomicUsize::new(0));
        #[cfg(unix)]
        let signals = [signal::SIGINT, signal::SIGTERM, signal::SIGHUP];
        #[cfg(not(unix))]
        let signals = [signal::SIGINT, signal::SIGTERM];
        for signal in signals {
            signal_hook::flag::register_usize(signal, caught.clone(), signal as usize)?;
        }
        Ok(Self(caught))
    }

    /// Fails, with the exit code that a shell would give, once such a signal has come.
    pub(crate) fn check(&self) -> Result<(), crate::output::Exit> {
        match self.0.load(Ordering::Relaxed) {
            0 => Ok(()),
            signal => Err(crate::output::Exit(128 + signal as u8)),
        }
    }
}
