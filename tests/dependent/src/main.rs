//! Runs groups on threads with small stacks. A stack that overflows aborts the process.

use dataflag::Result;
use dataflag::group::{
    Algorithm, Buffers, Collective, Dispatch, Group, Origin, Reduction, Routing,
};
use std::{env, fs, path::Path, process, thread};

const STACK: usize = 256 << 10;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let stack = env::args().nth(1).map_or(Ok(STACK), |bytes| bytes.parse())?;
    for ranks in [1, 2, 8] {
        let path = env::temp_dir().join(format!("dataflag-dependent-{}", process::id()));
        thread::scope(|scope| {
            for rank in 0..ranks {
                let path = &path;
                let thread = thread::Builder::new().stack_size(stack);
                let run = move || {
                    if let Err(error) = work(path, rank, ranks) {
                        eprintln!("error: rank {rank} of {ranks}: {error}");
                        process::exit(1);
                    }
                };
                thread.spawn_scoped(scope, run).expect("a thread can start");
            }
        });
        fs::remove_file(path)?;
        println!("{ranks} ranks ran on {} KiB of stack each", stack >> 10);
    }
    Ok(())
}

fn work(path: &Path, rank: usize, ranks: usize) -> Result<()> {
    let mut world = Group::join(path, rank, ranks)?;
    reduce(&mut world)?;
    let mut half = world.split(Some(rank % 2), rank)?.expect("it gave a color");
    reduce(&mut half)?;
    experts(&mut world)?;
    world.lla2a_exchange(|_| b"done", |_, bytes| assert_eq!(bytes, b"done"))
}

fn reduce(group: &mut Group) -> Result<()> {
    for &algorithm in Algorithm::ALL {
        for count in [2, 40_000] {
            let mut data = vec![1.0f32; count];
            let sum = Collective::all_reduce(Buffers::in_place(&mut data), Reduction::Sum);
            group.run(sum.algorithm(algorithm))?;
            assert!(data.iter().all(|&sum| sum == group.ranks() as f32));
        }
    }
    Ok(())
}

/// Sends one token to the last of 8 experts, which leaves it as it is.
fn experts(group: &mut Group) -> Result<()> {
    let routing = Routing::new(8, 1, &[7])?;
    let token = [group.rank() as f32, 1.0];
    let mut rows = [0.0; 16];
    let mut origins = [Origin::default(); 8];
    let dispatch = Dispatch::new(routing, 2, &token, &mut rows, &mut origins);
    let count = group.dispatch(dispatch, |_, _, _| {})?;
    let mut out = [0.0; 2];
    group.combine(routing, &[1.0], 2, &origins[..count], &rows[..count * 2], &mut out)?;
    assert_eq!(out, token);
    Ok(())
}
