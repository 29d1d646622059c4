//! The windows of a host, beside those of the core.

#[cfg(target_arch = "x86_64")]
mod bypass;
mod create;
mod device;
mod list;
mod lock;
mod mapped;
mod memory;
#[cfg(feature = "probe")]
mod probe;
mod spec;
mod sysfs;
mod width;

pub use dataflag_core::window::*;
pub use device::Device;
pub use list::Listing;
pub use lock::{Backing, Claim};
pub use mapped::Mapped;
pub use memory::DeviceMemory;
#[cfg(feature = "probe")]
pub use probe::Probe;
pub use spec::{Selection, Spec};
pub use width::Width;

/// A window that the host's links can use.
///
/// The provided method serves a window with no file behind it: nothing then keeps a second process
/// from taking the same end, and a dead peer shows only as a timeout or a restart.
pub trait HostWindow: Window<Error: std::fmt::Display + Into<crate::Error>> + Send {
    /// The file whose locks stand for the ends that use this window.
    fn backing(&self) -> Option<Backing> {
        None
    }
}

impl HostWindow for Ram<'_> {}
impl HostWindow for Mmio<'_> {}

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
