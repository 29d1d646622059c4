//! Loading libfabric.

use super::ffi;
use crate::{Error, ErrorKind, Result};
use std::ffi::{CStr, OsString, c_int};
use std::{env, sync::OnceLock};

/// The functions that libfabric exports. It stays loaded for good.
pub(crate) struct Library {
    pub getinfo: ffi::fi_getinfo,
    pub dupinfo: ffi::fi_dupinfo,
    pub freeinfo: ffi::fi_freeinfo,
    pub fabric: ffi::fi_fabric,
    strerror: ffi::fi_strerror,
    version: ffi::fi_version,
}

impl Library {
    pub(crate) fn get() -> Result<&'static Self> {
        static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
        LIBRARY.get_or_init(Self::load).as_ref().map_err(|why| {
            let message = format!(
                "a network needs libfabric 1.17 or later: install libfabric1 (Debian, Ubuntu) or \
                 libfabric (Red Hat, conda) ({why})"
            );
            Error::new(ErrorKind::Io, message)
        })
    }

    fn load() -> Result<Self, String> {
        let name = env::var_os("DATAFLAG_LIBFABRIC").filter(|name| !name.is_empty());
        let library = keeping_signals(|| Self::open(name.unwrap_or("libfabric.so.1".into())));
        let library = library.map_err(|error| match std::error::Error::source(&error) {
            Some(cause) => cause.to_string(),
            None => error.to_string(),
        })?;
        // SAFETY: it takes no arguments.
        match unsafe { (library.version)() } {
            ffi::VERSION.. => Ok(library),
            old => Err(format!("this is version {}.{}", old >> 16, old & 0xFFFF)),
        }
    }

    fn open(name: OsString) -> Result<Self, libloading::Error> {
        // SAFETY: the library is libfabric, whose functions have these types, and is never unloaded.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(name)?));
            Ok(Self {
                getinfo: *library.get(b"fi_getinfo")?,
                dupinfo: *library.get(b"fi_dupinfo")?,
                freeinfo: *library.get(b"fi_freeinfo")?,
                fabric: *library.get(b"fi_fabric")?,
                strerror: *library.get(b"fi_strerror")?,
                version: *library.get(b"fi_version")?,
            })
        }
    }

    /// Fails if `code` is an error, as a negative one from libfabric is.
    pub(super) fn check(&self, code: c_int, doing: &str) -> Result<()> {
        if code >= 0 {
            return Ok(());
        }
        // SAFETY: it gives a static string for any number.
        let why = unsafe { CStr::from_ptr((self.strerror)(-code)) }.to_string_lossy();
        Err(Error::new(ErrorKind::Io, format!("libfabric cannot {doing}: {why}")))
    }
}

/// Runs `load`, and undoes what it does to signals. Debian's libfabric brings in a library that
/// takes over these as it loads, to exit with code 1 and leave a file behind.
#[cfg(unix)]
fn keeping_signals<T>(load: impl FnOnce() -> T) -> T {
    use libc::{SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM, sigaction};
    let saved = [SIGINT, SIGTERM, SIGSEGV, SIGBUS, SIGILL, SIGABRT].map(|signal| {
        // SAFETY: zeros are a valid action, and the call only fills it in.
        unsafe {
            let mut action = std::mem::zeroed();
            sigaction(signal, std::ptr::null(), &raw mut action);
            (signal, action)
        }
    });
    let loaded = load();
    for (signal, action) in saved {
        // SAFETY: the action is the one that this signal had.
        unsafe { sigaction(signal, &raw const action, std::ptr::null_mut()) };
    }
    loaded
}

#[cfg(not(unix))]
fn keeping_signals<T>(load: impl FnOnce() -> T) -> T {
    load()
}
