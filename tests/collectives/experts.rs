//! Expert dispatch and combine, against a plain loop.

use crate::fabric::{FENCED, PATIENCE, join, tight};
use crate::reference::random;
use dataflag::core::group::{Combine, Error, Group, format};
use dataflag::core::{Fault, wait::Polls};
use dataflag::group::{Cause, Dispatch, Layout, Origin, Routing, bf16, local, part};
use dataflag::window::{Guarantees, Memory, Order, Window};
use dataflag::{Config, ErrorKind, Protocol, sim::Port};
use std::cell::Cell;
use std::collections::HashSet;
use std::task::{Context, Waker};

/// A token is an odd number of opaque bytes, and an expert's output is of another type and width.
const BYTES: usize = 233;
const WIDTH: usize = 151;
const TOP_K: usize = 3;

fn token(rank: usize, token: usize) -> impl Iterator<Item = u8> {
    (0..BYTES).map(move |index| random(rank * 1000 + token, index) as u8)
}

/// What `expert` makes of `token`. `repeat` counts the token's earlier choices of the same expert,
/// so that even those rows differ and cannot be swapped unnoticed.
fn expert(expert: usize, repeat: usize, token: &[u8]) -> Vec<bf16> {
    let output = |&x: &u8| f32::from(x) * 0.37 - expert as f32 + 50.0 * repeat as f32;
    token[BYTES - WIDTH..BYTES].iter().map(output).map(bf16::from_f32).collect()
}

/// An origin as a program makes it from the public fields.
fn rebuilt(rank: usize, token: usize, expert: usize) -> Origin {
    let mut origin = Origin::default();
    origin.rank = rank;
    origin.token = token;
    origin.expert = expert;
    origin
}

/// The origin of each row, with what its expert made of it.
type Pairs = Vec<(Origin, Vec<bf16>)>;

fn rebuild(pairs: &mut Pairs) {
    for (origin, _) in pairs {
        *origin = rebuilt(origin.rank, origin.token, origin.expert);
    }
}

fn shuffle(pairs: &mut Pairs) {
    for last in 1..pairs.len() {
        let other = random(pairs.len(), last) % (last + 1);
        pairs.swap(last, other);
    }
}

/// One layer of a model: how many experts there are, and every rank's choices.
struct Layer {
    experts: usize,
    choices: Vec<Vec<i32>>,
}

impl Layer {
    fn new(ranks: usize, experts: usize, choose: impl Fn(usize) -> Vec<i32>) -> Self {
        Self { experts, choices: (0..ranks).map(choose).collect() }
    }

    /// Random choices of 13 experts, which no number of ranks here divides. Some are none, and
    /// some repeat within a token.
    fn mixed(ranks: usize, seed: usize, tokens: impl Fn(usize) -> usize) -> Self {
        let choice = |rank, place| (random(seed * 16 + rank, place) % 14) as i32 - 1;
        let choose = |rank| (0..TOP_K * tokens(rank)).map(|place| choice(rank, place)).collect();
        Self::new(ranks, 13, choose)
    }

    fn routing(&self, rank: usize) -> Routing<'_> {
        Routing::new(self.experts, TOP_K, &self.choices[rank]).unwrap()
    }

    /// The origins of the rows that `rank` must get, by rank and then by choice.
    fn due(&self, rank: usize) -> Vec<Origin> {
        let own = part(self.experts, self.choices.len(), rank);
        let mut due = Vec::new();
        for (from, choices) in self.choices.iter().enumerate() {
            for (place, &choice) in choices.iter().enumerate() {
                if choice >= 0 && own.contains(&(choice as usize)) {
                    due.push(rebuilt(from, place / TOP_K, choice as usize));
                }
            }
        }
        due
    }

    /// Dispatches, checks what came, and runs the experts. It returns the origins from the buffer
    /// with their outputs, and the origins that the callback got, by row.
    async fn dispatch(&self, group: &mut Group<Port>, grouped: bool) -> (Pairs, Vec<Origin>) {
        let rank = group.rank();
        let routing = self.routing(rank);
        let tokens: Vec<_> = (0..routing.tokens()).flat_map(|index| token(rank, index)).collect();
        let own = part(self.experts, group.ranks(), rank);
        let mut due = self.due(rank);

        // Odd ranks have rows to spare.
        let mut origins = vec![Origin::default(); due.len() + rank % 2 * 3];
        let mut rows = vec![0; origins.len() * BYTES];
        let mut counts = vec![usize::MAX; own.len()];
        let mut handed = vec![None; due.len()];
        let arrived = |row: usize, origin: Origin, data: &mut [u8]| {
            assert!(data.iter().copied().eq(token(origin.rank, origin.token)), "{origin:?}");
            assert_eq!(handed[row].replace(origin), None, "row {row} came twice");
        };
        let dispatch = Dispatch::new(routing, BYTES, &tokens, &mut rows, &mut origins);
        let dispatch = if grouped { dispatch.by_expert(&mut counts) } else { dispatch };
        let count = group.start_dispatch(dispatch, arrived, &mut { PATIENCE }).await.unwrap();
        origins.truncate(count);
        let handed: Vec<_> = handed.into_iter().map(Option::unwrap).collect();
        assert_eq!(handed, origins);

        if grouped {
            due.sort_by_key(|origin| origin.expert);
            let rows_of = |expert| due.iter().filter(|origin| origin.expert == expert).count();
            assert_eq!(counts, own.map(rows_of).collect::<Vec<_>>());
        } else {
            due.sort_by_key(|due| origins.iter().position(|origin| origin.rank == due.rank));
        }
        assert_eq!(origins, due);

        let mut pairs = Pairs::new();
        for (origin, row) in origins.into_iter().zip(rows.chunks(BYTES)) {
            assert!(row.iter().copied().eq(token(origin.rank, origin.token)), "{origin:?}");
            let recent = pairs.iter().rev().take(TOP_K);
            let repeat = recent.filter(|(earlier, _)| *earlier == origin).count();
            pairs.push((origin, expert(origin.expert, repeat, row)));
        }
        (pairs, handed)
    }

    /// Combines `pairs`, and checks the result unless the call fails.
    async fn combine(
        &self,
        group: &mut Group<Port>,
        pairs: &Pairs,
        with_scratch: bool,
    ) -> Result<(), Error<<Port as Window>::Error>> {
        let rank = group.rank();
        let routing = self.routing(rank);
        let choices = &self.choices[rank];
        let origins: Vec<_> = pairs.iter().map(|(origin, _)| *origin).collect();
        let rows: Vec<_> = pairs.iter().flat_map(|(_, row)| row).copied().collect();
        let weight = |place| random(rank, place) as f32 / 3e8;
        let weights: Vec<_> = (0..choices.len()).map(weight).collect();
        let mut out = vec![bf16::NAN; routing.tokens() * WIDTH];
        let mut sums = [f32::NAN; WIDTH];
        let mut scratch = vec![usize::MAX; origins.len()];
        let combine = Combine::new(routing, &weights, &origins, &rows, &mut out, &mut sums);
        let combine = if with_scratch { combine.with_scratch(&mut scratch) } else { combine };
        group.start_combine(combine, &mut { PATIENCE }).await?;

        for (index, (out, choices)) in out.chunks(WIDTH).zip(choices.chunks(TOP_K)).enumerate() {
            let token: Vec<_> = token(rank, index).collect();
            let mut sums = [0.0; WIDTH];
            for (k, &choice) in choices.iter().enumerate().filter(|&(_, &choice)| choice >= 0) {
                let repeat = choices[..k].iter().filter(|&&earlier| earlier == choice).count();
                for (sum, x) in sums.iter_mut().zip(expert(choice as usize, repeat, &token)) {
                    *sum += weights[index * TOP_K + k] * x.to_f32();
                }
            }
            assert_eq!(out, sums.map(bf16::from_f32), "token {index} of rank {rank}");
        }
        Ok(())
    }

    /// Checks that a combine of `pairs` is refused with nothing sent.
    async fn refuses(&self, group: &mut Group<Port>, pairs: &Pairs, what: &str) {
        let sent = group.payload_sent();
        for with_scratch in [false, true] {
            let result = self.combine(group, pairs, with_scratch).await;
            assert!(matches!(result, Err(Error::Argument(_))), "{what}: {result:?}");
        }
        assert_eq!(group.payload_sent(), sent);
    }
}

fn groups(ranks: usize) -> Vec<Group<Port>> {
    join(&tight(ranks, Protocol::Auto), FENCED, ranks as u64)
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
        let layers = [
            // Rank 1 has no tokens.
            Layer::mixed(ranks, 0, |rank| [20, 0, 7][rank % 3]),
            // One expert gets everything, in manifests that are longer than both slots.
            Layer::new(ranks, 13, |_| vec![12; TOP_K * 9]),
            // Most ranks have no expert.
            Layer::new(ranks, 2, |_| vec![1, -1, 0, -1, -1, -1]),
            Layer::new(ranks, 4, |_| Vec::new()),
        ];
        let mut groups = join(&tight(ranks, protocol), guarantees, ranks as u64);
        local::run(groups.iter_mut().map(async |group| {
            let is_odd = group.rank() % 2 == 1;
            for layer in &layers {
                for grouped in [false, true, is_odd, !is_odd] {
                    let (pairs, _) = layer.dispatch(group, grouped).await;
                    layer.combine(group, &pairs, false).await.unwrap();
                }
            }
        }));
    }
}

#[test]
fn a_layer_of_ten_times_the_usual_tokens_matches_too() {
    let layer = Layer::mixed(3, 1, |_| 1280);
    let mut groups = join(&tight(3, Protocol::Auto).with_slots(2, 3000), FENCED, 1);
    local::run(groups.iter_mut().map(async |group| {
        let (mut pairs, _) = layer.dispatch(group, group.rank() != 0).await;
        layer.combine(group, &pairs, false).await.unwrap();
        shuffle(&mut pairs);
        layer.combine(group, &pairs, true).await.unwrap();
    }));
}

#[test]
fn combine_takes_rows_in_any_order() {
    let orders: [fn(&mut Pairs); 4] = [
        |pairs| pairs.sort_by_key(|(origin, _)| (origin.rank, origin.expert)),
        |pairs| pairs.sort_by_key(|(origin, _)| (origin.token, origin.expert)),
        |pairs| pairs.reverse(),
        shuffle,
    ];
    for ranks in [1, 2, 3, 5, 8] {
        let layer = Layer::mixed(ranks, 2, |rank| [9, 5, 0][rank % 3]);
        local::run(groups(ranks).iter_mut().map(async |group| {
            for grouped in [false, true] {
                let (mut pairs, handed) = layer.dispatch(group, grouped).await;
                let rows = pairs.iter().map(|(_, row)| row.clone());
                let mut from_callback: Pairs = handed.into_iter().zip(rows).collect();
                for reorder in orders {
                    reorder(&mut pairs);
                    layer.combine(group, &pairs, false).await.unwrap();
                    layer.combine(group, &pairs, true).await.unwrap();
                }
                shuffle(&mut from_callback);
                layer.combine(group, &from_callback, false).await.unwrap();
            }
        }));
    }
}

#[test]
fn combine_refuses_origins_that_are_not_the_dispatchs() {
    type Spoil = fn(&mut Pairs, usize);
    /// Each gets the pairs, and the position of a peer's.
    const SPOILS: [(&str, Spoil); 9] = [
        ("one missing", |pairs, at| drop(pairs.remove(at))),
        ("a rank's missing", |pairs, at| {
            let peer = pairs[at].0.rank;
            pairs.retain(|(origin, _)| origin.rank != peer);
        }),
        ("all missing", |pairs, _| pairs.clear()),
        ("one too many", |pairs, at| pairs.insert(at, pairs[at].clone())),
        ("one in place of the next", |pairs, at| pairs[at + 1] = pairs[at].clone()),
        ("another token", |pairs, at| pairs[at].0.token += 1),
        ("another expert", |pairs, at| pairs[at].0.expert ^= 1),
        ("no such rank", |pairs, at| pairs[at].0.rank = usize::MAX),
        ("made up", |pairs, at| pairs[at].0 = rebuilt(pairs[at].0.rank, 0, 99)),
    ];
    // Each token has two different experts on every rank but the last.
    let layer = Layer::new(3, 6, |_| [1, 0, 4, 3, 2, 5].repeat(3));
    let other_layer = Layer::new(3, 6, |_| [0, 1, 5, 2, 3, 4].repeat(3));
    local::run(groups(3).iter_mut().map(async |group| {
        let (pairs, _) = layer.dispatch(group, false).await;
        let at = pairs.iter().position(|(origin, _)| origin.rank != group.rank()).unwrap();
        for (what, spoil) in SPOILS {
            let mut spoilt = pairs.clone();
            spoil(&mut spoilt, at);
            layer.refuses(group, &spoilt, what).await;
            rebuild(&mut spoilt);
            layer.refuses(group, &spoilt, what).await;
        }
        let mut swapped = pairs.clone();
        swapped.swap(at, at + 1);
        rebuild(&mut swapped);
        layer.refuses(group, &swapped, "rebuilt in another order").await;
        other_layer.refuses(group, &pairs, "another routing").await;
        layer.combine(group, &pairs, false).await.unwrap();
    }));
}

#[test]
fn origins_may_be_compared_and_rebuilt_from_their_fields() {
    let layer = Layer::mixed(3, 3, |_| 8);
    let other_layer = Layer::mixed(3, 4, |_| 30);
    local::run(groups(3).iter_mut().map(async |group| {
        let (stale, _) = other_layer.dispatch(group, true).await;
        let (pairs, _) = layer.dispatch(group, false).await;
        let mut copies = pairs.clone();
        rebuild(&mut copies);
        assert_eq!(format!("{copies:?}"), format!("{pairs:?}"));
        let set: HashSet<_> = pairs.iter().map(|(origin, _)| *origin).collect();
        assert!(copies.iter().all(|(origin, _)| set.contains(origin)));
        layer.combine(group, &copies, false).await.unwrap();
        layer.combine(group, &copies, true).await.unwrap();

        // The fields are written over origins that another dispatch left in the buffer.
        for (at, (origin, _)) in copies.iter_mut().enumerate() {
            let fields = std::mem::replace(origin, stale[at].0);
            origin.rank = fields.rank;
            origin.token = fields.token;
            origin.expert = fields.expert;
        }
        layer.combine(group, &copies, false).await.unwrap();
    }));
}

#[test]
fn origins_outlive_later_dispatches_and_their_group() {
    // Rank 1 gets no rows in the first layer.
    let mut layers = vec![Layer::new(2, 2, |_| vec![0; TOP_K])];
    layers.extend((0..40).map(|seed| Layer::mixed(2, seed, |_| 3)));
    let kept = local::run(groups(2).iter_mut().map(async |group| {
        // A forward pass, and a backward pass with the origins that it kept.
        let mut kept = Vec::new();
        for layer in &layers {
            let (pairs, _) = layer.dispatch(group, false).await;
            layer.combine(group, &pairs, false).await.unwrap();
            kept.push(pairs);
        }
        for (layer, pairs) in layers.iter().zip(&kept).rev() {
            layer.combine(group, pairs, false).await.unwrap();
        }

        // More dispatches are open than the group remembers.
        let mut open = Vec::new();
        for layer in &layers {
            open.push(layer.dispatch(group, false).await.0);
        }
        for (layer, pairs) in layers.iter().zip(&mut open) {
            rebuild(pairs);
            layer.combine(group, pairs, false).await.unwrap();
        }
        kept.pop().unwrap()
    }));

    let layer = layers.last().unwrap();
    local::run(groups(2).iter_mut().zip(kept).map(async |(group, mut pairs)| {
        layer.combine(group, &pairs, false).await.unwrap();
        layer.refuses(group, &pairs[1..].to_vec(), "one missing").await;
        rebuild(&mut pairs);
        layer.combine(group, &pairs, false).await.unwrap();
        pairs.reverse();
        layer.refuses(group, &pairs, "rebuilt in reverse").await;
    }));
}

#[test]
fn the_hosts_combine_takes_sorted_rows_and_only_the_buffers_width() {
    let dir = tempfile::tempdir().unwrap();
    let mut group = dataflag::group::Group::join(dir.path().join("group"), 0, 1).unwrap();
    let routing = Routing::new(4, 2, &[3, 1]).unwrap();
    let mut origins = [Origin::default(); 2];
    let mut rows = [0.0f32; 2 * 2];
    let dispatch = Dispatch::new(routing, 2, &[1.0, 2.0], &mut rows, &mut origins);
    let scale = |_, origin: Origin, row: &mut [f32]| row[0] *= origin.expert as f32;
    group.dispatch(dispatch, scale).unwrap();
    origins.reverse();
    rows.rotate_left(2);
    let mut out = [0.0; 2];
    group.combine(routing, &[10.0, 1.0], 2, &origins, &rows, &mut out).unwrap();
    assert_eq!(out, [31.0, 22.0]);

    // With one row and one token, each buffer's length is the only right width.
    let routing = Routing::new(4, 1, &[3]).unwrap();
    let dispatch = Dispatch::new(routing, 2, &[1.0, 2.0], &mut rows[..2], &mut origins[..1]);
    group.dispatch(dispatch, |_, _, _| ()).unwrap();
    for width in [0, 1, 3, 1000, usize::MAX] {
        let result = group.combine(routing, &[1.0], width, &origins[..1], &rows[..2], &mut out);
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Usage, "width {width}");
    }
    group.combine(routing, &[1.0], 2, &origins[..1], &rows[..2], &mut out).unwrap();
    assert_eq!(out, [1.0, 2.0]);
}

#[test]
fn a_combine_that_one_rank_refuses_never_meets_the_next() {
    let dir = tempfile::tempdir().unwrap();
    let run = |rank: usize| {
        let mut group = dataflag::group::Group::join(dir.path().join("group"), rank, 2).unwrap();
        let choices = [1 - rank as i32];
        let routing = Routing::new(2, 1, &choices).unwrap();
        let mut origins = [Origin::default()];
        let mut rows = [0.0f32];
        let dispatch = Dispatch::new(routing, 1, &[1.0], &mut rows, &mut origins);
        group.dispatch(dispatch, |_, _, _| ()).unwrap();
        if rank == 0 {
            group.combine(routing, &[1.0], 1000, &origins, &rows, &mut [0.0]).unwrap_err();
        }
        group.combine(routing, &[1.0], 1, &origins, &rows, &mut [0.0]).unwrap_err();
        let cause = group.failure().map(|failure| failure.cause);
        assert!(matches!(cause, Some(Cause::Disagrees(_))), "{cause:?}");
    };
    std::thread::scope(|scope| {
        scope.spawn(|| run(1));
        run(0);
    });
}

#[test]
fn a_token_is_handed_over_before_a_slow_rank_has_begun() {
    let seen = Cell::new(false);
    local::run(groups(3).iter_mut().map(async |group| {
        let mut turns = 0;
        while group.rank() == 2 && !seen.get() {
            turns += 1;
            assert!(turns < 10_000, "rank 0 waits for rank 2 before it hands over rank 1's token");
            local::give_way().await;
        }
        let routing = Routing::new(3, 1, &[0]).unwrap();
        let mut rows = [0u8; 3];
        let mut origins = [Origin::default(); 3];
        let dispatch = Dispatch::new(routing, 1, &[7], &mut rows, &mut origins);
        let arrived = |_, origin: Origin, _: &mut [u8]| seen.set(seen.get() || origin.rank == 1);
        group.start_dispatch(dispatch, arrived, &mut { PATIENCE }).await.unwrap();
    }));
}

#[test]
fn grouped_rows_lie_the_same_whichever_rank_is_late() {
    // Short manifests, so that the early ranks fill their slots with rows for a grouping rank.
    let layer = Layer::mixed(5, 5, |_| 8);
    for late in 0..5 {
        local::run(groups(5).iter_mut().map(async |group| {
            for _ in 0..if group.rank() == late { 500 } else { 0 } {
                local::give_way().await;
            }
            let (pairs, _) = layer.dispatch(group, group.rank() < 2).await;
            layer.combine(group, &pairs, false).await.unwrap();
        }));
    }
}

#[test]
fn too_few_rows_fail_the_group() {
    // Rank 1 gets 9 rows from itself and 9 from rank 0.
    for (room, grouped) in [(8, false), (8, true), (17, false), (17, true)] {
        let errors = local::run(groups(2).iter_mut().map(async |group| {
            let routing = Routing::new(2, 1, &[1; 9]).unwrap();
            let mut rows = vec![0u8; room];
            let mut origins = vec![Origin::default(); room];
            let mut counts = [0];
            let dispatch = Dispatch::new(routing, 1, &[7; 9], &mut rows, &mut origins);
            let dispatch = if grouped { dispatch.by_expert(&mut counts) } else { dispatch };
            group.start_dispatch(dispatch, |_, _, _| (), &mut { PATIENCE }).await
        }));
        for error in errors {
            let Err(Error::Failed(failure)) = error else { panic!("{error:?}") };
            assert_eq!((failure.rank, failure.cause), (1, Cause::Overflow));
        }
    }
}

#[test]
fn unknown_experts_and_counts_of_another_length_are_refused() {
    let refusal = Routing::new(4, 2, &[3, 4]).unwrap_err();
    assert_eq!(refusal.to_string(), "an expert must be from -1 to 3, not 4");

    let mut counts = [0; 4];
    let dispatch = Dispatch::<u8>::new(Routing::new(4, 1, &[]).unwrap(), 1, &[], &mut [], &mut []);
    let result =
        groups(2)[0].dispatch(dispatch.by_expert(&mut counts), |_, _, _| (), &mut Polls(0));
    assert_eq!(result.unwrap_err().to_string(), "the number of counts must be 2, not 4");
}

/// Rank 0 dispatches three rows to rank 1, but word `word` of its manifest becomes `value` in the
/// slot. Returns how rank 1's dispatch ends.
fn dispatch_with_altered_manifest(word: usize, value: u32, grouped: bool) -> Result<usize, Error> {
    const MANIFEST: [u32; 8] = [3, 0, 0, 7, 1, 5, 2, 6];
    // The opening and the manifest fill one line, which has no checksum.
    const LAYOUT: Layout = Layout::new(2, Protocol::LINE).with_slots(2, 56).with_lla2a_size(12);
    let memory = Memory::<{ LAYOUT.window_size() }>::new();
    let window = memory.window();
    format(&window, &LAYOUT).unwrap();
    let mut groups = local::join(vec![window; 2], Config::new()).unwrap();
    let [sender, receiver] = &mut groups[..] else { unreachable!() };
    let mut context = Context::from_waker(Waker::noop());

    let routing = Routing::new(8, 1, &[7, 5, 6]).unwrap();
    let dispatch = Dispatch::new(routing, 1, &[1u8, 2, 3], &mut [], &mut []);
    let mut watch = Polls(100);
    let mut sending = Box::pin(sender.start_dispatch(dispatch, |_, _, _| (), &mut watch));
    assert!(sending.as_mut().poll(&mut context).is_pending());
    let holds_manifest = |&at: &usize| (0..8).all(|i| window.load(at + 4 * i) == Ok(MANIFEST[i]));
    let at = (0..LAYOUT.window_size() - 32).step_by(4).find(holds_manifest).unwrap();
    window.store(at + 4 * word, value).unwrap();

    let mut rows = [0u8; 5];
    let mut origins = [Origin::default(); 5];
    let mut counts = [0; 4];
    let routing = Routing::new(8, 1, &[]).unwrap();
    let dispatch = Dispatch::new(routing, 1, &[], &mut rows, &mut origins);
    let dispatch = if grouped { dispatch.by_expert(&mut counts) } else { dispatch };
    let mut watch = Polls(100);
    let receiving = Box::pin(receiver.start_dispatch(dispatch, |_, _, _| (), &mut watch));
    let both: [std::pin::Pin<Box<dyn Future<Output = _>>>; 2] = [sending, receiving];
    local::run(both).remove(1)
}

#[test]
fn a_hostile_manifest_fails_the_group_and_never_panics() {
    const CORRUPT: Result<usize, (usize, Cause)> = Err((0, Cause::Broken(Fault::Corrupt)));
    // The message's length follows the manifest in the line.
    const LENGTH: usize = 8;
    for grouped in [false, true] {
        for word in 0..=LENGTH {
            for value in (0..56).chain([1 << 31, u32::MAX]) {
                let expected = match (word, value) {
                    (0, 3) => Ok(3),
                    (0, 6..) => Err((1, Cause::Overflow)),
                    (3 | 5 | 7, 4..8) => Ok(3),
                    (0 | 3 | 5 | 7 | LENGTH, _) => CORRUPT,
                    // Nothing is indexed by a token's number.
                    _ => Ok(3),
                };
                let result = dispatch_with_altered_manifest(word, value, grouped);
                let result = result.map_err(|error| match error {
                    Error::Failed(failure) => (failure.rank, failure.cause),
                    other => panic!("{other:?}"),
                });
                assert_eq!(result, expected, "word {word} is {value}");
            }
        }
    }
}
