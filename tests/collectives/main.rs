//! Groups, end to end: among processes, on the hostile fabric, and through the command.

mod children;
mod command;
mod creating;
mod experts;
mod fabric;
mod failures;
mod format;
mod garbage;
mod jobs;
mod joining;
#[cfg(unix)]
mod kills;
mod launchers;
mod lives;
mod processes;
mod reference;
mod restarts;
mod scale;
mod split;
mod stopped;
mod vectors;
mod worker;
