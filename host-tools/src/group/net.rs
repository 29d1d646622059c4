//! Groups that may span hosts.

use super::join::{self, Claimed};
use super::{Group, Layout, Options, watch::Watcher};
use crate::window::net::meeting::{Kind, Meeting};
use crate::window::net::setup::{self, Inboxes};
use crate::window::net::{Address, Net, Traffic};
use crate::{Error, ErrorKind, Protocol, Result};
use dataflag_core::group::{self as bare, State};
use dataflag_core::{window::Window, wire::group::STATE};
use std::net::TcpListener;

/// How many times larger than on one host the slots are by default. A put costs as much as a copy
/// of some ten kilobytes.
const LARGER_SLOTS: usize = 4;

impl Options {
    /// Joins as `rank` of `ranks`, which may be on any hosts. Rank 0 listens at `address` until all
    /// have come. They may start in any order.
    ///
    /// Ranks on one host share memory, and reach the others over the [network](crate::window::net).
    /// If all are on one host, libfabric is not needed. They must give the same
    /// [secret](Address::secret) and [job](Options::job).
    ///
    /// ```
    /// use dataflag::group::{Buffers, Options, Reduction};
    /// use dataflag::window::net::Address;
    ///
    /// # if !cfg!(target_os = "linux") { return Ok(()) }
    /// # let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    /// # let (rank, ranks) = (0, 1);
    /// let address = Address::new("127.0.0.1", port).secret("job 17");
    /// let mut group = Options::new().join_at(&address, rank, ranks)?;
    /// group.all_reduce(Buffers::in_place(&mut [1.0f32; 100]), Reduction::Sum)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// A rank whose version, secret or settings differ from those of the ranks that came before it is
    /// told which, and the others wait on. Once all have come, an error on one is an error on all.
    pub fn join_at(&self, address: &Address, rank: usize, ranks: usize) -> Result<Group<Net>> {
        self.join_meeting(address, None, rank, ranks)
    }

    /// Like [`Options::join_at`], where rank 0 may already have its `socket`.
    pub(super) fn join_meeting(
        &self,
        address: &Address,
        socket: Option<TcpListener>,
        rank: usize,
        ranks: usize,
    ) -> Result<Group<Net>> {
        join::new_layout::<Protocol>(self, rank, ranks)?;
        let mut request = self.settings.request(address, Kind::Group, rank, ranks);
        request.job = self.job;
        request.terms.set("LLA2A size", self.lla2a_size);
        let mut meeting = Meeting::gather(request, socket)?;
        let terms = &meeting.request.terms;
        let settings = self.settings.adopting(terms);
        let options = Self { settings, lla2a_size: terms.get("LLA2A size"), ..self.clone() };

        let place = setup::find_hosts(&mut meeting)?;
        let hosts = place.hosts.clone();
        let layout = options.layout_on(&hosts)?;
        let inboxes = Inboxes {
            size: layout.inbox_size(),
            link: layout.link,
            link_offset: &|owner, peer| layout.link_offset(owner, peer),
            format: &|window| {
                bare::format(window, &layout)?;
                for peer in (0..ranks).filter(|&peer| hosts[peer] != hosts[rank]) {
                    window.store(peer * layout.inbox_size() + STATE, State::Remote as u32)?;
                }
                Ok(())
            },
        };
        let window = setup::connect(&mut meeting, place, &inboxes)?;
        let claimed = Claimed::new(&options, window.clone(), rank, ranks);
        let (claimed, _) = meeting.report(claimed, |_| String::new())?;
        setup::adjourn(meeting, &window);

        // Every rank holds its lock by now, and every rank on another host has been heard.
        let mut group = claimed.join_while(&options, |watch: &Watcher<Net>| {
            let is_gone = |&peer: &usize| match hosts[peer] == hosts[rank] {
                true => watch.is_running(peer) == Some(false),
                false => window.has_lost(peer),
            };
            let message = |peer| format!("rank {peer} left before all had joined");
            (0..ranks)
                .find(is_gone)
                .map_or(Ok(()), |peer| Err(Error::new(ErrorKind::Peer, message(peer))))
        })?;
        group.group.set_hosts(&hosts);
        Ok(group)
    }

    /// The layout for ranks on these `hosts`, if it is valid and sound.
    fn layout_on(&self, hosts: &[u8]) -> Result<Layout> {
        let mut layout = self.layout(hosts.len());
        if hosts.iter().any(|&host| host != 0) {
            layout.link.slot_size =
                self.settings.slot_size.unwrap_or(layout.link.slot_size * LARGER_SLOTS);
            layout.link.slots = self.settings.slots.unwrap_or(4);
            self.settings.check_for_network(&layout.link)?;
        }
        Ok(layout.check().map(|()| layout)?)
    }
}

impl Group<Net> {
    /// The number of each rank's host. Hosts count from 0, in the order of their first ranks.
    pub fn hosts(&self) -> Vec<usize> {
        let site = self.watch.window().site();
        (0..self.ranks()).map(|rank| site.map_or(0, |site| site.hosts[rank].into())).collect()
    }

    /// libfabric's provider, unless all ranks are on one host.
    pub fn provider(&self) -> Option<&str> {
        self.watch.window().provider()
    }

    /// What this rank has put to `rank` so far. That is nothing if they share a host.
    pub fn traffic(&self, rank: usize) -> Traffic {
        self.watch.window().traffic(rank)
    }
}
