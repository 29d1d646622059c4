//! The link, in one process: on every protocol and window, against the vectors, and against garbage.

mod c_window;
#[cfg(target_os = "linux")]
mod claims;
mod conformance;
#[cfg(target_os = "linux")]
mod deaths;
mod fabric;
mod foreign;
#[cfg(target_os = "linux")]
mod forked;
mod garbage;
mod host;
mod in_place;
mod in_place_host;
mod ram;
mod rules;
#[cfg(target_os = "linux")]
mod space;
mod support;
mod tearing;
mod vectors;
#[cfg(target_os = "linux")]
mod waking;

// The C API's window and what it imports, under the names that they have in their own crate.
use c_api::{pointer, status, window};

#[path = "../../targets/c/src"]
#[allow(unsafe_code, unused, unreachable_pub, non_camel_case_types)]
mod c_api {
    pub(crate) mod pointer;
    pub(crate) mod status;
    pub(crate) mod window;
}

#[test]
fn seeded_garbage_breaks_nothing() {
    let mut rng = support::Rng(3);
    for _ in 0..3000 {
        // Small bytes make the valid choices that reach further.
        let (len, mask) = (rng.next() as usize % 600, [0xFF, 0x0F, 0x03][rng.next() as usize % 3]);
        let input: Vec<u8> = (0..len).map(|_| rng.next() as u8 & mask).collect();
        garbage::header(&input);
        garbage::endpoint(&input);
    }
}
