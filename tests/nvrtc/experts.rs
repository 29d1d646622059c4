//! Dispatch and combine in a GPU group, on every proof, against plain loops.

#![allow(unsafe_code)]

use crate::ranks::{RANKS, Ranks, options};
use dataflag::core::{group::kernels::bytes, sentinel::SENTINEL};
use dataflag::cuda::group::{Cause, Experts, Routing, Rows};
use dataflag::cuda::{Buffer, Gpu};
use dataflag::{Protocol, Result, group::Type};
use half::bf16;

const EXPERTS: usize = 12;
const TOP_K: usize = 9;
const MAX_TOKENS: usize = 5;
const CAPACITY: usize = RANKS * MAX_TOKENS * EXPERTS / RANKS;
/// The bytes of a token, which is opaque, and of an expert's row of `bf16`. Neither is whole pieces.
const TOKEN_SIZE: usize = 528;
const ROW_SIZE: usize = 1552;

/// One rank's tokens, and its buffers.
struct Layer {
    choices: Vec<i32>,
    tokens: Vec<u8>,
    weights: Vec<f32>,
    inputs: [Buffer; 3],
    rows: Buffer,
    origins: Buffer,
    counts: Buffer,
    output: Buffer,
}

impl Layer {
    /// Tokens that choose among the first `popular` experts. Many of their words are the sentinel.
    fn new(gpu: &Gpu, random: &mut fastrand::Rng, count: usize, popular: i32) -> Self {
        let mut choices = Vec::new();
        for _ in 0..count {
            let mut all: Vec<_> = (0..EXPERTS as i32)
                .map(|expert| if expert < popular { expert } else { -1 })
                .collect();
            random.shuffle(&mut all);
            choices.extend(&all[..TOP_K]);
        }
        let words: Vec<_> = (0..count * TOKEN_SIZE / 4)
            .map(|_| if random.u8(..3) == 0 { SENTINEL } else { random.u32(..) })
            .collect();
        let weights: Vec<_> = choices.iter().map(|_| random.f32()).collect();
        Self {
            inputs: [bytes(&choices), bytes(&words), bytes(&weights)]
                .map(|bytes| gpu.upload(bytes).unwrap()),
            tokens: bytes(&words).into(),
            choices,
            weights,
            rows: gpu.zeros(CAPACITY * ROW_SIZE).unwrap(),
            origins: gpu.zeros(CAPACITY * 4).unwrap(),
            counts: gpu.zeros(EXPERTS / RANKS * 4).unwrap(),
            output: gpu.upload(&vec![0x7B; count * ROW_SIZE]).unwrap(),
        }
    }

    fn routing(&self) -> Routing {
        Routing { choices: self.inputs[0].address(), tokens: (self.choices.len() / TOP_K) as u32 }
    }

    fn rows(&self, size: usize, capacity: usize) -> Rows {
        let [data, origins, counts] =
            [&self.rows, &self.origins, &self.counts].map(Buffer::address);
        Rows { data, origins, counts, capacity: capacity as u32, size: size as u32 }
    }
}

fn join(protocol: Protocol) -> Ranks {
    let mut experts = Experts::new(EXPERTS, TOP_K, MAX_TOKENS, ROW_SIZE);
    experts.protocol = protocol;
    Ranks::join(&options().experts(experts))
}

fn layers(ranks: &Ranks, seed: u64, tokens: [usize; RANKS], popular: i32) -> [Layer; RANKS] {
    let mut random = fastrand::Rng::with_seed(seed);
    tokens.map(|count| Layer::new(&ranks.gpu, &mut random, count, popular))
}

fn dispatch(ranks: &mut Ranks, layers: &[Layer], capacity: usize) -> Vec<Result<()>> {
    ranks.try_each(|rank, group, stream| {
        let layer = &layers[rank];
        // SAFETY: the buffers have room for the capacity, and `try_each` waits.
        unsafe {
            group.dispatch(
                layer.routing(),
                layer.inputs[1].address(),
                layer.rows(TOKEN_SIZE, capacity),
                stream,
            )
        }
    })
}

fn combine(ranks: &mut Ranks, layers: &[Layer]) -> Vec<Result<()>> {
    ranks.try_each(|rank, group, stream| {
        let layer = &layers[rank];
        let (weights, rows) = (layer.inputs[2].address(), layer.rows(ROW_SIZE, CAPACITY));
        // SAFETY: as above.
        unsafe {
            group.combine(
                layer.routing(),
                weights,
                rows,
                Type::Bf16,
                layer.output.address(),
                stream,
            )
        }
    })
}

fn words(buffer: &Buffer) -> Vec<u32> {
    buffer.download().unwrap().as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// What an expert makes of the token that has `origin`.
fn expert_row(origin: u32, seed: u64) -> Vec<bf16> {
    let mut random = fastrand::Rng::with_seed(seed << 32 | u64::from(origin));
    (0..ROW_SIZE / 2).map(|_| bf16::from_f32(random.f32() - 0.5)).collect()
}

#[test]
fn rows_come_grouped_by_expert_and_return_as_weighted_sums() {
    for protocol in [Protocol::LL, Protocol::Checksum, Protocol::Sentinel, Protocol::Signal] {
        let mut ranks = join(protocol);
        // Even routing, an empty rank, experts on one rank only, no tokens, and no experts.
        let rounds =
            [([5, 5, 5], 12), ([2, 0, 5], 12), ([5, 1, 3], 3), ([0, 0, 0], 12), ([1, 1, 1], 0)];
        for (seed, (tokens, popular)) in (0..).zip(rounds) {
            let layers = layers(&ranks, seed, tokens, popular);
            dispatch(&mut ranks, &layers, CAPACITY).into_iter().for_each(Result::unwrap);
            for (rank, layer) in layers.iter().enumerate() {
                let (mut origins, mut rows, mut counts) = (Vec::new(), Vec::new(), Vec::new());
                for expert in rank * EXPERTS / RANKS..(rank + 1) * EXPERTS / RANKS {
                    let before = origins.len();
                    for (sender, from) in layers.iter().enumerate() {
                        for choice in (0..from.choices.len())
                            .filter(|&choice| from.choices[choice] == expert as i32)
                        {
                            origins.push((sender << 16 | choice) as u32);
                            rows.extend(&from.tokens[choice / TOP_K * TOKEN_SIZE..][..TOKEN_SIZE]);
                        }
                    }
                    counts.push((origins.len() - before) as u32);
                }
                assert_eq!(words(&layer.counts), counts, "{protocol}, round {seed}");
                assert_eq!(
                    words(&layer.origins)[..origins.len()],
                    origins,
                    "{protocol}, round {seed}"
                );
                rows.resize(layer.rows.len(), 0u8);
                assert!(
                    layer.rows.download().unwrap() == rows,
                    "{protocol}, round {seed}: wrong rows"
                );
                // The experts' rows may come back in any order.
                origins.reverse();
                let outputs: Vec<_> =
                    origins.iter().flat_map(|&origin| expert_row(origin, seed)).collect();
                layer.origins.write(0, bytes(&origins)).unwrap();
                layer.rows.write(0, bytes(&outputs)).unwrap();
            }
            combine(&mut ranks, &layers).into_iter().for_each(Result::unwrap);
            for (rank, layer) in layers.iter().enumerate() {
                let mut sums = vec![0f32; layer.output.len() / 2];
                for choice in (0..layer.choices.len()).filter(|&choice| layer.choices[choice] >= 0)
                {
                    let row = expert_row((rank << 16 | choice) as u32, seed);
                    let sum = sums[choice / TOP_K * ROW_SIZE / 2..].iter_mut();
                    sum.zip(row)
                        .for_each(|(sum, value)| *sum += value.to_f32() * layer.weights[choice]);
                }
                let sums: Vec<_> = sums.into_iter().map(bf16::from_f32).collect();
                assert!(
                    layer.output.download().unwrap() == bytes(&sums),
                    "{protocol}, round {seed}: wrong sums"
                );
            }
        }
    }
}

/// Checks that some rank got `cause` from the operation, and that the next tells every rank whom to blame.
fn assert_blames(ranks: &mut Ranks, results: &[Result<()>], cause: Cause, rank: usize) {
    assert!(results.iter().any(Result::is_err));
    // SAFETY: a barrier has no buffers.
    ranks.try_each(|_, group, stream| unsafe { group.barrier(stream) });
    for group in &ranks.groups {
        let failure = group.failure().unwrap();
        assert_eq!((failure.cause, failure.rank), (cause, rank), "{failure}");
    }
}

#[test]
fn too_little_room_bad_choices_and_bad_origins_name_their_rank() {
    let mut ranks = join(Protocol::Sentinel);
    let crowded = layers(&ranks, 1, [5, 5, 5], 4);
    let results = dispatch(&mut ranks, &crowded, 7);
    assert_blames(&mut ranks, &results, Cause::Overflow, 0);
    assert!(crowded[0].rows.download().unwrap().iter().all(|&byte| byte == 0));

    for spoilt in [[EXPERTS as i32, -1], [-2, -1], [65_536, -1], [7, 7]] {
        let mut ranks = join(Protocol::Sentinel);
        let layers = layers(&ranks, 2, [1, 1, 1], 0);
        layers[2].inputs[0].write(0, bytes(&spoilt)).unwrap();
        let results = dispatch(&mut ranks, &layers, CAPACITY);
        assert_blames(&mut ranks, &results, Cause::Routing, 2);
    }

    // Under `signal` nothing but the digests would notice a row that never came.
    for is_repeated in [true, false] {
        let mut ranks = join(Protocol::Signal);
        let layers = layers(&ranks, 3, [2, 2, 2], 12);
        dispatch(&mut ranks, &layers, CAPACITY).into_iter().for_each(Result::unwrap);
        let origin = if is_repeated { words(&layers[1].origins)[1] } else { u32::MAX };
        layers[1].origins.write(0, &origin.to_le_bytes()).unwrap();
        let results = combine(&mut ranks, &layers);
        assert_blames(&mut ranks, &results, Cause::Routing, 1);
    }
}
