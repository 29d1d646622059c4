//! A target's RAM behind a debug probe.

mod chip;
mod target;
mod worker;

use super::{Access, Guarantees, HostWindow, Listing, OpenOptions, Order, Window};
use crate::{AccessError, Error, ErrorKind, Result};
use probe_rs::probe::list::{Accessibility, Lister};
use probe_rs::{Target, probe::DebugProbeSelector};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use worker::Worker;

/// A window on a target's RAM, through probe-rs. [`AnyWindow::open`](super::AnyWindow::open) makes one.
///
/// Accesses are aligned 32-bit words, and reach the target in the order of issue. Writes wait in a
/// queue, where neighbours merge into one transfer, until the next read, fence or
/// [`notify`](Window::notify). The target is never reset, and a core behind an Arm debug port is
/// never halted.
///
/// After a bus fault or the loss of the probe, every access fails in the same way.
#[derive(Clone, Debug)]
pub struct Probe {
    worker: Arc<Mutex<Worker>>,
    target: Arc<Target>,
    /// The address that the window's name gives, before any offset.
    base: u64,
    address: u64,
    size: usize,
    read_only: bool,
}

/// The address and size of `part`, within the target's memory from `address` on.
fn locate(target: &Target, address: u64, part: &OpenOptions) -> Result<(u64, usize)> {
    // Where the chip's RAM is known, a window ends with it unless the caller says otherwise.
    let first = address.saturating_add(part.offset);
    let end = match chip::end_of_ram(target, first) {
        Some(end) if part.size.is_none() => end,
        _ if address >> 32 == 0 => 1 << 32,
        _ => u64::MAX,
    };
    let whole = (end - address).min(isize::MAX as u64);
    Ok((first, part.size_within(whole, format_args!("the memory at {address:#x}"))? & !3))
}

impl Probe {
    pub(super) fn open(chip: &str, address: u64, part: &OpenOptions) -> Result<Self> {
        let target = chip::find(chip, part.chip_description.as_deref())?;
        let base = address;
        let (address, size) = locate(&target, base, part)?;
        let route = target::Route::new(target.clone(), part)?;
        let worker = Worker::start(select(part.probe.as_deref())?, route)?;
        let worker = Arc::new(Mutex::new(worker));
        Ok(Self {
            worker,
            target: Arc::new(target),
            base,
            address,
            size,
            read_only: part.read_only,
        })
    }

    /// Another window on the same target. A probe can be opened only once.
    pub(super) fn beside(&self, base: u64, part: &OpenOptions) -> Result<Self> {
        let (address, size) = locate(&self.target, base, part)?;
        Ok(Self { base, address, size, read_only: part.read_only, ..self.clone() })
    }

    fn worker(&self) -> MutexGuard<'_, Worker> {
        self.worker.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The target's address of `len` bytes at `offset`.
    fn at(&self, offset: usize, len: usize) -> Result<u64, AccessError> {
        if !offset.is_multiple_of(4) || offset.checked_add(len).is_none_or(|end| end > self.size) {
            let reason = format!("{len} B at {offset:#x} are misaligned or outside the window");
            return Err(AccessError::new(reason));
        }
        Ok(self.address + offset as u64)
    }

    /// Like [`Probe::at`], for a write.
    fn writable(&self, offset: usize, len: usize) -> Result<u64, AccessError> {
        if self.read_only { Err(super::read_only()) } else { self.at(offset, len) }
    }
}

/// The probe that `selector` names, or the only one there is.
fn select(selector: Option<&str>) -> Result<DebugProbeSelector> {
    if let Some(text) = selector {
        let wrong = format!("a probe is selected as VID:PID or VID:PID:SERIAL, not as {text}");
        return text.parse().map_err(|_| Error::usage(wrong));
    }
    match &Lister::new().list_all()[..] {
        [] => Err(Error::new(ErrorKind::Io, "no debug probe is plugged in")),
        [probe] => Ok(probe.into()),
        _ => {
            let message =
                "several probes are plugged in; select one of those that `dataflag list` shows";
            Err(Error::usage(message))
        }
    }
}

pub(super) fn list() -> impl Iterator<Item = Listing> {
    Lister::new().list_all_with_access().into_iter().map(|probe| {
        let window =
            format!("probe:CHIP@ADDRESS --probe {}", DebugProbeSelector::from(&probe.info));
        let note = match probe.accessibility {
            Accessibility::Accessible => "",
            _ => ", no permission: install probe-rs's udev rules",
        };
        Listing::new("probe", window, None, format!("{}{note}", probe.info.identifier))
    })
}

impl Window for Probe {
    type Error = AccessError;

    const MAX_ATOMIC: usize = 4;

    fn size(&self) -> usize {
        self.size
    }

    fn guarantees(&self) -> Guarantees {
        Guarantees::new(4, Order::Ordered).with_access(Access::Word)
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        Some(Self { address: self.at(offset, size).ok()?, size: size & !3, ..self.clone() })
    }

    fn load(&self, offset: usize) -> Result<u32, AccessError> {
        let mut bytes = [0; 4];
        self.read(offset, &mut bytes).map(|()| u32::from_le_bytes(bytes))
    }

    fn store(&self, offset: usize, word: u32) -> Result<(), AccessError> {
        self.write(offset, &word.to_le_bytes())
    }

    fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), AccessError> {
        self.worker().read(self.at(offset, buf.len())?, buf)
    }

    fn write(&self, offset: usize, data: &[u8]) -> Result<(), AccessError> {
        self.worker().write(self.writable(offset, data.len())?, data)
    }

    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), AccessError> {
        self.worker().fill(self.writable(offset, len)?, len, word)
    }

    fn fence(&self) -> Result<(), AccessError> {
        self.worker().flush()
    }

    /// The queue keeps its order, and a transfer ascends, so a flag may share one with its payload.
    fn release(&self) -> Result<(), AccessError> {
        Ok(())
    }

    /// A read has finished by the time that it returns.
    fn acquire(&self) -> Result<(), AccessError> {
        Ok(())
    }

    fn notify(&self) -> Result<(), AccessError> {
        self.fence()
    }
}

impl HostWindow for Probe {
    fn survey(&self) -> Result<super::Survey<'_>> {
        let before = self.address - self.base;
        let size = self.size.saturating_add(before as usize);
        Ok(super::Survey::of_window(
            Self { address: self.base, size, ..self.clone() },
            0,
            before,
            true,
        ))
    }
}
