//! A window that counts one rank's traffic in the slots of a group.

use crate::group::Layout;
use crate::window::{Backing, Guarantees, HostWindow, Window};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Where the slots lie in a window of equal inboxes, each of equal lanes.
#[derive(Clone, Debug)]
pub(crate) struct Map {
    /// The bytes of an inbox.
    pub inbox: usize,
    /// Where its lanes start.
    pub lanes: usize,
    /// The bytes of a lane.
    pub lane: usize,
    /// The slots within a lane.
    pub slots: Range<usize>,
}

impl Map {
    /// The map of a group. Credits, greetings and notices lie outside its slots.
    pub(crate) fn of(layout: &Layout) -> Self {
        let alone = Layout::new(1, layout.link.protocol).inbox_size();
        let lane = (layout.inbox_size() - alone) / (layout.ranks - 1).max(1);
        let before = crate::Layout::new(layout.link.protocol, 0, 0).inbox_size();
        let slots = before..layout.link.inbox_size();
        Self { inbox: layout.inbox_size(), lanes: alone, lane: lane.max(1), slots }
    }

    /// The rank in whose slots `offset` lies.
    fn owner(&self, offset: usize) -> Option<usize> {
        let within = (offset % self.inbox).checked_sub(self.lanes)? % self.lane;
        self.slots.contains(&within).then_some(offset / self.inbox)
    }
}

/// What one rank has done.
#[derive(Clone, Debug, Default)]
pub(crate) struct Traffic {
    /// The bytes that it wrote to each rank's slots. To its own, that is what it reset.
    pub bytes: Vec<u64>,
    /// The same in writes, of one aligned atomic unit at most.
    pub writes: Vec<u64>,
    /// Its costly fences.
    pub fences: u64,
    /// The bytes that it read from its slots, polls included.
    pub read: u64,
}

/// Counts the accesses to a window and to every part of it.
#[derive(Clone, Debug)]
pub(crate) struct Meter<W> {
    window: W,
    offset: usize,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    map: Map,
    atomic: usize,
    traffic: Mutex<Traffic>,
}

impl<W: Window> Meter<W> {
    /// Starts from zero, on a fabric that moves `atomic` bytes at a time.
    pub(crate) fn new(window: W, map: Map, ranks: usize, atomic: usize) -> Self {
        let traffic =
            Traffic { bytes: vec![0; ranks], writes: vec![0; ranks], ..Traffic::default() };
        Self {
            window,
            offset: 0,
            shared: Arc::new(Shared { map, atomic, traffic: traffic.into() }),
        }
    }

    /// The counts so far.
    pub(crate) fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.shared.traffic.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The counts so far, which then start from zero again.
    pub(crate) fn take(&self) -> Traffic {
        let mut traffic = self.traffic();
        let zeros = vec![0; traffic.bytes.len()];
        std::mem::replace(
            &mut traffic,
            Traffic { bytes: zeros.clone(), writes: zeros, fences: 0, read: 0 },
        )
    }

    fn wrote(&self, offset: usize, len: usize) {
        let (start, len, unit) =
            (self.offset + offset, len.next_multiple_of(4), self.shared.atomic);
        if let Some(owner) = self.shared.map.owner(start).filter(|_| len != 0) {
            let mut traffic = self.traffic();
            traffic.bytes[owner] += len as u64;
            traffic.writes[owner] += ((start + len).div_ceil(unit) - start / unit) as u64;
        }
    }

    fn took(&self, offset: usize, len: usize) {
        if self.shared.map.owner(self.offset + offset).is_some() {
            self.traffic().read += len.next_multiple_of(4) as u64;
        }
    }
}

macro_rules! uncounted {
    ($self:ident, $($call:tt)+) => { $self.window.$($call)+ };
}

impl<W: Window> Window for Meter<W> {
    type Error = W::Error;

    const MAX_ATOMIC: usize = W::MAX_ATOMIC;

    fn size(&self) -> usize {
        self.window.size()
    }

    fn guarantees(&self) -> Guarantees {
        self.window.guarantees()
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        let window = self.window.part(offset, size)?;
        Some(Self { window, offset: self.offset + offset, shared: self.shared.clone() })
    }

    fn load(&self, offset: usize) -> Result<u32, W::Error> {
        self.took(offset, 4);
        self.window.load(offset)
    }

    fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), W::Error> {
        self.took(offset, buf.len());
        self.window.read(offset, buf)
    }

    fn store(&self, offset: usize, word: u32) -> Result<(), W::Error> {
        self.wrote(offset, 4);
        self.window.store(offset, word)
    }

    fn write(&self, offset: usize, data: &[u8]) -> Result<(), W::Error> {
        self.wrote(offset, data.len());
        self.window.write(offset, data)
    }

    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), W::Error> {
        self.wrote(offset, len);
        self.window.fill(offset, len, word)
    }

    fn fence(&self) -> Result<(), W::Error> {
        self.traffic().fences += 1;
        self.window.fence()
    }

    crate::window::forward_window! { uncounted:
        release() -> ();
        acquire() -> ();
        complete() -> ();
        notify() -> ();
    }
}

impl<W: HostWindow> HostWindow for Meter<W> {
    fn backing(&self) -> Option<Backing> {
        self.window.backing()
    }
}
