//! The windows of a host, beside those of the core.
//!
//! [`Mapped`] is a file. [`AnyWindow`] is whatever a [`Spec`] names: a file, a PCI BAR, a UIO map,
//! physical memory, or a target behind a debug probe.
//!
//! ```
//! use dataflag::window::{AnyWindow, OpenOptions, Spec, Window};
//!
//! # let dir = tempfile::tempdir()?;
//! # let name = dir.path().join("ram").display().to_string();
//! # std::fs::write(&name, [7; 8192])?;
//! // The name could as well be "pci:03:00.0/2" or "probe:Cortex-M4@0x20000000".
//! let options = OpenOptions::new().offset(4096).size(512).read_only();
//! let window = AnyWindow::open(&name.parse::<Spec>()?, &options)?;
//! assert_eq!((window.size(), window.load(0)?), (512, 0x0707_0707));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod allocate;
mod any;
mod create;
#[cfg(target_os = "linux")]
mod dma;
pub(crate) mod futex;
#[cfg(target_os = "linux")]
mod interrupt;
mod list;
mod lock;
#[cfg(target_arch = "x86_64")]
mod long_write;
mod mapped;
mod memory;
mod name_lock;
pub mod net;
mod open;
#[cfg(feature = "probe")]
mod probe;
mod spec;
mod survey;
mod sysfs;
mod transport;
mod uio;
#[cfg(target_os = "linux")]
mod vfio;
mod wake;
mod wide;
mod width;

pub use any::AnyWindow;
pub use dataflag_core::window::*;
#[cfg(target_os = "linux")]
pub use dma::DmaInbox;
pub use list::Listing;
#[cfg(unix)]
pub use lock::keep_claims;
pub use lock::{Backing, Claim};
pub use mapped::Mapped;
pub use memory::DeviceMemory;
pub(crate) use name_lock::{NameLock, folder_of};
pub use net::Net;
pub use open::{OpenOptions, ProbeWire};
#[cfg(feature = "probe")]
pub use probe::Probe;
pub use spec::Spec;
#[doc(hidden)]
pub use survey::{Occupant, Survey};
pub(crate) use transport::Polling;
pub use transport::Transport;
#[cfg(target_os = "linux")]
#[doc(hidden)]
pub use vfio::Relayed;
pub use width::Width;

/// A window that the host's links can use.
///
/// The provided methods serve a window with no file and no interrupt. Its ends poll, nothing keeps a
/// second process from using the same end, and a dead peer shows only as a timeout or a restart.
pub trait HostWindow: Window<Error: std::fmt::Display + Into<crate::Error>> {
    /// The file whose locks stand for the ends that use this window.
    fn backing(&self) -> Option<Backing> {
        None
    }

    /// A new [`Transport`] for a half or a rank whose inbox lies in this window.
    fn transport(&self) -> Option<Box<dyn Transport>> {
        None
    }

    /// Where the window starts in its file or device, if that is known.
    #[doc(hidden)]
    fn start(&self) -> u64 {
        self.backing().map_or(0, |file| file.offset())
    }

    /// A view of this window and of the memory before it, in which to look for links.
    #[doc(hidden)]
    fn survey(&self) -> crate::Result<Survey<'_>> {
        Survey::of(self)
    }

    /// This window, if it is a mapped file. Ends that both have one wake each other by futex.
    #[doc(hidden)]
    fn as_mapped(&mut self) -> Option<&mut Mapped> {
        None
    }
}

impl HostWindow for Ram<'_> {}
impl HostWindow for Mmio<'_> {}

impl<W: HostWindow, B: Bell> HostWindow for Doorbell<W, B> {
    fn backing(&self) -> Option<Backing> {
        self.window().backing()
    }

    fn start(&self) -> u64 {
        self.window().start()
    }

    fn survey(&self) -> crate::Result<Survey<'_>> {
        self.window().survey()
    }

    fn transport(&self) -> Option<Box<dyn Transport>> {
        self.window().transport()
    }
}

impl<W: HostWindow, C: Cache<W>> HostWindow for Cached<W, C> {
    fn backing(&self) -> Option<Backing> {
        self.window().backing()
    }

    fn start(&self) -> u64 {
        self.window().start()
    }

    fn survey(&self) -> crate::Result<Survey<'_>> {
        self.window().survey()
    }

    fn transport(&self) -> Option<Box<dyn Transport>> {
        self.window().transport()
    }
}

/// Fails if `window` starts where aligned writes of `atomic` bytes would straddle two units.
#[doc(hidden)]
pub fn check_alignment(window: &impl HostWindow, atomic: usize) -> crate::Result<()> {
    match window.start() % atomic as u64 {
        0 => Ok(()),
        _ => Err(crate::Error::usage(format!(
            "writes of {atomic} B are atomic only where they are aligned, but the link starts at \
             {:#x}; move it to a multiple of {atomic}, or state less",
            window.start()
        ))),
    }
}

/// The error of a write to a window that was opened for reading.
#[cold]
fn read_only() -> crate::AccessError {
    crate::AccessError::new("the window was opened for reading only")
}

/// Implements the accesses and barriers of [`Window`] through `$through!(self, method(arguments))`.
macro_rules! forward_window {
    ($through:ident) => {
        $crate::window::forward_window! { $through:
            load(offset: usize) -> u32;
            store(offset: usize, word: u32) -> ();
            read(offset: usize, buf: &mut [u8]) -> ();
            write(offset: usize, data: &[u8]) -> ();
            fill(offset: usize, len: usize, word: u32) -> ();
            fence() -> ();
            release() -> ();
            acquire() -> ();
            complete() -> ();
            notify() -> ();
            notify_credit() -> ();
        }
    };
    ($through:ident: $($method:ident($($name:ident: $type:ty),*) -> $result:ty;)+) => {$(
        #[cfg_attr(not(debug_assertions), inline(always))]
        fn $method(&self, $($name: $type),*) -> std::result::Result<$result, Self::Error> {
            $through!(self, $method($($name),*))
        }
    )+};
}
pub(crate) use forward_window;
