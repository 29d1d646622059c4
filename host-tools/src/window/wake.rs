//! How an end asks its peer to wake it, so that no wake-up is lost and a busy peer pays almost nothing.
//!
//! The sleeper sets a *request* in its peer's inbox, polls once more, and sleeps on a *bell* in its
//! own. After each write the peer looks at the request, and rings if it is set. Each does a store
//! and then a load, so at least one sees the other's store only if both have a full barrier between
//! the two. That would cost the peer more than a message does. So the peer has none, and the sleeper
//! has the kernel run one on every thread that could be its peer.
//!
//! This file depends on nothing, so that the model checks can run it on words of their own.

/// A 32-bit word that both ends can reach.
pub(crate) trait Word {
    fn load(&self) -> u32;
    fn store(&self, value: u32);
    /// A load that pairs with [`Word::ring`]: what the peer did before that comes before later accesses.
    fn load_acquire(&self) -> u32;
    /// Adds 1 with release ordering, and wakes all that sleep on the word.
    fn ring(&self);
    /// Orders stores before later loads, but only against a [`Word::heavy_barrier`].
    fn light_barrier();
    fn heavy_barrier();
}

/// The value that `bell` keeps until it rings, if `requests` are still set from the last call.
///
/// Otherwise it sets them and returns `None`, and the caller must poll before it calls again.
/// `quiet` is the bell's value when they were last set.
pub(crate) fn request<W: Word>(requests: &[W], bell: &W, quiet: &mut Option<u32>) -> Option<u32> {
    // A peer that clears a request after this load rings after it too, so the sleep will not begin.
    let now = bell.load_acquire();
    if quiet.replace(now) == Some(now) {
        return Some(now);
    }
    requests.iter().for_each(|request| request.store(1));
    // Orders the requests before the poll. Pairs with the barrier in `answer`.
    W::heavy_barrier();
    None
}

/// Rings `bell` if any of `requests` is set. It follows every write that the peer may be waiting for.
#[inline(always)]
pub(crate) fn answer<W: Word>(requests: &[W], bell: &W) {
    // Orders that write before the loads of the requests. Pairs with the barrier in `request`.
    W::light_barrier();
    if requests.iter().any(|request| request.load() != 0) {
        ring(requests, bell);
    }
}

#[cold]
fn ring<W: Word>(requests: &[W], bell: &W) {
    requests.iter().for_each(|request| request.store(0));
    bell.ring();
}
