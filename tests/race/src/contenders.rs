//! dataflag with its default settings, its single protocols, and the floor.

use crate::rank::{self, Collectives};
use anyhow::Result;
use dataflag::bench::{Contender, Duplex, Floor, WithChoice, with_choice};
use dataflag::group::{Buffers, Group, Reduction};
use dataflag::{Backoff, Options, Protocol, Side, protocol::Choice, window::Mapped};
use std::path::{Path, PathBuf};

impl Collectives for Group {
    fn all_reduce(&mut self, input: &[f32], output: &mut [f32]) -> Result<()> {
        Ok(self.all_reduce(Buffers::new(input, output), Reduction::Sum)?)
    }

    fn alltoall(&mut self, input: &[f32], output: &mut [f32]) -> Result<()> {
        Ok(self.alltoall(Buffers::new(input, output))?)
    }
}

struct Open(PathBuf, Side);

impl WithChoice for Open {
    type Output = Result<Box<dyn Contender>>;

    fn run<P: Choice>(self) -> Self::Output {
        let (tx, rx) = Options::new().open_as::<P>(self.0, self.1)?;
        Ok(Box::new(Duplex(tx, rx)))
    }
}

/// Runs one rank of the contender `name`.
pub fn play(name: &str, folder: &Path, rank: usize) -> Result<()> {
    let (path, side) = (folder.join(name), [Side::A, Side::B][rank]);
    let mut end: Box<dyn Contender> = match name {
        #[cfg(feature = "peers")]
        "mpi-ucx" | "mpi-sm" => return crate::mpi::play(folder),
        #[cfg(feature = "peers")]
        "rtrb" => return crate::peers::play_rtrb(folder),
        #[cfg(feature = "peers")]
        "iceoryx2" => Box::new(crate::peers::Iceoryx::open(folder, rank)?),
        "floor" | "shared-line" => {
            Mapped::create(&path, Floor::SIZE, |_| Ok(()))?;
            let floor = Floor::new(Mapped::open(&path)?, side, Backoff::new(None));
            Box::new(if name == "floor" { floor } else { floor.sharing_one_line() })
        }
        "dataflag" => Open(path, side).run::<Protocol>()?,
        protocol => with_choice(protocol.parse()?, Open(path, side))?,
    };
    let mut group =
        (name == "dataflag").then(|| Group::join(folder.join("group"), rank, 2)).transpose()?;
    rank::serve(folder, rank, |op, size, count| match (op, &mut group) {
        ("all_reduce" | "alltoall" | "alltoall-fresh", Some(group)) => {
            Ok([rank::collective(group, op, rank, size, count)?; 3])
        }
        _ => rank::messages(&mut *end, op, rank, size, count),
    })
}
