//! Operations that start now and finish later.

use crate::children::{threads, until};
use dataflag::group::{Buffers, Group, Pending, Reduction, Worker};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::{pin::Pin, thread};

/// A worker for rank 0, and rank 1.
fn pair() -> (Worker, Group) {
    let dir = tempfile::tempdir().unwrap();
    let mut groups = threads(2, |rank| Group::join(dir.path().join("group"), rank, 2).unwrap());
    (Worker::new(groups.remove(0)).unwrap(), groups.remove(0))
}

fn sum(group: &mut Group, mut data: Vec<u32>) -> dataflag::Result<Vec<u32>> {
    group.all_reduce(Buffers::in_place(&mut data), Reduction::Sum).map(|()| data)
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn an_operation_ends_without_its_caller_and_wakes_the_latest_task_once() {
    let (worker, mut peer) = pair();
    // This is more than the slots hold, so the peer can finish only if the worker keeps going.
    let mut pending = worker.submit(|group| sum(group, vec![1; 1 << 20]));
    let tasks = [(); 2].map(|()| Arc::new(Wakes::default()));
    let poll = |pending: &mut Pending<_>, task: usize| {
        Pin::new(pending).poll(&mut Context::from_waker(&Waker::from(tasks[task].clone())))
    };
    assert!(poll(&mut pending, 0).is_pending() && poll(&mut pending, 1).is_pending());
    assert!(!pending.is_done());
    assert_eq!(tasks[1].0.load(SeqCst), 0);

    assert!(sum(&mut peer, vec![2; 1 << 20]).unwrap() == [3].repeat(1 << 20));
    until(|| pending.is_done());
    drop(worker);
    assert_eq!(tasks.each_ref().map(|task| task.0.load(SeqCst)), [0, 1]);
    assert!(matches!(poll(&mut pending, 1), Poll::Ready(Ok(data)) if data == [3].repeat(1 << 20)));
}

#[test]
fn work_runs_in_order_whatever_is_dropped() {
    let (worker, mut peer) = pair();
    let mut all: Vec<_> =
        (0..100).map(|n| worker.submit(move |group| sum(group, vec![n]))).collect();
    let last = all.pop().unwrap();
    drop(all);
    thread::scope(|scope| {
        scope
            .spawn(|| (0..100).for_each(|n| assert_eq!(sum(&mut peer, vec![1]).unwrap(), [n + 1])));
        drop(worker);
        assert!(last.is_done());
    });
    assert_eq!(last.wait().unwrap(), [100]);
}

#[test]
fn the_group_comes_back_after_its_queue() {
    let (worker, mut peer) = pair();
    let first = worker.submit(|group| sum(group, vec![1]));
    let peer = thread::spawn(move || [10, 20].map(|n| sum(&mut peer, vec![n]).unwrap()));
    assert_eq!(sum(&mut worker.into_group(), vec![2]).unwrap(), [22]);
    assert_eq!(first.wait().unwrap(), [11]);
    assert_eq!(peer.join().unwrap(), [[11], [22]]);
}

#[test]
fn a_panic_ends_the_group_and_reaches_whoever_waits() {
    let (worker, mut peer) = pair();
    let panicked: Pending<()> = worker.submit(|_| panic!("on purpose"));
    let next = worker.submit(Group::barrier);
    assert!(peer.barrier().unwrap_err().to_string().starts_with("rank 0 gave up"));
    let panic = catch_unwind(AssertUnwindSafe(|| panicked.wait())).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"on purpose"));
    assert!(next.wait().is_err());
    assert_eq!(worker.into_group().failure().map(|failure| failure.rank), Some(0));
}

#[test]
fn a_closure_may_drop_its_own_worker() {
    let (worker, _peer) = pair();
    let (give, take) = mpsc::channel::<Worker>();
    let dropping = worker.submit(move |_| drop(take.recv()));
    let next = worker.submit(|group| group.ranks());
    give.send(worker).unwrap();
    dropping.wait();
    assert_eq!(next.wait(), 2);
}
