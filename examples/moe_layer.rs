//! One expert-parallel layer on four ranks, checked against a plain loop.
//!
//! The ranks are threads here. As processes, they would make the same calls on the same path.

use dataflag::group::{Dispatch, Group, Origin, Routing, bf16, part};
use std::{env, fs, path::Path, process, thread};

const RANKS: usize = 4;
const EXPERTS: usize = 16;
const TOP_K: usize = 2;
const TOKENS: usize = 32;
const HIDDEN: usize = 1024;

/// Stands in for an expert's feed-forward network.
fn expert(expert: usize, x: bf16) -> bf16 {
    bf16::from_f32((x.to_f32() * (1 + expert) as f32).tanh())
}

/// Runs the layer as `rank`, and returns how many rows its experts got.
fn layer(path: &Path, rank: usize) -> dataflag::Result<usize> {
    let mut group = Group::join(path, rank, RANKS)?;

    // What the layers before and the router would give. A choice of -1 is no expert.
    let tokens: Vec<_> =
        (0..TOKENS * HIDDEN).map(|i| bf16::from_f32(((i + rank) as f32).sin())).collect();
    let choices: Vec<_> =
        (0..TOKENS * TOP_K).map(|i| ((i * 7 + rank) % (EXPERTS + 1)) as i32 - 1).collect();
    let weights = [0.75, 0.25].repeat(TOKENS);
    let routing = Routing::new(EXPERTS, TOP_K, &choices)?;

    // There is room for the worst case: every token of every rank comes here.
    let mut origins = vec![Origin::default(); RANKS * TOKENS * TOP_K];
    let mut rows = vec![bf16::ZERO; origins.len() * HIDDEN];
    let own_experts = part(EXPERTS, RANKS, rank);
    let mut counts = vec![0; own_experts.len()];
    let dispatch = Dispatch::new(routing, HIDDEN, &tokens, &mut rows, &mut origins);
    let count = group.dispatch(dispatch.by_expert(&mut counts), |_, _, _| ())?;

    // Each expert's rows are one matrix, as a grouped GEMM takes them.
    let mut start = 0;
    for (number, expert_rows) in own_experts.zip(counts) {
        let matrix = &mut rows[start..][..expert_rows * HIDDEN];
        matrix.iter_mut().for_each(|x| *x = expert(number, *x));
        start += matrix.len();
    }

    let mut out = vec![bf16::ZERO; tokens.len()];
    group.combine(
        routing,
        &weights,
        HIDDEN,
        &origins[..count],
        &rows[..count * HIDDEN],
        &mut out,
    )?;

    for (index, (&x, &y)) in tokens.iter().zip(&out).enumerate() {
        let places = (0..TOP_K).map(|k| index / HIDDEN * TOP_K + k).filter(|&at| choices[at] >= 0);
        let sum: f32 =
            places.map(|at| weights[at] * expert(choices[at] as usize, x).to_f32()).sum();
        assert_eq!(y, bf16::from_f32(sum), "element {index} of rank {rank}");
    }
    Ok(count)
}

fn main() -> dataflag::Result<()> {
    let path = &env::temp_dir().join(format!("dataflag-moe-{}", process::id()));
    let results = thread::scope(|scope| {
        let ranks: Vec<_> = (0..RANKS).map(|rank| scope.spawn(move || layer(path, rank))).collect();
        ranks.into_iter().map(|rank| rank.join()).collect::<Vec<_>>()
    });
    fs::remove_file(path).map_err(dataflag::Error::io("cannot remove the window"))?;
    for (rank, result) in results.into_iter().enumerate() {
        let rows = result.expect("the rank's check failed")?;
        println!(
            "rank {rank}: its experts got {rows} rows; its {TOKENS} tokens match a plain loop"
        );
    }
    Ok(())
}
