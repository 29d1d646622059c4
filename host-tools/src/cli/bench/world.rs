//! All ranks in this process: on the hostile fabric, which gives counts, or on a model, which gives
//! times too.

use super::meter::{Meter, SlotMap};
use dataflag::Result;
use dataflag::core::group::Watch;
use dataflag::core::wait::{Polls, Stop, Wait};
use dataflag::group::local;
use dataflag::sim::{Fabric, FabricSpec, Model, Node, Port, PortError, Profile};
use dataflag::window::{Guarantees, Window};

/// How long a rank waits on the hostile fabric.
const TIMEOUT: Polls = Polls(10_000_000);

/// A rank's window on either fabric, and its wait policy. One type for both compiles the group once.
#[derive(Clone, Debug)]
pub(super) enum Simulated {
    Hostile(Port),
    Modelled(Node),
}

pub(super) struct World {
    /// Each rank's window, and the same behind its meter.
    windows: Vec<Simulated>,
    pub meters: Vec<Meter<Simulated>>,
    model: Option<Model>,
}

impl World {
    /// An inbox of zeros, laid out as `map` says, for each of `ranks`.
    pub(super) fn new(
        ranks: usize,
        map: &SlotMap,
        guarantees: Guarantees,
        fabric: Option<&FabricSpec>,
    ) -> Result<Self> {
        let model = fabric.map(|fabric| Model::new(fabric, ranks, map.inbox)).transpose()?;
        let windows: Vec<_> = if let Some(model) = &model {
            (0..ranks).map(|rank| Simulated::Modelled(model.node(rank))).collect()
        } else {
            let hostile = Fabric::new(1, ranks * map.inbox);
            (0..ranks).map(|_| Simulated::Hostile(hostile.port(Profile::new(guarantees)))).collect()
        };
        let meter = |window: &Simulated| {
            Meter::new(window.clone(), map.clone(), ranks, guarantees.atomic())
        };
        Ok(Self { meters: windows.iter().map(meter).collect(), windows, model })
    }

    /// The wait policy of `rank`.
    pub(super) fn wait(&self, rank: usize) -> Simulated {
        self.windows[rank].clone()
    }

    /// Runs a task for each rank. On a model, they start together at time 0.
    pub(super) fn run<T>(
        &self,
        tasks: impl Iterator<Item = impl Future<Output = Result<T>>>,
    ) -> Result<Vec<T>> {
        let results = match &self.model {
            Some(model) => model.run(tasks)?,
            None => local::run(tasks),
        };
        results.into_iter().collect()
    }

    /// The time of `rank`, on a model.
    pub(super) fn now_us(&self, rank: usize) -> Option<f64> {
        let Simulated::Modelled(node) = &self.windows[rank] else { return None };
        Some(node.now().as_nanos() as f64 / 1e3)
    }

    /// How long the last run took, on a model.
    pub(super) fn elapsed_us(&self) -> Option<f64> {
        self.model.as_ref().map(|model| model.elapsed().as_nanos() as f64 / 1e3)
    }
}

/// Evaluates `$body` with `$window` as whichever window `$self` holds.
macro_rules! either {
    ($self:ident, $window:ident => $body:expr) => {
        match $self {
            Self::Hostile($window) => $body,
            Self::Modelled($window) => $body,
        }
    };
}

macro_rules! forward {
    ($($method:ident($($name:ident: $type:ty),*) -> $result:ty;)+) => {$(
        fn $method(&self, $($name: $type),*) -> $result {
            either!(self, window => window.$method($($name),*))
        }
    )+};
}

impl Window for Simulated {
    type Error = PortError;

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        match self {
            Self::Hostile(port) => port.part(offset, size).map(Self::Hostile),
            Self::Modelled(node) => node.part(offset, size).map(Self::Modelled),
        }
    }

    forward! {
        size() -> usize;
        guarantees() -> Guarantees;
        load(offset: usize) -> Result<u32, PortError>;
        store(offset: usize, word: u32) -> Result<(), PortError>;
        read(offset: usize, buf: &mut [u8]) -> Result<(), PortError>;
        write(offset: usize, data: &[u8]) -> Result<(), PortError>;
        fill(offset: usize, len: usize, word: u32) -> Result<(), PortError>;
        fence() -> Result<(), PortError>;
        release() -> Result<(), PortError>;
        acquire() -> Result<(), PortError>;
        complete() -> Result<(), PortError>;
        notify() -> Result<(), PortError>;
    }
}

impl Wait for Simulated {
    fn pause(&mut self, round: u32) -> Result<(), Stop> {
        match self {
            Self::Hostile(_) => { TIMEOUT }.pause(round),
            Self::Modelled(node) => node.pause(round),
        }
    }
}

impl Watch for Simulated {}
