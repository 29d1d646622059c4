//! The `dataflag` command, between real processes.
//!
//! `tests/long` runs the same tests at full scale, by setting `DATAFLAG_LONG`.

mod bad_input;
mod cards;
mod conform;
#[cfg(target_os = "linux")]
mod faults;
mod logs;
#[cfg(target_os = "linux")]
mod nccl_tests;
mod neighbours;
#[cfg(target_os = "linux")]
mod outputs;
mod reports;
mod support;
mod traffic;
mod transfer;
