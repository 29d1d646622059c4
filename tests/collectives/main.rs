//! Groups, end to end: among processes, on the hostile fabric, and through the command.

mod children;
mod command;
mod creating;
mod experts;
mod fabric;
mod failures;
mod format;
mod jobs;
mod joining;
mod launchers;
mod processes;
mod reference;
mod scale;
mod split;
mod stopped;
mod vectors;
mod worker;
