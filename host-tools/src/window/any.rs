//! Any kind of window, chosen at run time.

use super::memory::{PHYSICAL_MEMORY, Region};
use super::{
    Backing, DeviceMemory, Guarantees, HostWindow, Mapped, OpenOptions, Order, Spec, Window,
};
use super::{Listing, Ram, forward_window, sysfs};
use crate::{AccessError, Error, Result};
use std::path::Path;

/// A window of whichever kind a [`Spec`] names.
///
/// The [module's page](super) has an example, and [`Options::attach`](crate::Options::attach) one of
/// a link in it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum AnyWindow {
    /// A mapped file.
    File(Mapped),
    /// A PCI BAR, a UIO map, physical memory or a character device.
    Memory(DeviceMemory),
    /// Memory on another host, or what that host writes to.
    Net(super::Net),
    /// A target behind a debug probe.
    #[cfg(feature = "probe")]
    Probe(super::Probe),
}

impl AnyWindow {
    /// Opens part of an existing window. Nothing is read or written yet.
    ///
    /// # Errors
    ///
    /// A usage error if `spec` is `cuda:` or `sim:`, is not supported by this build, or has no
    /// [size](Spec::has_size) and `options` gives none. An I/O error if the memory cannot be mapped,
    /// or the part does not lie inside it.
    pub fn open(spec: &Spec, options: &OpenOptions) -> Result<Self> {
        let refuse = |why| Err(Error::usage(format!("{spec} {why}")));
        let region = match spec {
            Spec::Path(path) if spec.has_size() => {
                return Mapped::open_part(path, options).map(Self::File);
            }
            // A driver's memory may lie behind any interconnect, so no order is assumed.
            Spec::Path(path) => unsized_region(path, 0, Order::None, options)?,
            Spec::Pci { .. } | Spec::Uio { .. } | Spec::Mem(_) if !cfg!(target_os = "linux") => {
                return refuse("needs Linux");
            }
            Spec::Pci { address, bar, combining } => {
                sysfs::pci(address, *bar, *combining, options)?
            }
            Spec::Uio { device, map } => sysfs::uio(*device, *map, options)?,
            Spec::Mem(address) => {
                unsized_region(PHYSICAL_MEMORY.as_ref(), *address, Order::Ordered, options)?
            }
            #[cfg(feature = "probe")]
            Spec::Probe { chip, address } => {
                return super::Probe::open(chip, *address, options).map(Self::Probe);
            }
            #[cfg(not(feature = "probe"))]
            Spec::Probe { .. } => {
                let why = "this build has no probe support; build it with the `probe` feature";
                return Err(Error::usage(why));
            }
            Spec::Net(_) => return refuse("is memory that only a link or a group can make"),
            Spec::Cuda(_) | Spec::Sim => {
                return refuse("is no memory that could be opened as a window");
            }
        };
        if region.size < 4 {
            return Err(Error::usage(format!("this part of {spec} is empty")));
        }
        DeviceMemory::map(&region, options.read_only).map(Self::Memory)
    }

    /// Whether reading all of it is known to have no effect: it is a file or a prefetchable BAR.
    #[doc(hidden)]
    pub fn is_plain_memory(&self) -> bool {
        match self {
            Self::Memory(memory) => memory.is_prefetchable(),
            other => matches!(other, Self::File(_)),
        }
    }

    /// Like [`AnyWindow::open`], for a second window. If both lie behind a probe, they share it.
    pub fn open_beside(&self, spec: &Spec, options: &OpenOptions) -> Result<Self> {
        match (self, spec) {
            #[cfg(feature = "probe")]
            (Self::Probe(probe), Spec::Probe { address, .. }) => {
                probe.beside(*address, options).map(Self::Probe)
            }
            _ => Self::open(spec, options),
        }
    }
}

impl Listing {
    /// This host's PCI BARs, UIO maps and debug probes. Their memory is not touched.
    pub fn devices() -> Vec<Self> {
        let listings = sysfs::list_pci().into_iter().chain(sysfs::list_uio());
        #[cfg(feature = "probe")]
        let listings = listings.chain(super::probe::list());
        listings.collect()
    }
}

/// A part of the memory from `base` on, in a device file that has no size.
fn unsized_region(path: &Path, base: u64, order: Order, part: &OpenOptions) -> Result<Region> {
    let name = path.display();
    if part.size.is_none() {
        return Err(Error::usage(format!("{name} has no size of its own; give one")));
    }
    let size = part.size_within((i64::MAX as u64).saturating_sub(base), name)?;
    let start = base + part.offset;
    // Physical memory before the named address may be anything, unless it is part of the same BAR.
    let before = match path.as_os_str() == PHYSICAL_MEMORY {
        true => sysfs::offset_in_bar(start).unwrap_or(if base == 0 { 0 } else { part.offset }),
        false => part.offset,
    };
    let (path, lock) = (path.into(), path.into());
    Ok(Region { path, lock, start, skip: 0, size, before, order, prefetchable: false })
}

/// Evaluates `$body` with `$window` as whichever kind of window `$self` holds.
macro_rules! any_kind {
    ($self:ident, $window:ident => $body:expr) => {
        match $self {
            Self::File($window) => $body,
            Self::Memory($window) => $body,
            Self::Net($window) => $body,
            #[cfg(feature = "probe")]
            Self::Probe($window) => $body,
        }
    };
}

macro_rules! through_kind {
    ($self:ident, $($call:tt)+) => {
        any_kind!($self, window => window.$($call)+.map_err(Into::into))
    };
}

impl Window for AnyWindow {
    type Error = AccessError;

    const MAX_ATOMIC: usize = Mapped::MAX_ATOMIC;

    fn size(&self) -> usize {
        any_kind!(self, window => window.size())
    }

    fn guarantees(&self) -> Guarantees {
        any_kind!(self, window => window.guarantees())
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        match self {
            Self::File(window) => window.part(offset, size).map(Self::File),
            Self::Memory(window) => window.part(offset, size).map(Self::Memory),
            Self::Net(window) => window.part(offset, size).map(Self::Net),
            #[cfg(feature = "probe")]
            Self::Probe(window) => window.part(offset, size).map(Self::Probe),
        }
    }

    #[inline(always)]
    fn as_ram(&self) -> Option<Ram<'_>> {
        any_kind!(self, window => window.as_ram())
    }

    forward_window!(through_kind);
}

impl HostWindow for AnyWindow {
    fn backing(&self) -> Option<Backing> {
        any_kind!(self, window => window.backing())
    }

    fn transport(&self) -> Option<Box<dyn super::Transport>> {
        any_kind!(self, window => window.transport())
    }

    fn survey(&self) -> Result<super::Survey<'_>> {
        any_kind!(self, window => window.survey())
    }

    fn as_mapped(&mut self) -> Option<&mut Mapped> {
        any_kind!(self, window => window.as_mapped())
    }
}
