//! A GPU group's collectives give the very bits of a plain loop over the ranks.

#![allow(unsafe_code)]

use crate::ranks::{RANKS, Ranks, options};
use dataflag::core::group::kernels::bytes;
use dataflag::cuda::group::{Experts, Member, Options, Routing, Rows};
use dataflag::group::{Algorithm, Op, Reduction, Type};
use dataflag::{Protocol, cuda::Buffer};
use half::{bf16, f16};

/// The value of an element of any type.
#[derive(Clone, Copy)]
enum Value {
    Whole(i128),
    Real(f64),
}

fn decode(element: Type, bytes: &[u8]) -> Value {
    let mut wide = [0; 8];
    wide[..bytes.len()].copy_from_slice(bytes);
    let bits = u64::from_le_bytes(wide);
    let spare = 64 - 8 * bytes.len();
    match element {
        Type::F16 => Value::Real(f16::from_bits(bits as u16).into()),
        Type::Bf16 => Value::Real(bf16::from_bits(bits as u16).into()),
        Type::F32 => Value::Real(f32::from_bits(bits as u32).into()),
        Type::F64 => Value::Real(f64::from_bits(bits)),
        Type::I8 | Type::I32 | Type::I64 => Value::Whole(((bits << spare) as i64 >> spare).into()),
        _ => Value::Whole(bits.into()),
    }
}

fn encode(element: Type, value: Value) -> Vec<u8> {
    match (value, element) {
        (Value::Whole(whole), _) => whole.to_le_bytes()[..element.size()].into(),
        (Value::Real(real), Type::F16) => f16::from_f32(real as f32).to_le_bytes().into(),
        (Value::Real(real), Type::Bf16) => bf16::from_f32(real as f32).to_le_bytes().into(),
        (Value::Real(real), Type::F32) => (real as f32).to_le_bytes().into(),
        (Value::Real(real), _) => real.to_le_bytes().into(),
    }
}

/// Folds the ranks' elements in their order. Floats but `f64` are kept in `f32` meanwhile.
fn reduce(element: Type, reduction: Reduction, inputs: &[Vec<u8>]) -> Vec<u8> {
    let round =
        |real: f64| Value::Real(if element == Type::F64 { real } else { (real as f32).into() });
    let fold = |a, b| match (a, b, reduction) {
        (Value::Whole(a), Value::Whole(b), Reduction::Prod) => {
            Value::Whole(i128::wrapping_mul(a, b))
        }
        (Value::Whole(a), Value::Whole(b), Reduction::Max) => Value::Whole(a.max(b)),
        (Value::Whole(a), Value::Whole(b), Reduction::Min) => Value::Whole(a.min(b)),
        (Value::Whole(a), Value::Whole(b), _) => Value::Whole(a + b),
        (Value::Real(a), Value::Real(b), _) if a.is_nan() || b.is_nan() => Value::Real(f64::NAN),
        (Value::Real(a), Value::Real(b), Reduction::Prod) => round(a * b),
        (Value::Real(a), Value::Real(b), Reduction::Max) => {
            Value::Real(std::cmp::max_by(a, b, f64::total_cmp))
        }
        (Value::Real(a), Value::Real(b), Reduction::Min) => {
            Value::Real(std::cmp::min_by(a, b, f64::total_cmp))
        }
        (Value::Real(a), Value::Real(b), _) => round(a + b),
        _ => unreachable!("all elements have one type"),
    };
    let at = |offset: usize| {
        let values = inputs.iter().map(|input| decode(element, &input[offset..][..element.size()]));
        let result = match (values.reduce(fold).unwrap(), reduction) {
            (Value::Whole(sum), Reduction::Avg) => Value::Whole(sum / RANKS as i128),
            (Value::Real(sum), Reduction::Avg) => round(sum / RANKS as f64),
            (result, _) => result,
        };
        encode(element, result)
    };
    (0..inputs[0].len()).step_by(element.size()).flat_map(at).collect()
}

/// Random bytes, and so every kind of NaN and extreme. Half of the floats are near 1, or are zeros.
fn noise(random: &mut fastrand::Rng, element: Type, count: usize) -> Vec<u8> {
    let mut one = |_| {
        let bytes = random.u64(..).to_le_bytes()[..element.size()].to_vec();
        match decode(element, &bytes) {
            Value::Real(_) if random.bool() => {
                encode(element, Value::Real((random.f64() - 0.5) * f64::from(random.u8(..4))))
            }
            _ => bytes,
        }
    };
    (0..count).flat_map(&mut one).collect()
}

/// `bytes` with every NaN made the same.
fn canonical(element: Type, bytes: &[u8]) -> Vec<u8> {
    let one = |bytes: &[u8]| match decode(element, bytes) {
        Value::Real(real) if real.is_nan() => vec![0xFF; bytes.len()],
        _ => bytes.to_vec(),
    };
    bytes.chunks(element.size()).flat_map(one).collect()
}

/// Runs one collective. Rank 1's buffers start `skew` bytes into theirs, and rank 2 works in place.
fn check(
    ranks: &mut Ranks,
    op: Op,
    element: Type,
    reduction: Reduction,
    count: usize,
    skew: usize,
) {
    let mut random = fastrand::Rng::with_seed(count as u64);
    let (len, root) = (count * element.size(), count % RANKS);
    let in_parts = if matches!(op, Op::ReduceScatter | Op::AllToAll) { RANKS } else { 1 };
    let inputs: Vec<_> =
        (0..RANKS).map(|_| noise(&mut random, element, in_parts * count)).collect();
    // A rank's memory is a guard, its input, a guard, its output and a guard.
    let room = (RANKS * len + 32).next_multiple_of(16);
    let places = |rank: usize| match (rank, op) {
        (1, _) => (16 + skew, 16 + room + skew),
        (2, Op::AllGather) => (16 + rank * len, 16),
        (2, Op::ReduceScatter) => (16, 16 + rank * len),
        (2, _) => (16, 16),
        _ => (16, 16 + room),
    };
    let image = |rank: usize| {
        let mut image = vec![0x7B; 16 + 2 * room];
        image[places(rank).0..][..inputs[rank].len()].copy_from_slice(&inputs[rank]);
        image
    };
    let memories: Vec<_> = (0..RANKS).map(|rank| ranks.gpu.upload(&image(rank)).unwrap()).collect();
    // SAFETY: the buffers have room for every operation, and `each` waits for it.
    ranks.each(|rank, group, stream| unsafe {
        let input = memories[rank].address() + places(rank).0 as u64;
        let output = memories[rank].address() + places(rank).1 as u64;
        match op {
            Op::AllReduce => group.all_reduce(input, output, count, element, reduction, stream),
            Op::AllGather => group.all_gather(input, output, count, element, stream),
            Op::ReduceScatter => {
                group.reduce_scatter(input, output, count, element, reduction, stream)
            }
            Op::AllToAll => group.alltoall(input, output, count, element, stream),
            _ => group.broadcast(
                if rank == root { input } else { 0 },
                output,
                count,
                element,
                root,
                stream,
            ),
        }
    });
    let title = format!("{op} ({reduction}) of {count} {element}, skew {skew}");
    let reduced = if op.reduces() { reduce(element, reduction, &inputs) } else { Vec::new() };
    let mut outputs = Vec::new();
    for (rank, memory) in memories.iter().enumerate() {
        let expected = match op {
            Op::AllReduce => reduced.clone(),
            Op::AllGather => inputs.concat(),
            Op::ReduceScatter => reduced[rank * len..][..len].into(),
            Op::AllToAll => {
                inputs.iter().flat_map(|input| input[rank * len..][..len].to_vec()).collect()
            }
            _ => inputs[root].clone(),
        };
        let (seen, mut wanted) = (memory.download().unwrap(), image(rank));
        let output = &seen[places(rank).1..][..expected.len()];
        let is_right = if op.reduces() {
            canonical(element, output) == canonical(element, &expected)
        } else {
            output == expected
        };
        assert!(is_right, "{title}: rank {rank} has a wrong result");
        wanted[places(rank).1..][..output.len()].copy_from_slice(output);
        assert!(seen == wanted, "{title}: rank {rank} wrote outside its output");
        outputs.push(output.to_vec());
    }
    assert!(
        op != Op::AllReduce || outputs.iter().all(|output| *output == outputs[0]),
        "{title}: the ranks differ"
    );
}

#[test]
fn every_path_takes_any_count_and_alignment() {
    for (protocol, algorithm, long) in [
        (Protocol::LL, Algorithm::Direct, 8200),
        (Protocol::LL, Algorithm::TwoShot, 24_600),
        (Protocol::Signal, Algorithm::Direct, 4200),
        (Protocol::Signal, Algorithm::TwoShot, 8200),
    ] {
        let mut ranks = Ranks::join(&options().protocol(protocol).algorithm(algorithm));
        let all = [Op::AllReduce, Op::Broadcast, Op::AllGather, Op::ReduceScatter, Op::AllToAll];
        for &op in if algorithm == Algorithm::Direct { &all[..] } else { &all[..2] } {
            for (count, skew) in [(0, 0), (1, 0), (8, 0), (8, 3), (77, 2), (long, 0), (long + 1, 0)]
            {
                check(&mut ranks, op, Type::Bf16, Reduction::Sum, count, skew);
            }
        }
    }
}

#[test]
fn every_type_takes_every_reduction() {
    let mut ranks = Ranks::join(&options());
    for &element in Type::ALL {
        for &reduction in Reduction::ALL {
            check(&mut ranks, Op::AllReduce, element, reduction, 400, 1);
        }
    }
}

fn floats(buffer: &Buffer) -> Vec<f32> {
    buffer.download().unwrap().as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect()
}

#[test]
fn a_graph_replays_between_eager_calls_on_other_streams() {
    let mut ranks = Ranks::join(&options());
    let data: Vec<_> = (0..RANKS).map(|_| ranks.gpu.upload(bytes(&[1f32; 2])).unwrap()).collect();
    let mut others: Vec<_> = (0..RANKS).map(|_| ranks.gpu.stream().unwrap()).collect();
    let triple = |group: &mut dataflag::cuda::group::Group, stream| {
        let at = data[group.rank()].address();
        // SAFETY: the buffer has two floats, and every round below waits.
        unsafe { group.all_reduce(at, at, 2, Type::F32, Reduction::Sum, stream) }
    };
    let capture = |(group, stream): (&mut _, &dataflag::cuda::Stream)| {
        stream.capture(|raw| triple(group, raw)).unwrap()
    };
    let graphs: Vec<_> = ranks.groups.iter_mut().zip(&ranks.streams).map(capture).collect();
    for _ in 0..4 {
        // SAFETY: as above.
        graphs
            .iter()
            .zip(&ranks.streams)
            .for_each(|(graph, stream)| unsafe { graph.launch(stream).unwrap() });
        ranks.each(|_, _, _| Ok(()));
        ranks.each(|rank, group, stream| {
            triple(group, others[rank].raw()).and_then(|()| triple(group, stream))
        });
    }
    others.iter_mut().for_each(|stream| stream.wait().unwrap());
    data.iter().for_each(|data| assert_eq!(floats(data), [531_441.0; 2]));
}

#[test]
fn a_users_kernel_takes_part() {
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Layer(Member, [u64; 4], Routing, Rows);

    let mut experts = Experts::new(RANKS, 2, 1, 1024);
    experts.protocol = Protocol::Sentinel;
    let mut ranks = Ranks::join(&Options::new().blocks(2).epoch_bits(3).experts(experts));
    let gpu = ranks.gpu.clone();
    let kernel = gpu.compile(include_str!("own.cu"), "layer<3>").unwrap();
    let memory = |rank: usize| {
        let token: Vec<_> = (0..256).map(|index| (index + rank) as f32).collect();
        let inputs = [bytes(&token), bytes(&[2f32, 3.0]), bytes(&[2i32, 0])]
            .map(|bytes| gpu.upload(bytes).unwrap());
        (inputs, [64 << 10, 1024, RANKS * 1024, 4 * RANKS, 4].map(|len| gpu.zeros(len).unwrap()))
    };
    let memories: Vec<_> = (0..RANKS).map(memory).collect();
    ranks.each(|rank, group, stream| {
        let [token, weights, choices] = memories[rank].0.each_ref().map(Buffer::address);
        let [results, sum, data, origins, counts] =
            memories[rank].1.each_ref().map(Buffer::address);
        let rows = Rows { data, origins, counts, capacity: RANKS as u32, size: 1024 };
        let layer = Layer(
            group.member(),
            [results, token, weights, sum],
            Routing { choices, tokens: 1 },
            rows,
        );
        // SAFETY: the kernel takes a layer, whose buffers outlive it. The library's call follows it.
        unsafe { kernel.launch_on(stream, 2, 96, &layer).and_then(|()| group.barrier(stream)) }
    });
    for (rank, (_, [results, sum, ..])) in memories.iter().enumerate() {
        let results = floats(results);
        assert_eq!(results[..4], [0.0, 21_003.0, 12.0, 22.0]);
        assert_eq!(results[8..12], [0.0, 21_006.0, 12.0, 22.0]);
        assert!(floats(sum).into_iter().eq((0..256).map(|index| 5.0 * (index + rank) as f32)));
    }
}
