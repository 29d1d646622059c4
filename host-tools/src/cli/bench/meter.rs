//! A window that counts one rank's traffic in the slots of a group.

use dataflag::group::Layout;
use dataflag::window::{Backing, Guarantees, HostWindow, Window};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Where the slots lie in a window of equal inboxes, each of which has a lane for each peer.
#[derive(Clone, Debug)]
pub(super) struct SlotMap {
    /// The bytes of an inbox.
    pub inbox: usize,
    /// Where its lanes start.
    pub lanes: usize,
    /// The bytes of a lane.
    pub lane: usize,
    /// The slots within a lane.
    pub slots: Range<usize>,
}

impl SlotMap {
    /// The map of a group. Credits, greetings and notices lie outside its slots.
    pub(super) fn of(layout: &Layout) -> Self {
        let alone = Layout::new(1, layout.link.protocol).inbox_size();
        let lane = (layout.inbox_size() - alone) / (layout.ranks - 1).max(1);
        let before = dataflag::Layout::new(layout.link.protocol, 0, 0).inbox_size();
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
#[derive(Debug)]
pub(super) struct Traffic {
    /// The bytes that it wrote to each rank's slots. Those to its own are what it scrubbed.
    pub bytes: Vec<u64>,
    /// The same in writes, of one aligned atomic unit at most.
    pub writes: Vec<u64>,
    /// Its calls of `fence`.
    pub fences: u64,
    /// The bytes that it read from its slots, polls included.
    pub read: u64,
}

impl Traffic {
    fn none(ranks: usize) -> Self {
        Self { bytes: vec![0; ranks], writes: vec![0; ranks], fences: 0, read: 0 }
    }
}

/// Counts the accesses to a window and to every part of it.
///
/// Nothing is timed through it, so its accesses are never inlined, which saves compile time.
#[derive(Clone, Debug)]
pub(super) struct Meter<W> {
    window: W,
    offset: usize,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    map: SlotMap,
    atomic: usize,
    traffic: Mutex<Traffic>,
}

impl<W: Window> Meter<W> {
    /// Starts from zero, on a fabric that moves `atomic` bytes at a time.
    pub(super) fn new(window: W, map: SlotMap, ranks: usize, atomic: usize) -> Self {
        let traffic = Traffic::none(ranks).into();
        Self { window, offset: 0, shared: Arc::new(Shared { map, atomic, traffic }) }
    }

    /// The counts so far.
    pub(super) fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.shared.traffic.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The counts so far, which then start from zero again.
    pub(super) fn reset(&self) -> Traffic {
        let mut traffic = self.traffic();
        let none = Traffic::none(traffic.bytes.len());
        std::mem::replace(&mut traffic, none)
    }

    fn count_write(&self, offset: usize, len: usize) {
        let start = self.offset + offset;
        let len = len.next_multiple_of(4);
        let unit = self.shared.atomic;
        if let Some(owner) = self.shared.map.owner(start).filter(|_| len != 0) {
            let mut traffic = self.traffic();
            traffic.bytes[owner] += len as u64;
            traffic.writes[owner] += ((start + len).div_ceil(unit) - start / unit) as u64;
        }
    }

    fn count_read(&self, offset: usize, len: usize) {
        if self.shared.map.owner(self.offset + offset).is_some() {
            self.traffic().read += len.next_multiple_of(4) as u64;
        }
    }
}

/// Implements methods of [`Window`] that run `$count` and then go to the inner window.
macro_rules! forward {
    ($self:ident; $($method:ident($($name:ident: $type:ty),*) -> $result:ty $(, $count:expr)?;)+) => {$(
        #[inline(never)]
        fn $method(&$self, $($name: $type),*) -> Result<$result, W::Error> {
            $($count;)?
            $self.window.$method($($name),*)
        }
    )+};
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

    forward! { self;
        load(offset: usize) -> u32, self.count_read(offset, 4);
        read(offset: usize, buf: &mut [u8]) -> (), self.count_read(offset, buf.len());
        store(offset: usize, word: u32) -> (), self.count_write(offset, 4);
        write(offset: usize, data: &[u8]) -> (), self.count_write(offset, data.len());
        fill(offset: usize, len: usize, word: u32) -> (), self.count_write(offset, len);
        fence() -> (), self.traffic().fences += 1;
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
