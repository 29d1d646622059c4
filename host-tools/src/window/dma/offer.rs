//! The host's side of the exchange that gives a card a bus address, and withdraws it.

use crate::window::Window;
use crate::{Error, Result};
use dataflag_core::wire::address as wire;
use std::time::{Duration, Instant};

/// How often an offer or its withdrawal is written again.
pub(super) const REPEAT: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_micros(500);

/// An address that is offered to the card whose inbox is `card`.
#[derive(Debug)]
pub(super) struct Offer<H, C> {
    inbox: H,
    card: C,
    address: u64,
    size: u32,
    nonce: u32,
}

impl<H: Window<Error: Into<Error>>, C: Window<Error: Into<Error>>> Offer<H, C> {
    /// Ends any earlier offer, and prepares one of `inbox`, which lies at the bus address `address`.
    pub(super) fn new(inbox: H, card: C, address: u64) -> Result<Self> {
        let size = u32::try_from(inbox.size()).unwrap_or(u32::MAX);
        let mut offer = Self { inbox, card, address, size, nonce: crate::hash::entropy() };
        while [0, u32::MAX].contains(&offer.check()) {
            offer.nonce = offer.nonce.wrapping_add(1);
        }
        offer.write_check(0).map_err(Into::into)?;
        // Clear `ACK` before the card can answer. Pairs with the card's acquire after it reads `CHECK`.
        let cleared = offer.inbox.store(wire::ACK, 0).and_then(|()| offer.inbox.complete());
        cleared.map_err(Into::into)?;
        Ok(offer)
    }

    fn check(&self) -> u32 {
        wire::check(self.address, self.size, self.nonce)
    }

    fn write_check(&self, check: u32) -> Result<(), C::Error> {
        self.card.store(wire::CHECK, check)?;
        // The check must not wait in a buffer, or land after words that are written later.
        self.card.fence()?;
        self.card.notify()
    }

    /// Writes the offer. A card that holds it sees no change, and one that was reset takes it again.
    pub(super) fn repeat(&self) -> Result<(), C::Error> {
        self.card.store(wire::LOW, self.address as u32)?;
        self.card.store(wire::HIGH, (self.address >> 32) as u32)?;
        self.card.store(wire::SIZE, self.size)?;
        self.card.store(wire::NONCE, self.nonce)?;
        // Those words must land before their check. Pairs with the card's acquire after it reads that.
        self.card.fence()?;
        self.write_check(self.check())
    }

    /// Whether the card has taken the address.
    pub(super) fn is_taken(&self) -> bool {
        self.inbox.load(wire::ACK).is_ok_and(|ack| ack == self.check())
    }

    /// Takes the address back, and says whether the card confirmed that within `patience`.
    pub(super) fn withdraw(&self, patience: Duration) -> bool {
        let withdrawal = !self.check();
        let start = Instant::now();
        while start.elapsed() < patience && self.write_check(withdrawal).is_ok() {
            let written = Instant::now();
            while written.elapsed() < REPEAT {
                // A card that held nothing writes no `ACK`.
                if self.inbox.load(wire::ACK).is_ok_and(|ack| ack == withdrawal)
                    || self.card.load(wire::SEEN).is_ok_and(|seen| seen == withdrawal)
                {
                    // Read that before the memory goes. Pairs with the card's fence before both.
                    return self.inbox.acquire().is_ok();
                }
                std::thread::sleep(POLL);
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use dataflag_core::link::HostAddress;
    use dataflag_core::window::{Memory, Ram};

    const ADDRESS: u64 = 0x1_2345_6000;

    fn reach<'a>(host: Ram<'a>) -> impl Fn(u64, usize) -> Option<Ram<'a>> {
        move |address, size| host.part(0, size).filter(|_| address == ADDRESS)
    }

    #[test]
    fn a_card_holds_an_address_from_the_offer_until_its_withdrawal() {
        let (host, bar) = (Memory::<1024>::new(), Memory::<1024>::new());
        let (host, bar) = (host.window(), bar.window());
        let offer = Offer::new(host, bar, ADDRESS).unwrap();
        offer.repeat().unwrap();

        // An offer that outlives a reset is not taken until its host repeats it.
        let Ok(mut card) = HostAddress::new(bar);
        assert!(card.poll(reach(host)).unwrap().is_none() && !offer.is_taken());
        offer.repeat().unwrap();
        assert!(card.poll(reach(host)).unwrap().is_some() && offer.is_taken());
        offer.repeat().unwrap();
        assert_eq!(card.is_held(), Ok(true));

        assert!(!offer.withdraw(REPEAT), "the card has not looked");
        assert_eq!(card.is_held(), Ok(false));
        assert!(card.poll(reach(host)).unwrap().is_none());
        assert_eq!(host.load(wire::ACK), Ok(!offer.check()));
        assert!(offer.withdraw(REPEAT));
    }

    #[test]
    fn a_dead_hosts_memory_is_not_written_for_the_next_host() {
        let [dead, next, bar] = [(); 3].map(|()| Memory::<1024>::new());
        let Ok(mut card) = HostAddress::new(bar.window());
        Offer::new(dead.window(), bar.window(), ADDRESS).unwrap().repeat().unwrap();
        card.poll(reach(dead.window())).unwrap().unwrap();
        dead.window().store(wire::ACK, 7).unwrap();

        let offer = Offer::new(next.window(), bar.window(), ADDRESS).unwrap();
        offer.repeat().unwrap();
        card.poll(reach(next.window())).unwrap().unwrap();
        assert!(offer.is_taken());
        assert_eq!(dead.window().load(wire::ACK), Ok(7));
    }

    #[test]
    fn a_torn_or_unreachable_offer_is_not_taken_and_can_be_withdrawn() {
        for (address, torn) in [(ADDRESS, true), (ADDRESS + 512, false)] {
            let (host, bar) = (Memory::<1024>::new(), Memory::<1024>::new());
            let (host, bar) = (host.window(), bar.window());
            let Ok(mut card) = HostAddress::new(bar);
            let offer = Offer::new(host, bar, address).unwrap();
            offer.repeat().unwrap();
            if torn {
                bar.store(wire::SIZE, 512).unwrap();
            }
            assert!(card.poll(reach(host)).unwrap().is_none());
            assert!(!offer.withdraw(REPEAT));
            card.poll(reach(host)).unwrap();
            assert!(offer.withdraw(REPEAT));
            assert_eq!(host.load(wire::ACK), Ok(0));
        }
    }
}
