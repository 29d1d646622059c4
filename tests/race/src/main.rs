//! The race: every contender does the same work on the same two cores, in short rounds, in turn.
//!
//! Each contender is a pair of ranks that stay alive, and sleep on a socket between their turns.
//! All run the same loops, with the same copying and checking.

mod collective;
mod conductor;
mod contenders;
mod in_place;
#[cfg(feature = "mpi")]
mod mpi;
mod net;
mod pair;
#[cfg(feature = "peers")]
mod peers;
mod rank;
mod rows;

// The library's bindings to libfabric, which `net` shares, import these from the root.
use dataflag::{Error, ErrorKind, Result, window};

/// The loops of `dataflag bench`, shared with the command.
#[path = "../../../host-tools/src/cli/measure"]
mod measure {
    pub(crate) mod channel;
    #[expect(dead_code, reason = "the rows fit the floor, so the race does not ask its capacity")]
    pub(crate) mod floor;
    pub(crate) mod latencies;
    #[expect(dead_code, reason = "the race does not count the cores")]
    pub(crate) mod machine;
    pub(crate) mod player;
}

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    // The race as another commit built it, to run against in place of the peers.
    let other = std::env::var_os("RACE_AGAINST").map(Into::into);
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--play", name, folder, rank] => contenders::play(name, folder.as_ref(), rank.parse()?),
        [] => conductor::run(15, "", other),
        [rounds] => conductor::run(rounds.parse()?, "", other),
        [rounds, only] => conductor::run(rounds.parse()?, only, other),
        _ => anyhow::bail!("usage: tests/race/run [ROUNDS [TEXT,...]]"),
    }
}
