//! The groups that collectives and expert layers are measured on.

use super::meter::{Meter, SlotMap};
use super::world::{Simulated, World};
use super::{args::Args, driver::Member, driver::Windows};
use crate::{error::bail, measure::record::Record};
use dataflag::core::group as core_group;
use dataflag::group::{Buffers, Group, Layout, Options, Reduction, local};
use dataflag::window::{Guarantees, HostWindow, Mapped, Net, Window, net};
use dataflag::{Config, Protocol, Result, sim::FabricSpec};
use std::path::Path;

/// A rank on the simulated fabric.
pub(super) type SimulatedRank = core_group::Group<Meter<Simulated>>;

/// Groups that differ only in their protocols, side by side in one file.
pub(super) struct Groups {
    options: Options,
    pub guarantees: Guarantees,
    /// What a simulated group is modelled on.
    fabric: Option<FabricSpec>,
    pub protocols: Vec<Protocol>,
    pub ranks: usize,
    /// The size of one more window, of zeros, that follows the groups in the file.
    pub spare: Option<usize>,
}

impl Groups {
    /// The groups that `args` ask for. `others` are further names that `--protocol` may have.
    pub(super) fn new(args: &Args, others: &[&str]) -> anyhow::Result<Self> {
        Self::of(args.ranks(), args, others)
    }

    /// Like [`Groups::new`], with this many `ranks`.
    pub(super) fn of(ranks: usize, args: &Args, others: &[&str]) -> anyhow::Result<Self> {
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
        if ranks > Layout::MAX_RANKS {
            bail!(Usage, "a group has at most {} ranks, not {ranks}", Layout::MAX_RANKS);
        }
        let groups =
            Self { options, guarantees, fabric: args.fabric(), protocols, ranks, spare: None };
        groups.layouts().try_for_each(|layout| layout.check()).map_err(dataflag::Error::from)?;
        Ok(groups)
    }

    pub(super) fn set_slots(&mut self, slots: usize, slot_size: usize) -> Result<()> {
        self.options = self.options.clone().slots(slots).slot_size(slot_size);
        Ok(self.layouts().try_for_each(|layout| layout.check())?)
    }

    /// A comment for a model on which waiting for a slot's latency costs long data over 5%.
    pub(super) fn slot_note(&self) -> Option<String> {
        let fabric = self.fabric.filter(|fabric| fabric.bandwidth.is_finite())?;
        let link = self.layouts().next()?.link;
        let in_flight = fabric.latency.as_secs_f64() * fabric.bandwidth;
        (in_flight * 20.0 > link.slot_size as f64).then(|| {
            format!(
                "Long data goes in {} slots of {} B, and a link holds {in_flight:.0} B in flight. A \
                 larger --slot-size is faster.",
                link.slots, link.slot_size
            )
        })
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

    /// A new simulated fabric, with an inbox for each rank.
    pub(super) fn world(&self, map: &SlotMap) -> Result<World> {
        World::new(self.ranks, map, self.guarantees, self.fabric.as_ref())
    }

    /// Every rank of group `index`, and the simulated fabric that they have joined on.
    pub(super) fn simulated(&self, index: usize) -> Result<(Vec<SimulatedRank>, World)> {
        let layout = self.layout(index);
        let world = self.world(&SlotMap::of(&layout))?;
        core_group::format(&world.meters[0], &layout)?;
        Ok((local::join(world.meters.clone(), Config::new())?, world))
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
