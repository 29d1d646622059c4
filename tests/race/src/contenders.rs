//! dataflag with its default settings, its single protocols, and the floor.

use crate::collective::{self, Collectives, Op};
use crate::in_place::{self, Link};
use crate::measure::{channel::Duplex, floor::Floor, player::Contender};
use crate::rank;
use anyhow::Result;
use dataflag::group::{Buffers, Group, Reduction};
use dataflag::window::{HostWindow, Mapped};
use dataflag::{Backoff, Options, Protocol, Side, protocol, protocol::Choice};
use std::path::Path;

impl<W: HostWindow> Collectives for Group<W> {
    #[inline]
    fn run(&mut self, op: Op, input: &[f32], output: &mut [f32]) -> Result<()> {
        let buffers = Buffers::new(input, output);
        Ok(match op {
            Op::AllReduce => self.all_reduce(buffers, Reduction::Sum),
            Op::AllToAll => self.alltoall(buffers),
            Op::AllGather => self.all_gather(buffers),
            Op::ReduceScatter => self.reduce_scatter(buffers, Reduction::Sum),
        }?)
    }
}

fn open<P: Choice>(path: &Path, side: Side) -> Result<Box<dyn Contender>> {
    let (tx, rx) = Options::new().open_as::<P>(path, side)?;
    Ok(Box::new(Duplex(tx, rx)))
}

/// Runs one rank of the contender `name`.
pub fn play(name: &str, folder: &Path, rank: usize) -> Result<()> {
    let path = folder.join(name);
    let side = [Side::A, Side::B][rank];
    let mut end: Box<dyn Contender> = match name {
        #[cfg(feature = "mpi")]
        _ if name.starts_with("mpi-") => return crate::mpi::play(folder),
        "dataflag-tcp" => return crate::net::play(folder, rank),
        "bare-put" => return crate::net::play_bare(folder, rank),
        #[cfg(feature = "peers")]
        "rtrb" => return crate::peers::play_rtrb(folder),
        #[cfg(feature = "peers")]
        "iceoryx2" => Box::new(crate::peers::Iceoryx::open(folder, rank)?),
        #[cfg(feature = "peers")]
        "iceoryx2-loaned" => {
            return in_place::play(crate::peers::Iceoryx::open(&path, rank)?, folder, rank);
        }
        "one-slot" => return in_place::play(Link::open(&path, side)?, folder, rank),
        "floor" | "shared-line" => {
            Mapped::create(&path, Floor::SIZE, |_| Ok(()))?;
            let floor = Floor::new(Mapped::open(&path)?, side, Backoff::new(None));
            Box::new(if name == "floor" { floor } else { floor.sharing_one_line() })
        }
        "dataflag" => open::<Protocol>(&path, side)?,
        // Only the protocols that have rows are compiled, which saves build time.
        "tff" => open::<protocol::Tff>(&path, side)?,
        "ll128" => open::<protocol::Ll128>(&path, side)?,
        "sentinel" => open::<protocol::Sentinel>(&path, side)?,
        "checksum" => open::<protocol::Checksum>(&path, side)?,
        "signal" => open::<protocol::Signal>(&path, side)?,
        _ => anyhow::bail!("there is no contender {name}"),
    };
    let mut group =
        (name == "dataflag").then(|| Group::join(folder.join("group"), rank, 2)).transpose()?;
    rank::serve(folder, rank, |row, size, count| match (Op::of(row), &mut group) {
        (Some(op), Some(group)) => {
            Ok([collective::run(group, op, row.ends_with("-fresh"), rank, size, count)?; 3])
        }
        _ => rank::messages(&mut *end, row, rank, size, count),
    })
}
