//! Sleeping until a device interrupts, through VFIO or UIO.

#![allow(unsafe_code)]

use super::{Transport, memory::Driver};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

/// The byte of PCI configuration space whose bit masks a legacy interrupt.
const COMMAND_HIGH: u64 = 5;
const INTERRUPT_DISABLE: u8 = 4;

/// A device's interrupt. Nobody reads `file`, so that each sleeper sees every event as an edge.
#[derive(Debug)]
pub(super) struct Interrupt {
    pub file: File,
    pub unmask: Unmask,
}

/// How to enable an interrupt again after it has fired.
#[derive(Debug)]
pub(super) enum Unmask {
    /// MSI and MSI-X stay enabled.
    Never,
    /// Write 1 to the UIO device.
    Uio,
    /// Clear the bit in this configuration space, as `uio_pci_generic` expects.
    Config(File),
}

impl Interrupt {
    /// One for the kernel to signal through an eventfd.
    pub(super) fn eventfd() -> io::Result<Self> {
        // SAFETY: it takes no pointer, and returns a new descriptor.
        let file = unsafe { own(libc::eventfd(0, libc::EFD_CLOEXEC)) }?.into();
        Ok(Self { file, unmask: Unmask::Never })
    }

    fn unmask(&self) -> io::Result<()> {
        match &self.unmask {
            Unmask::Never => Ok(()),
            Unmask::Uio => (&self.file).write_all(&1u32.to_ne_bytes()),
            Unmask::Config(config) => {
                let mut byte = [0];
                config.read_exact_at(&mut byte, COMMAND_HIGH)?;
                config.write_all_at(&[byte[0] & !INTERRUPT_DISABLE], COMMAND_HIGH)
            }
        }
    }
}

impl Driver for Interrupt {
    fn transport(self: Arc<Self>) -> Option<Box<dyn Transport>> {
        Some(Box::new(Sleeper::new(self).ok()?))
    }
}

/// The descriptor that a system call returned, or its error.
///
/// # Safety
///
/// Nothing else may own the descriptor.
pub(super) unsafe fn own(descriptor: libc::c_int) -> io::Result<OwnedFd> {
    match descriptor {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: it is open, and the caller gives it up.
        _ => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
    }
}

/// One half's view of an interrupt.
struct Sleeper {
    interrupt: Arc<Interrupt>,
    epoll: OwnedFd,
    may_be_masked: bool,
    /// Until the device has interrupted once, it may be one that never does.
    has_fired: bool,
}

impl Sleeper {
    fn new(interrupt: Arc<Interrupt>) -> io::Result<Self> {
        // SAFETY: it takes no pointer, and returns a new descriptor.
        let epoll = unsafe { own(libc::epoll_create1(libc::EPOLL_CLOEXEC)) }?;
        let mut edges =
            libc::epoll_event { events: (libc::EPOLLIN | libc::EPOLLET) as u32, u64: 0 };
        let file = interrupt.file.as_raw_fd();
        // SAFETY: both descriptors are open, and the event outlives the call.
        if unsafe { libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, file, &raw mut edges) }
            < 0
        {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { interrupt, epoll, may_be_masked: true, has_fired: false })
    }
}

impl Transport for Sleeper {
    fn wakes(&self) -> bool {
        self.has_fired
    }

    fn sleep(&mut self, limit: Duration) {
        if std::mem::take(&mut self.may_be_masked)
            && !matches!(self.interrupt.unmask, Unmask::Never)
        {
            // A driver that never masks its interrupt refuses this.
            let _ = self.interrupt.unmask();
            return;
        }
        // `epoll_wait` counts whole milliseconds, so `ppoll` does the waiting.
        let mut ready =
            libc::pollfd { fd: self.epoll.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: `timespec` is plain integers, for which zero is valid.
        let mut timeout: libc::timespec = unsafe { std::mem::zeroed() };
        timeout.tv_sec = limit.as_secs().min(3600) as _;
        timeout.tv_nsec = limit.subsec_nanos() as _;
        let mut event = libc::epoll_event { events: 0, u64: 0 };
        // SAFETY: each pointer is to one value that outlives the call.
        let fired = unsafe {
            libc::ppoll(&raw mut ready, 1, &raw const timeout, std::ptr::null()) == 1
                && libc::epoll_wait(ready.fd, &raw mut event, 1, 0) == 1
        };
        if fired {
            // A device that has no interrupt, or was removed, shows as an error.
            self.has_fired = event.events & libc::EPOLLERR as u32 == 0;
            self.may_be_masked = true;
        }
    }
}
