//! All the ranks of a group on one thread, taking turns, so that a run can be repeated exactly.
//!
//! ```
//! use dataflag::core::{group::format, wait::Polls, window::Memory};
//! use dataflag::group::{Buffers, Collective, Layout, Reduction, local};
//! use dataflag::{Config, Protocol};
//!
//! const LAYOUT: Layout = Layout::new(3, Protocol::LINE).with_slots(2, 64);
//! let memory = Memory::<{ LAYOUT.window_size() }>::new();
//! format(&memory.window(), &LAYOUT)?;
//!
//! // On the simulated fabric, each rank has a port of its own.
//! let mut groups = local::join(vec![memory.window(); 3], Config::new())?;
//! let results = local::run(groups.iter_mut().map(async |group| {
//!     let mut data = [group.rank() as u32];
//!     let max = Collective::all_reduce(Buffers::in_place(&mut data), Reduction::Max);
//!     group.start(max, &mut Polls(1000)).await.map(|()| data[0])
//! }));
//! assert_eq!(results, [Ok(2); 3]);
//! # Ok::<(), dataflag::Error>(())
//! ```

use crate::window::Window;
use crate::{Config, Error, ErrorKind, Result};
use dataflag_core::group::{Group, Join};
use std::fmt::Display;
use std::task::{Context, Poll, Waker};

/// The turns in a row in which no handshake ends, after which joining is given up.
const PATIENCE: usize = 100_000;

/// Joins every rank of a formatted group. `windows` has each rank's view of the whole of it.
pub fn join<W: Window<Error: Display>>(windows: Vec<W>, config: Config) -> Result<Vec<Group<W>>> {
    let ranks = windows.len();
    let joins = windows.into_iter().enumerate().map(async |(rank, window)| {
        let mut join = Join::new(window, rank, ranks, config)?;
        let (mut turns, mut missing) = (0, ranks);
        while turns < PATIENCE {
            if let Some(group) = join.try_join()? {
                return Ok(group);
            }
            let before = std::mem::replace(&mut missing, join.missing().count());
            turns = if missing < before { 0 } else { turns + 1 };
            give_way().await;
        }
        Err(Error::new(ErrorKind::Peer, format!("rank {rank} could not join")))
    });
    run(joins).into_iter().collect()
}

/// Polls each of `ranks` in turn until all are done, and returns what each gave.
pub fn run<F: Future>(ranks: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    let mut ranks: Vec<_> = ranks.into_iter().map(|rank| (Box::pin(rank), None)).collect();
    let mut context = Context::from_waker(Waker::noop());
    while ranks.iter().any(|(_, output)| output.is_none()) {
        for (rank, output) in ranks.iter_mut().filter(|(_, output)| output.is_none()) {
            if let Poll::Ready(done) = rank.as_mut().poll(&mut context) {
                *output = Some(done);
            }
        }
    }
    ranks.into_iter().filter_map(|(_, output)| output).collect()
}

/// Lets the other ranks have a turn.
pub async fn give_way() {
    let mut waited = false;
    std::future::poll_fn(|context| {
        context.waker().wake_by_ref();
        if std::mem::replace(&mut waited, true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}
