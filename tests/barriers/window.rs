//! A window on the fabric that notes where its barriers are called from, and can skip one of them.

use crate::site::Call;
use dataflag::sim::{Port, PortError};
use dataflag::window::{Guarantees, Window};
use std::{cell::RefCell, collections::BTreeMap, collections::BTreeSet, panic::Location};

#[derive(Default)]
struct Barriers {
    skipped: Option<Call>,
    /// The calls so far, by the address of their `Location`, which is quick to compare.
    calls: BTreeMap<usize, Option<Call>>,
}

thread_local! {
    static BARRIERS: RefCell<Barriers> = RefCell::default();
}

/// From now on skips the barrier of `call`, and no other.
pub(crate) fn skip(call: Call) {
    BARRIERS.with_borrow_mut(|barriers| barriers.skipped = Some(call));
}

/// The barriers that the core has called since the last time.
pub(crate) fn take_calls() -> BTreeSet<Call> {
    let calls = BARRIERS.with_borrow_mut(|barriers| std::mem::take(&mut barriers.calls));
    calls.into_values().flatten().collect()
}

/// Notes a call of `barrier`, and says whether to skip it.
#[track_caller]
fn is_skipped(barrier: &'static str) -> bool {
    let location = Location::caller();
    let in_core = || {
        let (_, file) = location.file().rsplit_once("core/src/")?;
        Some(Call { file: file.into(), line: location.line(), barrier })
    };
    BARRIERS.with_borrow_mut(|Barriers { skipped, calls }| {
        let call = calls.entry(std::ptr::from_ref(location).addr()).or_insert_with(in_core);
        call.is_some() && call == skipped
    })
}

#[derive(Clone, Debug)]
pub(crate) struct Skipping(pub Port);

macro_rules! barriers {
    ($($barrier:ident)+) => {$(
        #[track_caller]
        fn $barrier(&self) -> Result<(), PortError> {
            if is_skipped(stringify!($barrier)) { Ok(()) } else { self.0.$barrier() }
        }
    )+};
}

impl Window for Skipping {
    type Error = PortError;

    fn size(&self) -> usize {
        self.0.size()
    }

    fn guarantees(&self) -> Guarantees {
        self.0.guarantees()
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        self.0.part(offset, size).map(Self)
    }

    fn load(&self, offset: usize) -> Result<u32, PortError> {
        self.0.load(offset)
    }

    fn store(&self, offset: usize, word: u32) -> Result<(), PortError> {
        self.0.store(offset, word)
    }

    fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), PortError> {
        self.0.read(offset, buf)
    }

    fn write(&self, offset: usize, data: &[u8]) -> Result<(), PortError> {
        self.0.write(offset, data)
    }

    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), PortError> {
        self.0.fill(offset, len, word)
    }

    barriers!(acquire release fence complete);
}
