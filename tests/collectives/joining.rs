//! The ways to join a group, between threads.

use dataflag::core::group::{self, Join};
use dataflag::core::wait::Polls;
use dataflag::group::{Buffers, Group, Layout, Options, Reduction};
use dataflag::protocol::Tff;
use dataflag::window::{Memory, Ram};
use dataflag::{Backoff, Config, ErrorKind, Fault, Protocol};
use std::sync::{Arc, atomic::AtomicBool};
use std::{thread, time::Duration};

/// What `work` gives on each of `ranks` threads.
fn each<T: Send>(ranks: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..ranks).map(|rank| scope.spawn(move || work(rank))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn data_arrives_whether_or_not_it_rides_in_the_opening() {
    for ranks in [2, 3] {
        let dir = tempfile::tempdir().unwrap();
        each(ranks, |rank| {
            let mut group = Group::join(dir.path().join("group"), rank, ranks).unwrap();
            for count in [7, 8, 9, 217, 218, 219, 511, 512, 513] {
                let mut data: Vec<_> = (0..count).map(|at| at + rank as u32).collect();
                group.all_reduce(Buffers::in_place(&mut data), Reduction::Max).unwrap();
                assert!(data.into_iter().eq((0..count).map(|at| at + ranks as u32 - 1)));
            }
        });
    }
}

#[test]
fn inboxes_may_lie_in_different_memories_and_a_join_gives_one_group() {
    const LAYOUT: Layout = Layout::new(2, Protocol::LINE).with_slots(2, 64);
    let memories = [(); 2].map(|()| Memory::<{ LAYOUT.inbox_size() }>::new());
    for (rank, memory) in memories.iter().enumerate() {
        group::format_inbox(&memory.window(), rank, &LAYOUT).unwrap();
    }
    let sums = each(2, |rank| {
        let (inbox, wait) = (|rank: usize| memories[rank].window(), &mut Backoff::new(None));
        let mut join =
            Join::<Ram<'_>, Protocol, 2>::split(inbox(rank), inbox, Config::new()).unwrap();
        let (mut group, mut data) = (join.join(wait).unwrap(), [rank as u8 + 1]);
        let sum = group::Collective::all_reduce(Buffers::in_place(&mut data), Reduction::Sum);
        group.run(sum, wait).unwrap();
        assert!(matches!(join.join(&mut Polls(0)), Err(group::Error::Argument(_))));
        data[0]
    });
    assert_eq!(sums, [3, 3]);
}

#[test]
fn options_shape_a_new_window_and_are_insisted_on() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("group");
    let layout = *Options::new().lla2a_size(500).join_as::<Tff>(&path, 0, 1).unwrap().layout();
    assert_eq!((layout.link.protocol, layout.lla2a_size), (Protocol::TFF, 500));
    assert_eq!(
        Options::new().lla2a_size(8).join(&path, 0, 1).unwrap_err().to_string(),
        "LLA2A size mismatch: this rank wants 8, but the window has 500"
    );
}

#[test]
fn errors_tell_a_timeout_a_cancellation_and_a_death_apart() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("group");
    assert!(Options::new().timeout(Duration::ZERO).join(&path, 0, 2).unwrap_err().is_timeout());
    let cancelled = Options::new().cancel_on(Arc::new(AtomicBool::new(true)));
    assert_eq!(cancelled.join(&path, 0, 2).unwrap_err().kind(), ErrorKind::Cancelled);

    let mut groups = each(2, |rank| Group::join(&path, rank, 2).unwrap());
    groups.pop();
    let error = groups[0].barrier().unwrap_err();
    assert_eq!((error.fault(), error.is_timeout()), (Some(Fault::PeerGone), false));
}
