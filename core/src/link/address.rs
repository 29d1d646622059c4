//! A card's side of the exchange in which a host gives it the bus address of the host's inbox.

use crate::window::Window;
use crate::wire::address as wire;

/// The address that a card holds, if any. A card writes to its host only while it holds one.
///
/// Call [`HostAddress::poll`] until it gives a window, and [attach](super::Attach::split) with that
/// as the peer's inbox. Call [`HostAddress::is_held`] in every wait and before every message. Once
/// that is false, drop both halves, and poll again.
///
/// ```
/// use dataflag_core::link::{Attach, Config, HostAddress, Side};
/// use dataflag_core::window::{Memory, Window};
///
/// let (bar, host_ram) = (Memory::<1024>::new(), Memory::<4096>::new());
/// let mut host = HostAddress::new(bar.window())?;
/// // A real card points its outbound aperture at the address, and gives a window on that.
/// let reach = |address: u64, size| host_ram.window().part(address.try_into().ok()?, size);
/// if let Some(outbox) = host.poll(reach)? {
///     let attach = Attach::<_>::split(bar.window(), outbox, Side::B, Config::new());
/// }
/// # Ok::<(), core::convert::Infallible>(())
/// ```
#[derive(Debug)]
pub struct HostAddress<W> {
    inbox: W,
    held: Option<Held<W>>,
}

#[derive(Debug)]
struct Held<W> {
    outbox: W,
    check: u32,
}

impl<W: Window> HostAddress<W> {
    /// Holds nothing, and discards any offer in the card's `inbox`: its host may have died since.
    pub fn new(inbox: W) -> Result<Self, W::Error> {
        inbox.store(wire::CHECK, 0)?;
        // The store must land before the first look at the offer. No barrier pairs with this.
        inbox.complete()?;
        Ok(Self { inbox, held: None })
    }

    /// Whether the card may still write to the window that [`HostAddress::poll`] gave.
    pub fn is_held(&self) -> Result<bool, W::Error> {
        let Some(held) = &self.held else { return Ok(false) };
        Ok(self.inbox.load(wire::CHECK)? == held.check)
    }

    /// Gives back an address that is no longer offered, takes one that is, and returns the host's
    /// inbox while it holds one. Nothing may write through a window that it returned earlier,
    /// unless that address [is held](HostAddress::is_held).
    ///
    /// `reach` gets a new bus address and size, and gives a window on them if the card can reach them.
    pub fn poll(
        &mut self,
        reach: impl FnOnce(u64, usize) -> Option<W>,
    ) -> Result<Option<W>, W::Error> {
        let check = self.inbox.load(wire::CHECK)?;
        if let Some(lost) = self.held.take_if(|held| held.check != check) {
            // Every write to the host must land before `ACK` or `SEEN` says that none is in
            // flight. Pairs with the host's acquire after it reads either.
            lost.outbox.fence()?;
            if check == !lost.check {
                acknowledge(&lost.outbox, check)?;
            }
        }
        if self.held.is_none() {
            self.held = self.take(check, reach)?;
            self.inbox.store(wire::SEEN, check)?;
        }
        Ok(self.held.as_ref().map(|held| held.outbox.clone()))
    }

    /// Takes the offer whose check is `check`, if it is whole and the card can reach it.
    fn take(
        &self,
        check: u32,
        reach: impl FnOnce(u64, usize) -> Option<W>,
    ) -> Result<Option<Held<W>>, W::Error> {
        // Read the check before the words that it covers. Pairs with the host's fence before it.
        self.inbox.acquire()?;
        let high = u64::from(self.inbox.load(wire::HIGH)?);
        let address = high << 32 | u64::from(self.inbox.load(wire::LOW)?);
        let size = self.inbox.load(wire::SIZE)?;
        let is_whole =
            check != 0 && check == wire::check(address, size, self.inbox.load(wire::NONCE)?);
        let is_valid =
            address.is_multiple_of(wire::ALIGNMENT as u64) && size >= wire::ALIGNMENT as u32;
        if !is_whole || !is_valid {
            return Ok(None);
        }
        let Some(outbox) = reach(address, size as usize) else { return Ok(None) };
        acknowledge(&outbox, check)?;
        Ok(Some(Held { outbox, check }))
    }
}

fn acknowledge<W: Window>(outbox: &W, check: u32) -> Result<(), W::Error> {
    outbox.store(wire::ACK, check)?;
    // `ACK` must land before `SEEN` can be read. Pairs with the host's acquire after it reads that.
    outbox.fence()?;
    outbox.notify()
}
