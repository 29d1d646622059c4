//! The debugger's commands.

mod conform;
mod dump;
mod inspect;
mod list;
mod peek;
mod qualify;
mod view;
mod watch;

use anyhow::Result;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Show the state of a link, and say why it is stuck; never writes
    Inspect(inspect::Args),
    /// Show a link's rings, rates and diagnosis live; never writes
    Watch(watch::Args),
    /// Copy a window to a file that `inspect` reads
    Dump(dump::Args),
    /// Read numbers from a window
    Peek(peek::PeekArgs),
    /// Write numbers to a window
    Poke(peek::PokeArgs),
    /// Show this host's PCI BARs, UIO maps, probes, GPUs, and links in shared memory
    List(list::Args),
    /// Look for torn and reordered writes on real memory
    Qualify(qualify::Args),
    /// Test the echo on side b against the wire format
    Conform(conform::Args),
    /// Print a shell's completion script
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// Runs `command`. `whole` describes the whole command line, for completions.
pub(crate) fn run(command: Command, whole: fn() -> clap::Command) -> Result<()> {
    match command {
        Command::Inspect(args) => inspect::run(&args),
        Command::Watch(args) => watch::run(&args),
        Command::Dump(args) => dump::run(&args),
        Command::Peek(args) => peek::peek(&args),
        Command::Poke(args) => peek::poke(&args),
        Command::List(args) => list::run(&args),
        Command::Qualify(args) => qualify::run(&args),
        Command::Conform(args) => conform::run(&args),
        Command::Completions { shell } => {
            // The generator would panic on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut whole(), "dataflag", &mut script);
            Ok(crate::output::out!("{}", String::from_utf8(script)?.trim_end())?)
        }
    }
}
