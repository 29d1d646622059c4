//! Which ranks share a host, for the [hierarchical](super::Algorithm::Hierarchical) algorithm.

use super::Layout;

const MAX: usize = Layout::MAX_RANKS;

/// The ranks of a group, by host. Hosts are numbered in the order of their first ranks.
#[derive(Clone, Debug)]
pub(super) struct Hosts {
    pub count: usize,
    /// The most ranks on one host.
    pub largest: usize,
    /// For each rank, its host and its place among the ranks there.
    host: [u8; MAX],
    place: [u8; MAX],
    /// The ranks in order of host, and where in that list each host starts.
    members: [u8; MAX],
    starts: [u16; MAX + 1],
}

impl Hosts {
    /// `labels` has one for each rank, equal for ranks that share a host.
    #[cfg(any(feature = "alloc", test))]
    pub(super) fn new(labels: &[u8]) -> Self {
        let none = [0; MAX];
        let starts = [0; MAX + 1];
        let mut hosts =
            Self { count: 0, largest: 0, host: none, place: none, members: none, starts };
        let ranks = 0..labels.len().min(MAX);
        let mut listed = 0;
        for first in ranks.clone().filter(|&rank| !labels[..rank].contains(&labels[rank])) {
            let members = ranks.clone().filter(|&rank| labels[rank] == labels[first]);
            for (place, rank) in members.enumerate() {
                hosts.host[rank] = hosts.count as u8;
                hosts.place[rank] = place as u8;
                hosts.members[listed] = rank as u8;
                hosts.largest = hosts.largest.max(place + 1);
                listed += 1;
            }
            hosts.count += 1;
            hosts.starts[hosts.count] = listed as u16;
        }
        hosts
    }

    pub(super) fn host_of(&self, rank: usize) -> usize {
        self.host[rank].into()
    }

    pub(super) fn place_of(&self, rank: usize) -> usize {
        self.place[rank].into()
    }

    /// How many ranks `host` has.
    pub(super) fn size(&self, host: usize) -> usize {
        (self.starts[host + 1] - self.starts[host]).into()
    }

    /// The rank at `place` on `host`, which must have that many.
    pub(super) fn member(&self, host: usize, place: usize) -> usize {
        self.members[usize::from(self.starts[host]) + place].into()
    }
}

/// What a group keeps if it spans hosts, which takes the feature `alloc`.
#[derive(Default)]
pub(super) struct Spread {
    /// The hosts, and room for a whole message of partial results.
    #[cfg(feature = "alloc")]
    kept: Option<(alloc::boxed::Box<Hosts>, alloc::vec::Vec<u8>)>,
}

#[cfg(feature = "alloc")]
impl Spread {
    pub(super) fn new(labels: &[u8], scratch_size: usize) -> Self {
        let hosts = Some(Hosts::new(labels)).filter(|hosts| hosts.count > 1);
        Self { kept: hosts.map(|hosts| (hosts.into(), alloc::vec![0; scratch_size])) }
    }

    /// The size of the scratch buffer, or `None` on one host.
    #[inline(always)]
    pub(super) fn scratch_size(&self) -> Option<usize> {
        self.kept.as_ref().map(|(_, scratch)| scratch.len())
    }

    #[inline(always)]
    pub(super) fn parts(&mut self) -> Option<(&Hosts, &mut [u8])> {
        self.kept.as_mut().map(|(hosts, scratch)| (&**hosts, &mut scratch[..]))
    }
}

#[cfg(not(feature = "alloc"))]
impl Spread {
    pub(super) fn scratch_size(&self) -> Option<usize> {
        None
    }

    pub(super) fn parts(&mut self) -> Option<(&Hosts, &mut [u8])> {
        None
    }
}
