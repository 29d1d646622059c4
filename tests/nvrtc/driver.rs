//! The library leaves the driver's state as it found it, and keeps within its limits.

#![allow(unsafe_code)]

use crate::ranks::{Ranks, options};
use cudarc::driver::result::ctx::get_current;
use dataflag::cuda::{Gpu, Stream};

#[test]
fn no_call_leaves_its_context_current() {
    let work = || {
        let mut ranks = Ranks::join(&options());
        drop((ranks.gpu.zeros(1).unwrap(), ranks.gpu.pinned(1).unwrap()));
        // SAFETY: a barrier has no buffers.
        ranks.each(|_, group, stream| unsafe { group.barrier(stream) });
        assert_eq!(get_current().unwrap(), None);
        drop(ranks);
        assert_eq!(get_current().unwrap(), None);
    };
    // A new thread starts with no context.
    std::thread::spawn(work).join().unwrap();
}

#[test]
fn no_more_kernels_are_launched_than_can_be_resident() {
    let gpu = Gpu::open(0).unwrap();
    let kernel = gpu.compile("__global__ void idle(int) {}", "idle").unwrap();
    let room = gpu.info().multiprocessors.min(128) as usize;
    let mut streams: Vec<_> = (0..=room).map(|_| gpu.stream().unwrap()).collect();
    // SAFETY: the kernel takes an integer, and touches no memory.
    let launch = |stream: &mut Stream| unsafe { stream.launch(&kernel, 1, 32, &0) };
    streams[..room].iter_mut().try_for_each(launch).unwrap();
    let refusal = launch(&mut streams[room]).unwrap_err().to_string();
    assert!(refusal.contains("be resident at once"), "{refusal}");
    streams[0].wait().unwrap();
    launch(&mut streams[room]).unwrap();
}
