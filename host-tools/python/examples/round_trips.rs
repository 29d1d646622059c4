//! The baseline of `tests/python/bench`: one end of the loop that `bench.py` runs in Python.
//!
//! usage: round_trips FILE a|b BATCHES TRIPS. Side `a` prints the median batch's µs a round trip.

use dataflag::{Options, Side};
use std::time::Instant;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [path, side, batches, trips] = &arguments[..] else {
        return Err("usage: round_trips FILE a|b BATCHES TRIPS".into());
    };
    let (batches, trips): (u32, u32) = (batches.parse()?, trips.parse()?);
    let mut message = [0; 56];
    if side == "b" {
        let (mut tx, mut rx) = Options::new().open(path, Side::B)?;
        for _ in 0..batches * trips {
            rx.recv(&mut message)?;
            tx.send(&message)?;
        }
        return Ok(());
    }
    let (mut tx, mut rx) = Options::new().open(path, Side::A)?;
    let mut times = Vec::new();
    for _ in 0..batches {
        let start = Instant::now();
        for _ in 0..trips {
            tx.send(&message)?;
            rx.recv(&mut message)?;
        }
        times.push(start.elapsed().as_secs_f64() * 1e6 / f64::from(trips));
    }
    times.sort_by(f64::total_cmp);
    println!("{}", times.get(times.len() / 2).ok_or("there are no batches")?);
    Ok(())
}
