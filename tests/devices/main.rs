//! The binary against the Cortex-M echo firmware, through every kind of device window.
//!
//! `tests/suites/devices` sets up QEMU, the guest's kernel and the firmware, and then runs these.

mod armv7;
mod card;
mod edu;
mod guest;
mod linux;
mod probe;
mod support;
mod swd;
