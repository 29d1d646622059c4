//! The link, in one process: on every protocol and window, against the vectors, and against garbage.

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
mod vectors;
#[cfg(target_os = "linux")]
mod waking;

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
