//! Two ranks on the host all-reduce with a third that is firmware, and check every sum.
//!
//! Start the image `all_reduce` of `targets/c/examples/cortex-m4` as docs/c.md says. Then:
//!
//! ```text
//! cargo run --example device_all_reduce -- /dev/shm/dataflag-ram
//! ```

use dataflag::group::{Buffers, Options, Reduction};
use dataflag::window::Mapped;
use std::{env, error::Error, process::ExitCode, thread, time::Duration};

const RANKS: usize = 3;
const COUNT: usize = 1000;
const ROUNDS: usize = 10;

type Result = std::result::Result<(), Box<dyn Error + Send + Sync>>;

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [window] = &arguments[..] else {
        eprintln!("usage: device_all_reduce WINDOW");
        return ExitCode::from(2);
    };
    let results = thread::scope(|scope| {
        [0, 1].map(|rank| scope.spawn(move || run(window, rank))).map(|rank| rank.join().unwrap())
    });
    if let Err(error) = results.into_iter().collect::<Result>() {
        eprintln!("device_all_reduce: {error}");
        return ExitCode::FAILURE;
    }
    println!("{ROUNDS} sums of {COUNT} floats over {RANKS} ranks are right");
    ExitCode::SUCCESS
}

fn run(window: &str, rank: usize) -> Result {
    let options = Options::new().timeout(Duration::from_secs(60));
    let mut group = options.join_window(Mapped::open(window)?, rank, RANKS)?;
    // The firmware adds each index to the first sum, and half of each sum to the next.
    let mut device: Vec<f32> = (0..COUNT).map(|index| index as f32).collect();
    for round in 0..ROUNDS {
        let mut values = [rank as f32 + 1.0; COUNT];
        group.all_reduce(Buffers::in_place(&mut values), Reduction::Sum)?;
        for (index, (sum, device)) in values.iter().zip(&mut device).enumerate() {
            if *sum != *device + 3.0 {
                return Err(format!("sum {round} is wrong at element {index}: {sum}").into());
            }
            *device = sum / 2.0;
        }
    }
    // This tells the firmware to get ready for the next group.
    group.abort();
    Ok(())
}
