//! Getting rid of a former life's writes where no fence can drain them.
//!
//! The sender *washes* an area: it writes the session over every word. Writes to one address keep
//! their order, so a receiver that sees the session in every word knows that nothing older is in flight.

use crate::window::{Guarantees, Order, Window};
use core::ops::Range;

/// Washes `area` of `outbox`, if its direction's `guarantees` call for that.
#[inline]
pub(crate) fn send<W: Window>(
    outbox: &W,
    guarantees: Guarantees,
    area: Range<usize>,
    session: u32,
) -> Result<(), W::Error> {
    if guarantees.order() != Order::None {
        return Ok(());
    }
    outbox.fill(area.start, area.end - area.start, session)?;
    outbox.notify()
}

/// Whether `inbox` is washed from `seen` up to `end`, or needs no wash. It moves `seen` on.
#[inline]
pub(crate) fn has_arrived<W: Window>(
    inbox: &W,
    guarantees: Guarantees,
    seen: &mut usize,
    end: usize,
    session: u32,
) -> Result<bool, W::Error> {
    while guarantees.order() == Order::None && *seen < end {
        if inbox.load(*seen)? != session {
            return Ok(false);
        }
        *seen += 4;
    }
    // See all of the wash before overwriting it. No barrier pairs with this: the wash relies only on
    // writes to one address keeping their order.
    inbox.acquire().map(|()| true)
}
