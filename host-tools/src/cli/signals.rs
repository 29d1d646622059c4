//! Signal handlers. Only the command installs any, never the library.

#![allow(unsafe_code)]

use signal_hook::{consts::signal, flag};
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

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

/// The signals that ask a process to end.
const REQUESTS: &[c_int] = &[
    signal::SIGINT,
    signal::SIGTERM,
    #[cfg(unix)]
    signal::SIGHUP,
];

/// Cleared once an [`Interrupt`] catches those signals.
static EXIT_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));

/// Lets those signals end a container's first process, for which the kernel has no default action.
pub(crate) fn exit_on_request_as_init() {
    for &signal in REQUESTS.iter().filter(|_| std::process::id() == 1) {
        flag::register_conditional_shutdown(signal, 128 + signal, EXIT_AT_ONCE.clone())
            .expect("these signals can be caught");
    }
}

/// Whether this is a hang-up that `nohup` has told the command to ignore.
#[cfg(unix)]
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
    signal == signal::SIGHUP
        && unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN
        }
}

#[cfg(not(unix))]
fn is_ignored(_: c_int) -> bool {
    false
}

/// How many [`Interrupt`]s there have been.
static CATCHERS: AtomicUsize = AtomicUsize::new(0);

/// Runs `action` on a thread of its own when one of those signals comes, whatever the command is
/// blocked in. It then exits, unless the command catches the signal itself.
pub(crate) fn before_exit(action: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let interrupt = Interrupt::catch()?;
    std::thread::spawn(move || {
        loop {
            if let Err(exit) = interrupt.check() {
                action();
                if CATCHERS.load(Ordering::SeqCst) == 1 {
                    std::process::exit(exit.0.into());
                }
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    });
    Ok(())
}

/// Ctrl-C and its like, for a command that has something to clean up first.
#[derive(Debug)]
pub(crate) struct Interrupt(Arc<AtomicUsize>);

impl Interrupt {
    /// From now on, those signals no longer end the process by themselves.
    pub(crate) fn catch() -> std::io::Result<Self> {
        let caught = Arc::new(AtomicUsize::new(0));
        for &signal in REQUESTS.iter().filter(|&&signal| !is_ignored(signal)) {
            flag::register_usize(signal, caught.clone(), signal as usize)?;
        }
        EXIT_AT_ONCE.store(false, Ordering::SeqCst);
        CATCHERS.fetch_add(1, Ordering::SeqCst);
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
