//! What the network needs of Linux: nameless shared memory, and sleeping on a descriptor.

#![allow(unsafe_code)]

pub(super) use imp::{Bell, host_identity, memory_file, memory_file_number, open_memory_file};

#[cfg(target_os = "linux")]
mod imp {
    use rustix::fs::{MemfdFlags, Mode, fchmod, memfd_create};
    use std::fs::{self, File};
    use std::io::{self, Read, Write};
    use std::os::fd::{AsRawFd, FromRawFd};
    use std::os::unix::fs::MetadataExt;
    use std::{ffi::c_int, path::Path, time::Duration};

    /// A new file in memory that only this user can open, and its path for other processes.
    pub(crate) fn memory_file(name: &str) -> io::Result<(File, String)> {
        let file = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
        fchmod(&file, Mode::RUSR | Mode::WUSR)?;
        with_path(file)
    }

    /// Like [`memory_file`], for the one at `path`. It opens nothing else.
    pub(crate) fn open_memory_file(path: &str, name: &str) -> io::Result<(File, String)> {
        memory_file_number(path.as_ref(), name).ok_or(io::ErrorKind::NotFound)?;
        with_path(File::options().read(true).write(true).open(path)?)
    }

    /// The inode of the file at `path`, if that is in memory and called `name`.
    pub(crate) fn memory_file_number(path: &Path, name: &str) -> Option<u64> {
        let is_named = fs::read_link(path).ok()? == Path::new(&format!("/memfd:{name} (deleted)"));
        is_named.then(|| Some(path.metadata().ok()?.ino()))?
    }

    fn with_path(file: File) -> io::Result<(File, String)> {
        let process = fs::read_link("/proc/self")?;
        let path = format!("/proc/{}/fd/{}", process.display(), file.as_raw_fd());
        Ok((file, path))
    }

    /// Text that is the same for processes that have one network and can open each other's files.
    pub(crate) fn host_identity() -> io::Result<String> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let space = |name| fs::read_link(format!("/proc/self/ns/{name}")).unwrap_or_default();
        let user = rustix::process::geteuid().as_raw();
        Ok(format!("{boot} {:?} {user}", ["net", "pid", "user"].map(space)))
    }

    /// Lets one thread end the sleep of another.
    #[derive(Debug)]
    pub(crate) struct Bell(File);

    impl Bell {
        pub(crate) fn new() -> io::Result<Self> {
            // SAFETY: it takes no pointers.
            match unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) } {
                -1 => Err(io::Error::last_os_error()),
                // SAFETY: the descriptor is new, and nothing else owns it.
                descriptor => Ok(Self(unsafe { File::from_raw_fd(descriptor) })),
            }
        }

        pub(crate) fn ring(&self) {
            // This fails only if it has rung 2⁶⁴ times unheard.
            let _ = (&self.0).write(&1u64.to_ne_bytes());
        }

        /// Sleeps until it rings, `other` is readable, or `limit` has passed.
        pub(crate) fn sleep(&self, other: Option<c_int>, limit: Duration) {
            let entry = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
            let mut entries = [entry(self.0.as_raw_fd()), entry(other.unwrap_or(-1))];
            // SAFETY: zeros are a valid time, and the call touches only it and the two entries.
            unsafe {
                let mut time: libc::timespec = std::mem::zeroed();
                time.tv_sec = limit.as_secs().min(3600) as _;
                time.tv_nsec = limit.subsec_nanos() as _;
                libc::ppoll(entries.as_mut_ptr(), 2, &raw const time, std::ptr::null());
            }
            if entries[0].revents != 0 {
                // A ring that stays unread only ends the next sleep early.
                let _ = (&self.0).read(&mut [0; 8]);
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::{ffi::c_int, fs::File, io, time::Duration};

    fn unsupported<T>() -> io::Result<T> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "a network needs Linux"))
    }

    pub(crate) fn memory_file(_: &str) -> io::Result<(File, String)> {
        unsupported()
    }

    pub(crate) fn open_memory_file(_: &str, _: &str) -> io::Result<(File, String)> {
        unsupported()
    }

    pub(crate) fn memory_file_number(_: &std::path::Path, _: &str) -> Option<u64> {
        None
    }

    pub(crate) fn host_identity() -> io::Result<String> {
        unsupported()
    }

    #[derive(Debug)]
    pub(crate) struct Bell(());

    impl Bell {
        pub(crate) fn new() -> io::Result<Self> {
            unsupported()
        }

        pub(crate) fn ring(&self) {}

        pub(crate) fn sleep(&self, _: Option<c_int>, limit: Duration) {
            std::thread::sleep(limit);
        }
    }
}

impl std::task::Wake for Bell {
    fn wake(self: std::sync::Arc<Self>) {
        self.ring();
    }
}
