//! Dividing a group into sub-groups.
//!
//! The ranks report to each other, in the parent group, after each step that can fail. So either
//! all go on or none does, and the parent names a rank that has died.

use super::temporary::{self, Temporary};
use super::{Buffers, Group, Layout, Options, watch::Watcher};
use crate::window::{HostWindow, Mapped, Net, folder_of};
use crate::{Error, ErrorKind, Result, hash::entropy, protocol::Choice};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::Duration;

/// What a rank reports of a step, in order of blame.
const DONE: u8 = 0;
const ABANDONED_BY_PEER: u8 = 1;
const FAILED: u8 = 2;

/// How long the ranks of a sub-group that spans hosts wait for each other. All have just been seen,
/// so only a death makes it pass.
const MEETING_TIMEOUT: Duration = Duration::from_secs(30);

/// A rank's place in its sub-group.
struct Place {
    rank: usize,
    ranks: usize,
    /// The number in this group of the sub-group's rank 0.
    first: usize,
    options: Options,
}

impl<P: Choice> Group<Mapped, P> {
    /// Forms a new group of the ranks that give the same `color`, as `MPI_Comm_split` does.
    ///
    /// Every rank must call it, and one that gives `None` gets no group. The new ranks are in order
    /// of `key`, and of their rank here where keys are equal.
    ///
    /// A sub-group has this group's [`Options`], and an unlinked window of its own in the same
    /// folder. It can move to another thread, be split again, and outlive this group or its failure.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let mut world = dataflag::group::Group::join(dir.path().join("group"), 0, 1)?;
    /// let row = world.split(Some(world.rank() / 4), world.rank())?.expect("it gave a color");
    /// assert_eq!(row.rank(), world.rank() % 4);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// A death ends this group, as in any operation. If a rank cannot create or join its
    /// sub-group, every rank gets an error, and this group goes on.
    pub fn split(&mut self, color: Option<usize>, key: usize) -> Result<Option<Self>> {
        self.split_on_host(color, key)
    }
}

impl Group<Net> {
    /// Like `split` on a mapped file. A sub-group meets at a port that its rank 0 picks.
    pub fn split(&mut self, color: Option<usize>, key: usize) -> Result<Option<Self>> {
        let Some(site) = self.watch.window().site() else { return self.split_on_host(color, key) };
        let (address, ip) = (site.address.clone(), site.ip);
        let place = self.place(color, key)?;
        let listen = || TcpListener::bind((ip, 0)).and_then(|it| Ok((it.local_addr()?.port(), it)));
        let socket = place.as_ref().filter(|place| place.rank == 0).map(|_| listen()).transpose();
        let socket = socket.map_err(Error::io(format!("cannot listen on {ip}")));
        let (port, socket) = self.report(socket, FAILED)?.unzip();

        let ip = match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let own = [(ip.to_bits() >> 64) as u64, ip.to_bits() as u64, port.unwrap_or(0).into()];
        let mut all = vec![[0; 3]; self.ranks()];
        self.all_gather(Buffers::new(&own, all.as_flattened_mut()))?;

        let join = |Place { rank, ranks, first, options }| {
            let [high, low, port] = all[first];
            let ip = Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low)).to_canonical();
            let address = address.moved_to(SocketAddr::new(ip, port as u16));
            let timeout = options.settings.timeout;
            let bounded = options.timeout(timeout.unwrap_or(MEETING_TIMEOUT));
            let mut group = bounded.join_meeting(&address, socket, rank, ranks)?;
            group.options.settings.timeout = timeout;
            group.watch.set_timeout(timeout);
            Ok(group)
        };
        self.report(place.map(join).transpose(), FAILED)
    }
}

impl<W: HostWindow + From<Mapped>, P: Choice> Group<W, P> {
    fn split_on_host(&mut self, color: Option<usize>, key: usize) -> Result<Option<Self>> {
        let Some(Place { rank, ranks, options, .. }) = self.place(color, key)? else {
            self.report(Ok(()), FAILED)?;
            return self.report(Ok(None), FAILED);
        };
        let file = self.watch.window().backing();
        let folder =
            file.map_or_else(temporary::default_folder, |file| folder_of(file.path()).into());
        let mut window = Temporary::new(&folder, &options);
        let claimed = window.claim::<W, P>(&options, rank, ranks);
        let claimed = self.report(claimed, FAILED)?;
        window.unlink();

        // Every member holds its lock now, and lets go before the last report only if it fails.
        let mut blame = FAILED;
        let joined = claimed.join_while(&options, |watch: &Watcher<W>| {
            if (0..ranks).all(|peer| watch.is_running(peer) != Some(false)) {
                return Ok(());
            }
            blame = ABANDONED_BY_PEER;
            Err(Error::new(ErrorKind::Peer, "a rank left its sub-group before all had joined"))
        });
        self.report(joined, blame).map(Some)
    }

    /// Exchanges colors and keys, and random numbers that give each sub-group a job of its own.
    fn place(&mut self, color: Option<usize>, key: usize) -> Result<Option<Place>> {
        let random = u64::from(entropy()) << 32 | u64::from(entropy());
        let own = [color.is_some().into(), color.unwrap_or(0) as u64, key as u64, random];
        let mut all = vec![[0; 4]; self.ranks()];
        self.all_gather(Buffers::new(&own, all.as_flattened_mut()))?;

        let mut members: Vec<_> = (all.iter().enumerate())
            .filter(|(_, theirs)| color.is_some() && theirs[..2] == own[..2])
            .map(|(rank, &[_, _, key, random])| (key, rank, random))
            .collect();
        members.sort_unstable();
        let rank = members.iter().position(|&(_, rank, _)| rank == self.rank());
        Ok(rank.map(|rank| Place {
            rank,
            ranks: members.len(),
            first: members[0].1,
            options: self.inherited().job(format!("{members:?}")),
        }))
    }

    /// This group's options, with what it adopted from its window. Default slots stay the default,
    /// which depends on the number of ranks.
    fn inherited(&self) -> Options {
        let Layout { ranks, link, lla2a_size, .. } = *self.layout();
        let default = Layout::new(ranks, link.protocol).link;
        let options = self.options.clone().protocol(link.protocol).lla2a_size(lla2a_size);
        // At a meeting, all that any rank insisted on has become an option already.
        let has_met = self.group.spans_hosts();
        if has_met || (link.slots, link.slot_size) == (default.slots, default.slot_size) {
            return options;
        }
        options.slots(link.slots).slot_size(link.slot_size)
    }

    /// Tells every rank how a step went here, with `blame` for an error. Fails if any rank's did.
    fn report<T>(&mut self, step: Result<T>, blame: u8) -> Result<T> {
        let own = if step.is_ok() { DONE } else { blame };
        let mut all = vec![DONE; self.ranks()];
        self.all_gather(Buffers::new(&[own], &mut all))?;
        let worst = all.iter().enumerate().rev().max_by_key(|&(_, report)| report);
        match worst {
            Some((rank, &report)) if report > own => {
                let message = format!("rank {rank} could not create or join its sub-group");
                Err(Error::new(ErrorKind::Peer, message))
            }
            _ => step,
        }
    }
}
