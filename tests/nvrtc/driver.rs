//! The library leaves the driver's state as it found it.

#![allow(unsafe_code)]

use crate::ranks::{Ranks, options};
use cudarc::driver::result::ctx::get_current;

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
