//! The firmware under QEMU, against the real command. `tests/suites/firmware` runs these.

mod board;
mod c_api;
mod cmake;
mod echo;
mod logs;
mod manual;
mod nic;
mod pair;
