//! Expert dispatch and combine, against a plain loop.

use crate::fabric::{FENCED, PATIENCE, join, tight};
use crate::reference::random;
use dataflag::core::group::{Combine, Error, Group};
use dataflag::group::{Cause, Dispatch, Origin, Routing, bf16, local, part};
use dataflag::window::{Guarantees, Order};
use dataflag::{Protocol, sim::Port};
use std::cell::Cell;

/// A token is an odd number of opaque bytes, and an expert's output is of another type and width.
const BYTES: usize = 233;
const WIDTH: usize = 151;
const TOP_K: usize = 3;

fn token(rank: usize, token: usize) -> impl Iterator<Item = u8> {
    (0..BYTES).map(move |index| random(rank * 1000 + token, index) as u8)
}

fn expert(expert: usize, token: &[u8]) -> impl Iterator<Item = bf16> {
    (0..WIDTH).map(move |index| {
        bf16::from_f32(f32::from(token[index + BYTES - WIDTH]) * 0.37 - expert as f32)
    })
}

/// Runs one layer on one rank. `choose` gives any rank's choices.
async fn layer(group: &mut Group<Port>, experts: usize, choose: &dyn Fn(usize) -> Vec<i32>) {
    let (rank, ranks, choices) = (group.rank(), group.ranks(), choose(group.rank()));
    let routing = Routing::new(experts, TOP_K, &choices).unwrap();
    let tokens: Vec<_> = (0..routing.tokens()).flat_map(|index| token(rank, index)).collect();
    let is_own = |expert: &i32| {
        usize::try_from(*expert).is_ok_and(|e| part(experts, ranks, rank).contains(&e))
    };
    let due = (0..ranks).flat_map(choose).filter(is_own).count();

    let (mut rows, mut origins) = (vec![0; due * BYTES], vec![Origin::default(); due]);
    let (mut outputs, mut calls) = (vec![bf16::ZERO; due * WIDTH], 0);
    let arrived = |row: usize, origin: Origin, data: &mut [u8]| {
        assert!(data.iter().copied().eq(token(origin.rank, origin.token)), "{origin:?}");
        assert!(is_own(&(origin.expert as i32)));
        outputs[row * WIDTH..]
            .iter_mut()
            .zip(expert(origin.expert, data))
            .for_each(|(out, x)| *out = x);
        calls += 1;
    };
    let dispatch = Dispatch::new(routing, BYTES, &tokens, &mut rows, &mut origins);
    let count = group.start_dispatch(dispatch, arrived, &mut { PATIENCE }).await.unwrap();
    assert_eq!((count, calls), (due, due));

    let weights: Vec<_> =
        (0..choices.len()).map(|place| random(rank, place) as f32 / 3e8).collect();
    let (mut out, mut sums) = (vec![bf16::NAN; routing.tokens() * WIDTH], [f32::NAN; WIDTH]);
    let combine = Combine::new(routing, &weights, &origins, &outputs, &mut out, &mut sums);
    group.start_combine(combine, &mut { PATIENCE }).await.unwrap();
    for (index, out) in out.chunks(WIDTH).enumerate() {
        let mut sums = [0.0; WIDTH];
        for place in (index * TOP_K..(index + 1) * TOP_K).filter(|&place| choices[place] >= 0) {
            let row = expert(choices[place] as usize, &tokens[index * BYTES..]);
            sums.iter_mut().zip(row).for_each(|(sum, x)| *sum += weights[place] * x.to_f32());
        }
        assert_eq!(out, sums.map(bf16::from_f32), "token {index} of rank {rank}");
    }
}

#[test]
fn layers_match_a_plain_loop() {
    let settings = [
        (1, Protocol::Auto, FENCED),
        (2, Protocol::Sentinel, Guarantees::new(4, Order::None)),
        (3, Protocol::Checksum, Guarantees::new(4, Order::None)),
        (5, Protocol::TFF, Guarantees::new(512, Order::Fenced)),
        (8, Protocol::Auto, FENCED),
    ];
    for (ranks, protocol, guarantees) in settings {
        let mut groups = join(&tight(ranks, protocol), guarantees, ranks as u64);
        local::run(groups.iter_mut().map(async |group| {
            // Rank 1 has no tokens, some choices are none, and the ranks do not divide the experts.
            let mixed = |rank| {
                (0..TOP_K * [20, 0, 7][rank % 3])
                    .map(|place| (random(rank, place) % 14) as i32 - 1)
                    .collect()
            };
            layer(group, 13, &mixed).await;
            layer(group, 13, &|_| vec![12; TOP_K * 9]).await;
            layer(group, 2, &|_| vec![1, -1, 0, -1, -1, -1]).await;
            layer(group, 4, &|_| Vec::new()).await;
        }));
    }
}

#[test]
fn a_token_is_handed_over_before_a_slow_rank_has_begun() {
    let mut groups = join(&tight(3, Protocol::Auto), FENCED, 0);
    let seen = Cell::new(false);
    local::run(groups.iter_mut().map(async |group| {
        let mut turns = 0;
        while group.rank() == 2 && !seen.get() {
            turns += 1;
            assert!(turns < 10_000, "rank 0 waits for rank 2 before it hands over rank 1's token");
            local::give_way().await;
        }
        let (routing, mut rows, mut origins) =
            (Routing::new(3, 1, &[0]).unwrap(), [0u8; 3], [Origin::default(); 3]);
        let dispatch = Dispatch::new(routing, 1, &[7], &mut rows, &mut origins);
        let arrived = |_, origin: Origin, _: &mut [u8]| seen.set(seen.get() || origin.rank == 1);
        group.start_dispatch(dispatch, arrived, &mut { PATIENCE }).await.unwrap();
    }));
}

#[test]
fn too_few_rows_and_unknown_experts_are_errors() {
    let refusal = Routing::new(4, 2, &[3, 4]).unwrap_err();
    assert_eq!(refusal.to_string(), "an expert must be from -1 to 3, not 4");

    let mut groups = join(&tight(2, Protocol::Auto), FENCED, 0);
    let errors = local::run(groups.iter_mut().map(async |group| {
        let (routing, mut rows, mut origins) =
            (Routing::new(2, 1, &[1; 9]).unwrap(), [0u8; 12], [Origin::default(); 12]);
        let dispatch = Dispatch::new(routing, 1, &[7; 9], &mut rows, &mut origins);
        group.start_dispatch(dispatch, |_, _, _| (), &mut { PATIENCE }).await
    }));
    for error in errors {
        let Err(Error::Failed(failure)) = error else { panic!("{error:?}") };
        assert_eq!((failure.rank, failure.cause), (1, Cause::Overflow));
    }
}
