//! Any kind of window, chosen at run time.

use super::memory::{Lock, PHYSICAL_MEMORY, Region};
use super::{
    Backing, DeviceMemory, Guarantees, HostWindow, Mapped, OpenOptions, Order, Spec, Window,
};
use super::{Listing, Ram, forward_window, sysfs, uio};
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
    /// A card's memory, as the process that has it open through VFIO reads it out.
    #[cfg(target_os = "linux")]
    #[doc(hidden)]
    Relayed(super::Relayed),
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
        let spec = &spec.resolved();
        let window = Self::open_memory(spec, options)?;
        #[cfg(target_os = "linux")]
        if options.interrupt && !options.read_only && !matches!(spec, Spec::Vfio { .. }) {
            let interrupt = uio::interrupt(spec)?;
            if let Self::Memory(memory) = window {
                return Ok(Self::Memory(memory.driven_by(std::sync::Arc::new(interrupt))));
            }
        }
        Ok(window)
    }

    fn open_memory(spec: &Spec, options: &OpenOptions) -> Result<Self> {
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
            #[cfg(target_os = "linux")]
            Spec::Vfio { address, bar, combining } => {
                return open_vfio(address, *bar, *combining, options);
            }
            #[cfg(not(target_os = "linux"))]
            Spec::Vfio { .. } => return refuse("needs Linux"),
            Spec::Uio { device, map } => {
                return uio::open(*device, *map, options).map(Self::Memory);
            }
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
        DeviceMemory::map(&region, options).map(Self::Memory)
    }

    /// Opens for reading the host's inbox of the link at `offset` of the `vfio:` window `card`, if
    /// a process has one.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    #[doc(hidden)]
    pub fn open_dma_inbox(card: &Spec, offset: u64) -> Result<Option<Self>> {
        #[cfg(target_os = "linux")]
        if let Spec::Vfio { address, bar, .. } = card {
            let place = super::vfio::Place::Inbox { bar: *bar, offset };
            return Ok(
                super::Relayed::open(address, place, &OpenOptions::new())?.map(Self::Relayed)
            );
        }
        Ok(None)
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
        let listings = sysfs::list_pci().into_iter().chain(uio::list());
        #[cfg(feature = "probe")]
        let listings = listings.chain(super::probe::list());
        listings.collect()
    }
}

#[cfg(target_os = "linux")]
fn open_vfio(address: &str, bar: u8, combining: bool, part: &OpenOptions) -> Result<AnyWindow> {
    use super::vfio::{self, Place, Relayed};
    if !part.read_only {
        return vfio::open(address, bar, combining, part).map(AnyWindow::Memory);
    }
    match Relayed::open(address, Place::Bar(bar), part)? {
        Some(window) => Ok(AnyWindow::Relayed(window)),
        None => vfio::open_unheld(address, bar, part).map(AnyWindow::Memory),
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
    let lock = Some(Lock { path: path.into(), offset: start });
    // XDMA's driver checks a mapping's length against its BAR, but takes any offset past the end.
    let skip = if is_xdma(path) { usize::try_from(start).unwrap_or(usize::MAX) } else { 0 };
    let (path, start) = (path.into(), start - skip as u64);
    Ok(Region { path, lock, start, skip, size, before, order, prefetchable: false })
}

fn is_xdma(path: &Path) -> bool {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"xdma"))
}

/// Evaluates `$body` with `$window` as whichever kind of window `$self` holds.
macro_rules! any_kind {
    ($self:ident, $window:ident => $body:expr) => {
        match $self {
            Self::File($window) => $body,
            Self::Memory($window) => $body,
            Self::Net($window) => $body,
            #[cfg(target_os = "linux")]
            Self::Relayed($window) => $body,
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
            #[cfg(target_os = "linux")]
            Self::Relayed(window) => window.part(offset, size).map(Self::Relayed),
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

    fn start(&self) -> u64 {
        any_kind!(self, window => window.start())
    }

    fn survey(&self) -> Result<super::Survey<'_>> {
        any_kind!(self, window => window.survey())
    }

    fn as_mapped(&mut self) -> Option<&mut Mapped> {
        any_kind!(self, window => window.as_mapped())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn xdma_is_mapped_from_its_start_so_that_its_driver_bounds_the_offset() {
        let part = OpenOptions::new().offset(1 << 20).size(512);
        let range = |path: &str| {
            let region = unsized_region(path.as_ref(), 0, Order::None, &part).unwrap();
            region.start..region.start + (region.skip + region.size) as u64
        };
        assert_eq!(range("missing/xdma0_user"), 0..0x10_0200);
        assert_eq!(range("missing/other"), 0x10_0000..0x10_0200);
    }
}
