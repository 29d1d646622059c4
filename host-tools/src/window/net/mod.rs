//! Memory on other hosts, reached by puts through libfabric, which is loaded at run time.
//!
//! [`Options::open_at`](crate::Options::open_at) makes a link, and
//! [`group::Options::join_at`](crate::group::Options::join_at) a group. **The data is neither
//! encrypted nor authenticated**, so the network must be a trusted one.
//!
//! | module | job |
//! |---|---|
//! | `meeting`, `setup` | finding each other over TCP, and agreeing on settings |
//! | `fabric` | libfabric: choosing a provider, and its endpoint |
//! | `outbox`, `port` | turning writes into few puts |
//! | `life`, `driver` | telling who lives; making progress, and sleeping |

mod address;
mod driver;
mod fabric;
mod life;
pub(crate) mod meeting;
mod outbox;
mod port;
pub(crate) mod setup;
mod sys;

pub use address::Address;
pub use outbox::Traffic;
#[doc(hidden)]
pub use setup::files_of;

use super::{Backing, Guarantees, HostWindow, Mapped, Order, Ram, Transport, Window};
use driver::{Driver, Waiter};
use fabric::{Completion, Run};
use port::Port;
use std::{convert::Infallible, fmt, fs::File, net::IpAddr, sync::Arc};

/// What holds over any provider that is accepted: one put lands before the next, and within a put
/// bytes land in any order. A barrier starts a new put.
pub const GUARANTEES: Guarantees = Guarantees::new(1, Order::Fenced);

/// A window on the inboxes of a link or a group that may span hosts.
///
/// Those on this host are shared memory. A write to one on another host becomes a put, and a read
/// of it gives only its header. Dropping the last copy waits until the peers have got every put.
#[derive(Clone)]
pub struct Net {
    /// This host's memory, in which an inbox on another host stays as it was formatted.
    memory: Mapped,
    /// The owner, if the window lies within an inbox on another host.
    peer: Option<usize>,
    /// Where the window starts: in that inbox, or else among all the inboxes.
    offset: usize,
    site: Option<Arc<Site>>,
}

/// One member's place among those who have met.
pub(crate) struct Site {
    own: usize,
    /// The number of each member's host.
    pub hosts: Vec<u8>,
    inbox_size: usize,
    /// Where they met, and this member's own address.
    pub address: Address,
    pub ip: IpAddr,
    /// `None` if all are on this host.
    network: Option<Network>,
    _file: File,
}

struct Network {
    driver: Arc<Driver>,
    provider: String,
}

impl Net {
    /// libfabric's provider, unless all members are on this host.
    pub fn provider(&self) -> Option<&str> {
        Some(&self.network()?.provider)
    }

    /// What has been put so far to `peer`: a rank, or 0 and 1 for sides `a` and `b`.
    pub fn traffic(&self, peer: usize) -> Traffic {
        let traffic = |network: &Network| network.driver.with(|port| port.traffic(peer));
        self.network().and_then(traffic).unwrap_or_default()
    }

    /// Whether `peer` is on another host, and has left or is dead.
    pub(crate) fn has_lost(&self, peer: usize) -> bool {
        self.network().is_some_and(|network| network.driver.has_lost(peer))
    }

    pub(crate) fn site(&self) -> Option<&Site> {
        self.site.as_deref()
    }

    /// Whether this member's peers are all on other hosts.
    fn is_alone(&self) -> bool {
        let is_alone = |Site { own, hosts, .. }: &Site| {
            hosts.iter().filter(|&&host| host == hosts[*own]).count() == 1
        };
        self.network().is_some() && self.site().is_some_and(is_alone)
    }

    fn network(&self) -> Option<&Network> {
        self.site.as_ref()?.network.as_ref()
    }

    /// Runs `remote` if the window lies on another host, and otherwise `local`.
    #[inline(always)]
    fn either(
        &self,
        local: impl FnOnce(&Mapped) -> Result<(), Infallible>,
        remote: impl FnOnce(&mut Port, usize),
    ) -> Result<(), Infallible> {
        let Some(peer) = self.peer else { return local(&self.memory) };
        self.on_port(|port| remote(port, peer));
        Ok(())
    }

    #[inline(never)]
    fn on_port(&self, work: impl FnOnce(&mut Port)) {
        if let Some(network) = self.network() {
            network.driver.with(work);
        }
    }

    /// The whole words that `len` bytes at `offset` take, if they lie inside the window.
    #[inline]
    fn run(&self, offset: usize, len: usize) -> Option<Run> {
        let len = len.checked_next_multiple_of(4)?;
        let is_inside = offset.is_multiple_of(4) && offset.checked_add(len)? <= self.size();
        is_inside.then(|| Run { offset: self.offset + offset, len })
    }
}

impl From<Mapped> for Net {
    /// A window whose inboxes all lie on this host.
    fn from(memory: Mapped) -> Self {
        Self { memory, peer: None, offset: 0, site: None }
    }
}

impl Window for Net {
    type Error = Infallible;

    const MAX_ATOMIC: usize = Mapped::MAX_ATOMIC;

    #[inline(always)]
    fn size(&self) -> usize {
        self.memory.size()
    }

    fn guarantees(&self) -> Guarantees {
        if self.peer.is_some() { GUARANTEES } else { self.memory.guarantees() }
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        let memory = self.memory.part(offset, size)?;
        let mut part = Self { memory, offset: self.offset + offset, ..self.clone() };
        if let (None, Some(site)) = (self.peer, &self.site) {
            let (owner, within) = (part.offset / site.inbox_size, part.offset % site.inbox_size);
            let is_remote = site.hosts.get(owner).is_some_and(|&host| host != site.hosts[site.own]);
            if is_remote && within + size <= site.inbox_size {
                part.peer = Some(owner);
                part.offset = within;
            }
        }
        Some(part)
    }

    #[inline(always)]
    fn as_ram(&self) -> Option<Ram<'_>> {
        self.memory.as_ram().filter(|_| self.peer.is_none())
    }

    #[inline(always)]
    fn load(&self, offset: usize) -> Result<u32, Infallible> {
        self.memory.load(offset)
    }

    #[inline(always)]
    fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), Infallible> {
        self.memory.read(offset, buf)
    }

    #[inline(always)]
    fn store(&self, offset: usize, word: u32) -> Result<(), Infallible> {
        self.either(
            |memory| memory.store(offset, word),
            |port, peer| self.run(offset, 4).map_or((), |run| port.store(peer, run.offset, word)),
        )
    }

    #[inline(always)]
    fn write(&self, offset: usize, data: &[u8]) -> Result<(), Infallible> {
        let mut rest = data;
        let copy = move |room: &mut [u8]| {
            let (piece, after) = rest.split_at(room.len().min(rest.len()));
            room[..piece.len()].copy_from_slice(piece);
            room[piece.len()..].fill(0);
            rest = after;
        };
        self.either(
            |memory| memory.write(offset, data),
            |port, peer| self.run(offset, data.len()).map_or((), |run| port.write(peer, run, copy)),
        )
    }

    #[inline(always)]
    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), Infallible> {
        let fill = |room: &mut [u8]| room.as_chunks_mut().0.fill(word.to_le_bytes());
        self.either(
            |memory| memory.fill(offset, len, word),
            |port, peer| self.run(offset, len & !3).map_or((), |run| port.write(peer, run, fill)),
        )
    }

    #[inline(always)]
    fn fence(&self) -> Result<(), Infallible> {
        self.either(Mapped::fence, Port::flush)
    }

    #[inline(always)]
    fn release(&self) -> Result<(), Infallible> {
        self.either(Mapped::release, Port::flush)
    }

    #[inline(always)]
    fn acquire(&self) -> Result<(), Infallible> {
        // What was just read may have been landed by another thread, which has yet to find that an
        // earlier put is missing. It ends the session before it lets go of the port.
        self.on_port(|_| ());
        self.memory.acquire()
    }

    #[inline(always)]
    fn complete(&self) -> Result<(), Infallible> {
        self.memory.complete()
    }

    #[inline(always)]
    fn notify(&self) -> Result<(), Infallible> {
        self.either(Mapped::notify, |port, peer| {
            if port.held.take() != Some(peer) {
                port.send(peer, Completion::SourceFree);
            }
        })
    }

    #[inline(always)]
    fn notify_credit(&self) -> Result<(), Infallible> {
        if self.peer.is_none() { self.memory.notify_credit() } else { Ok(()) }
    }

    #[inline(always)]
    fn expect_more(&self) {
        let Ok(()) = self.either(|_| Ok(()), |port, peer| port.held = Some(peer));
    }
}

impl HostWindow for Net {
    fn backing(&self) -> Option<Backing> {
        self.memory.backing().filter(|_| self.peer.is_none())
    }

    fn transport(&self) -> Option<Box<dyn Transport>> {
        Some(Box::new(Waiter::new(self.network()?.driver.clone(), self.is_alone())))
    }

    fn as_mapped(&mut self) -> Option<&mut Mapped> {
        (self.peer.is_none() && !self.is_alone()).then_some(&mut self.memory)
    }
}

impl fmt::Debug for Net {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Net")
            .field("address", &self.site().map(|site| &site.address))
            .field("provider", &self.provider())
            .field("peer", &self.peer)
            .finish_non_exhaustive()
    }
}
