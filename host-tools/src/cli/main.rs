//! The `dataflag` command.
//!
//! Each command has a module with its flags and its output. They share `end`, `window` and `ranks`
//! to get at a link, `measure` and `gpu` to time one, and `error`, `files`, `outfile`, `output`,
//! `parse`, `signals` and `stdio`. No shared module imports a command.

mod bench;
mod call;
mod capture;
mod card;
mod check;
mod debug;
mod doorbell;
mod end;
mod error;
mod fabric;
mod files;
#[cfg(feature = "cuda")]
mod gpu;
mod init;
mod logs;
mod measure;
mod outfile;
mod output;
mod parse;
mod ping;
mod plot;
mod ranks;
mod signals;
#[cfg(feature = "cuda")]
mod soak;
mod stdio;
mod transfer;
mod window;

use clap::{CommandFactory, Parser, Subcommand};
use std::process::ExitCode;

/// Data-as-flag communication: data that carries its own proof of arrival.
#[derive(Debug, Parser)]
#[command(name = "dataflag", version, after_help = EXIT_CODES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str = "Exit codes: 0 done; 1 I/O, or not a valid window; 2 usage, or an unsound \
or mismatched set-up; 3 timeout, peer gone or link down; 4 wrong data.";

#[derive(Debug, Subcommand)]
enum Command {
    /// Let two processes talk over a temporary file with every protocol
    Demo(bench::demo::Args),
    /// Format a link
    Init(init::Args),
    /// Stream a file or stdin to `recv`
    Send(transfer::SendArgs),
    /// Write one stream from `send` to a file or stdout
    Recv(transfer::RecvArgs),
    /// Return every message
    Echo(ping::EchoArgs),
    /// Send messages to an echo, and verify and time what comes back
    Ping(ping::PingArgs),
    /// Send one message, and print the reply
    Call(call::Args),
    #[command(flatten)]
    Debug(debug::Command),
    /// Decode a firmware's defmt logs
    Logs(logs::Args),
    /// Run the protocols on the hostile simulated fabric
    Check(check::Args),
    /// Measure ping-pong, collectives or expert dispatch
    Bench(Box<bench::Args>),
    /// Draw the results of `bench` as SVG
    Plot(plot::Args),
    /// Check a GPU's links with messages of mixed sizes
    #[cfg(feature = "cuda")]
    Soak(soak::Args),
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return output::usage_error(&error),
    };
    signals::exit_on_bus_error();
    signals::exit_on_request_as_init();
    let result = match cli.command {
        Command::Demo(args) => bench::demo::run(&args),
        Command::Init(args) => init::run(&args),
        Command::Send(args) => transfer::send(&args),
        Command::Recv(args) => transfer::recv(&args),
        Command::Echo(args) => ping::echo(&args),
        Command::Ping(args) => ping::ping(&args),
        Command::Call(args) => call::run(&args),
        Command::Debug(command) => debug::run(command, Cli::command),
        Command::Logs(args) => logs::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Plot(args) => plot::run(&args),
        #[cfg(feature = "cuda")]
        Command::Soak(args) => soak::run(&args),
    };
    result.map_or_else(|error| output::failure(&error), |()| ExitCode::SUCCESS)
}

#[test]
fn the_command_line_is_consistent() {
    Cli::command().debug_assert();
}
