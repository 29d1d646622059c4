//! The groups that collectives and expert layers are measured on.

use super::meter::{Meter, SlotMap};
use super::{args::Args, driver::Member, driver::Windows};
use crate::{error::bail, measure::record::Record};
use dataflag::core::{group as core_group, wait::Polls};
use dataflag::group::{Buffers, Group, Layout, Options, Reduction, local};
use dataflag::window::{Guarantees, HostWindow, Mapped, Net, Window, net};
use dataflag::{Config, Protocol, Result, sim};
use std::path::Path;

/// How long a simulated rank waits.
pub(super) const SIMULATED_TIMEOUT: Polls = Polls(10_000_000);

/// A rank on the simulated fabric.
pub(super) type SimulatedRank = core_group::Group<Meter<sim::Port>>;

/// Groups that differ only in their protocols, side by side in one file.
pub(super) struct Groups {
    options: Options,
    pub guarantees: Guarantees,
    pub protocols: Vec<Protocol>,
    pub ranks: usize,
    /// The size of one more window, of zeros, that follows the groups in the file.
    pub spare: Option<usize>,
}

impl Groups {
    /// The groups that `args` ask for. `others` are further names that `--protocol` may have.
    pub(super) fn new(args: &Args, others: &[&str]) -> anyhow::Result<Self> {
        let guarantees = args.stated();
        let mut options = Options::new();
        // Ranks that share a host keep the guarantees of memory, unless the user states others.
        if !args.is_networked() || guarantees != net::GUARANTEES {
            options = options.configure(|config| config.guarantees(guarantees));
        }
        let options = args.slots.into_iter().fold(options, Options::slots);
        let options = args.slot_size.into_iter().fold(options, Options::slot_size);
        let options = args.timeout.into_iter().fold(options, Options::timeout);
        let protocols = args.protocols(guarantees, others)?;
        let ranks = args.ranks();
        if ranks > Layout::MAX_RANKS {
            bail!(Usage, "a group has at most {} ranks, not {ranks}", Layout::MAX_RANKS);
        }
        let groups = Self { options, guarantees, protocols, ranks, spare: None };
        groups.layouts().try_for_each(|layout| layout.check()).map_err(dataflag::Error::from)?;
        Ok(groups)
    }

    fn layout(&self, index: usize) -> Layout {
        self.options.clone().protocol(self.protocols[index]).layout(self.ranks)
    }

    fn layouts(&self) -> impl Iterator<Item = Layout> {
        (0..self.protocols.len()).map(|index| self.layout(index))
    }

    pub(super) fn windows(&self) -> Windows {
        Windows(self.layouts().map(|layout| layout.window_size()).chain(self.spare).collect())
    }

    /// Makes the file, which must not exist.
    pub(super) fn create(&self, path: &Path) -> Result<()> {
        self.windows().create(path, |windows| {
            let mut groups = windows.iter().zip(self.layouts());
            Ok(groups.try_for_each(|(window, layout)| core_group::format(window, &layout))?)
        })
    }

    pub(super) fn join<W: HostWindow>(&self, window: W, rank: usize) -> Result<Group<W>> {
        self.options.join_window(window, rank, self.ranks)
    }

    /// Joins group `index` on a network.
    pub(super) fn meet(&self, member: Member<'_>, index: usize) -> Result<Group<Net>> {
        let options = self.options.clone().protocol(self.protocols[index]).job(member.job);
        options.join_at(member.address, member.rank, self.ranks)
    }

    pub(super) fn meter<W: Window>(&self, window: W, map: SlotMap) -> Meter<W> {
        Meter::new(window, map, self.ranks, self.guarantees.atomic())
    }

    /// A meter on the `window` of group `index`. It is slow, so timed runs join without it.
    pub(super) fn group_meter(&self, window: &Mapped, index: usize) -> Meter<Mapped> {
        self.meter(window.clone(), SlotMap::of(&self.layout(index)))
    }

    /// Each rank's port on a new simulated fabric of `size` bytes.
    pub(super) fn ports(&self, size: usize, map: &SlotMap) -> Vec<Meter<sim::Port>> {
        let fabric = sim::Fabric::new(1, size);
        let port = |_| self.meter(fabric.port(sim::Profile::new(self.guarantees)), map.clone());
        (0..self.ranks).map(port).collect()
    }

    /// Every rank of group `index` on the simulated fabric, and their ports.
    pub(super) fn simulated(
        &self,
        index: usize,
    ) -> Result<(Vec<SimulatedRank>, Vec<Meter<sim::Port>>)> {
        let layout = self.layout(index);
        let ports = self.ports(layout.window_size(), &SlotMap::of(&layout));
        core_group::format(&ports[0], &layout)?;
        Ok((local::join(ports.clone(), Config::new())?, ports))
    }
}

/// `record` with the wrong elements of all ranks, and the means over all ranks of `times_us`.
pub(super) fn over_all_ranks<W: HostWindow>(
    group: &mut Group<W>,
    record: Record,
    mut times_us: [f64; 3],
    bus_factor: f64,
) -> Result<Record> {
    let mut wrong = [record.wrong];
    group.all_reduce(Buffers::in_place(&mut wrong), Reduction::Sum)?;
    group.all_reduce(Buffers::in_place(&mut times_us), Reduction::Avg)?;
    Ok(Record { wrong: wrong[0], ..record }.timed(times_us, bus_factor))
}

/// The bytes that this rank has put to each rank.
pub(super) fn bytes_put(group: &Group<Net>) -> Vec<u64> {
    (0..group.ranks()).map(|rank| group.traffic(rank).bytes).collect()
}

/// A comment that says what a group on a network runs over.
pub(super) fn network_note(group: &Group<Net>) -> String {
    let hosts = group.hosts().into_iter().max().unwrap_or(0) + 1;
    match group.provider() {
        Some(name) => format!("# {hosts} hosts over {name}. Wire bytes are those between hosts."),
        None => "# All ranks are on one host, and share memory.".into(),
    }
}
