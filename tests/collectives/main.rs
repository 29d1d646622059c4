//! Groups, end to end: among processes, on the hostile fabric, and through the command.

mod command;
mod experts;
mod fabric;
mod failures;
mod format;
mod joining;
mod processes;
mod reference;
mod vectors;
