//! Two ends on one thread.

use dataflag::core::link::{self, Attach, Halves};
use dataflag::core::{Error, Fault, protocol::Choice, wait::Polls};
use dataflag::sim::{Fabric, Port, Profile};
use dataflag::window::{Guarantees, Order, Window};
use dataflag::{Config, Layout, Side};

/// Long enough for anything in flight on the simulated fabric to land.
pub(crate) const PATIENT: Polls = Polls(100_000);
pub(crate) const ORDERED: Guarantees = Guarantees::new(4, Order::Ordered);

pub(crate) struct Rng(pub u64);

impl Rng {
    pub(crate) fn next(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(0x1405_7B7E_F767_814F);
        (self.0 >> 32) as u32
    }
}

pub(crate) fn noise(len: usize, seed: u64) -> Vec<u8> {
    let mut rng = Rng(seed);
    (0..len).map(|_| rng.next() as u8).collect()
}

/// Drives two handshakes in turn until both are done.
pub(crate) fn join<W: Window, P: Choice>(mut ends: [Attach<W, P>; 2]) -> [Halves<W, P>; 2] {
    let mut halves = [None, None];
    for turn in 0..200_000 {
        ends[turn % 2].try_connect_into(&mut halves[turn % 2]).unwrap();
        if let [Some(_), Some(_)] = halves {
            return halves.map(Option::unwrap);
        }
    }
    panic!("the handshake stalled: {:?}", ends.map(|end| end.stall()));
}

/// Attaches both sides, each through its own window on the whole link.
pub(crate) fn attach<W: Window>([a, b]: &[W; 2]) -> [Halves<W>; 2] {
    join(
        [(a, Side::A), (b, Side::B)]
            .map(|(window, side)| Attach::new(window.clone(), side, Config::new())),
    )
}

pub(crate) fn connect<W: Window>(windows: &[W; 2], layout: &Layout) -> [Halves<W>; 2] {
    link::pair(windows.clone(), layout).unwrap()
}

pub(crate) fn ports(seed: u64, layout: &Layout, guarantees: Guarantees) -> (Fabric, [Port; 2]) {
    let fabric = Fabric::new(seed, layout.window_size());
    let ports = [(); 2].map(|()| fabric.port(Profile::new(guarantees)));
    (fabric, ports)
}

#[track_caller]
pub(crate) fn fault<T, E: std::fmt::Debug>(result: Result<T, Error<E>>) -> (Fault, u64) {
    match result.map(drop) {
        Err(Error::Broken { fault, consumed }) => (fault, consumed),
        other => panic!("expected a fault, got {other:?}"),
    }
}
