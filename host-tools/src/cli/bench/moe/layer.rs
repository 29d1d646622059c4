//! One rank's share of a made-up expert layer, and the check of what came of it.

use crate::bench::data::{Pattern, Sample, random};
use dataflag::group::{Dispatch, Float, Group, Origin, Routing, Type, part};
use dataflag::{Error, ErrorKind, Result, core::group::Combine, window::HostWindow};
use std::collections::HashMap;

/// The shape of an expert layer, as the flags of `moe` give it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Model {
    pub tokens: usize,
    pub experts: usize,
    pub hidden: usize,
    pub top_k: usize,
    pub skew: f64,
    pub element: Type,
}

impl Model {
    /// The most bytes of rows, and the most pairs of a token and an expert, of all ranks together.
    const MAX_SIZE: usize = if usize::BITS > 32 { (4u64 << 30) as usize } else { 1 << 30 };
    const MAX_PAIRS: usize = 1 << 28;

    pub(super) fn row_size(&self) -> usize {
        self.hidden.saturating_mul(self.element.size())
    }

    /// Refuses a layer that makes no sense, or is too large for `ranks` on one machine.
    pub(super) fn check(&self, ranks: usize) -> Result<()> {
        let Self { tokens, experts, top_k, skew, element, .. } = *self;
        let tokens = tokens.max(1).saturating_mul(ranks);
        let message = if !matches!(element, Type::Bf16 | Type::F16 | Type::F32 | Type::F64) {
            format!("moe takes bfloat16, half, float or double, not {element}")
        } else if top_k > experts {
            format!("top-k must be at most the {experts} experts, not {top_k}")
        } else if !(0.0..=100.0).contains(&skew) {
            format!("the skew must be from 0 to 100, not {skew}")
        } else if tokens.saturating_mul(top_k).saturating_mul(self.row_size().max(64))
            > Self::MAX_SIZE
        {
            "the layer is too large: all ranks' rows must fit in 4 GiB".into()
        } else if tokens.saturating_mul(experts) > Self::MAX_PAIRS || experts > 1 << 20 {
            format!("the layer is too large: {experts} experts are too many for {tokens} tokens")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Usage, message))
    }
}

/// The experts that every rank's tokens go to. Each rank works out the same.
#[derive(Debug)]
pub(super) struct Choices {
    pub model: Model,
    pub of_rank: Vec<Vec<i32>>,
    /// The rank of each expert.
    pub owners: Vec<usize>,
    /// How many rows go from each rank to each.
    pub rows: Vec<Vec<usize>>,
}

impl Choices {
    pub(super) fn new(model: &Model, ranks: usize) -> Self {
        let owners: Vec<_> = (0..ranks)
            .flat_map(|rank| part(model.experts, ranks, rank).map(move |_| rank))
            .collect();
        // Adding Gumbel noise to log-weights, and taking the top k, samples without replacement.
        let choose = |token: usize| {
            let score = |expert: usize| {
                let uniform = (random(token, expert) as f64 + 0.5) / (1u64 << 31) as f64;
                (model.skew * (expert as f64 + 1.0).ln() + (-uniform.ln()).ln(), expert as i32)
            };
            let mut scores: Vec<_> = (0..model.experts).map(score).collect();
            scores.select_nth_unstable_by(model.top_k - 1, |a, b| a.0.total_cmp(&b.0));
            scores.into_iter().take(model.top_k).map(|(_, expert)| expert)
        };
        let tokens = |rank| rank * model.tokens..(rank + 1) * model.tokens;
        let of_rank: Vec<Vec<_>> =
            (0..ranks).map(|rank| tokens(rank).flat_map(choose).collect()).collect();
        let mut rows = vec![vec![0; ranks]; ranks];
        for (choices, rows) in of_rank.iter().zip(&mut rows) {
            choices.iter().for_each(|&expert| rows[owners[expert as usize]] += 1);
        }
        Self { model: *model, of_rank, owners, rows }
    }

    /// How many rows `rank` gets.
    pub(super) fn received(&self, rank: usize) -> usize {
        self.rows.iter().map(|rows| rows[rank]).sum()
    }

    /// How many rows the least and the most loaded rank get.
    pub(super) fn load(&self) -> [usize; 2] {
        let rows = || (0..self.rows.len()).map(|rank| self.received(rank));
        [rows().min(), rows().max()].map(Option::unwrap_or_default)
    }

    /// The token and expert of each row that goes from one rank to another, in order.
    pub(super) fn between(&self, from: usize, to: usize) -> impl Iterator<Item = (usize, usize)> {
        let choices = self.of_rank[from].iter().enumerate();
        let rows = choices.map(|(place, &expert)| (place / self.model.top_k, expert as usize));
        rows.filter(move |&(_, expert)| self.owners[expert] == to)
    }
}

/// One rank's buffers. The experts return each row as it is, so that only communication is timed.
pub(super) struct Layer<'a, T: Float> {
    pub choices: &'a Choices,
    pub rank: usize,
    pub tokens: Vec<T>,
    pub weights: Vec<f32>,
    pub rows: Vec<T>,
    pub origins: Vec<Origin>,
    pub out: Vec<T>,
    pub sums: Vec<T::Sum>,
    routing: Routing<'a>,
    data: Pattern<T>,
}

fn value(index: usize) -> f64 {
    (random(0, index) % 120) as f64
}

impl<'a, T: Float + Sample> Layer<'a, T> {
    pub(super) fn new(choices: &'a Choices, rank: usize) -> Result<Self> {
        let Model { tokens, experts, hidden, top_k, .. } = choices.model;
        let rows = choices.received(rank);
        Ok(Self {
            choices,
            rank,
            tokens: vec![T::default(); tokens * hidden],
            // Eighths, so that sums are exact until they are rounded.
            weights: (0..tokens * top_k)
                .map(|place| (1 + random(rank, place) % 4) as f32 / 8.0)
                .collect(),
            rows: vec![T::default(); rows * hidden],
            origins: vec![Origin::default(); rows],
            out: vec![T::default(); tokens * hidden],
            sums: vec![T::Sum::default(); hidden],
            routing: Routing::new(experts, top_k, &choices.of_rank[rank])?,
            data: Pattern::new(value),
        })
    }

    /// Where in the data a token of `rank` starts in `iteration`.
    fn start(rank: usize, token: usize, iteration: usize) -> usize {
        random(rank, token) + iteration
    }

    /// Makes the tokens of `iteration`, whose rows and results all differ from the last one's.
    pub(super) fn prepare(&mut self, iteration: usize) {
        for (token, data) in self.tokens.chunks_mut(self.choices.model.hidden).enumerate() {
            self.data.fill(Self::start(self.rank, token, iteration), data);
        }
        self.origins.fill(Origin::default());
    }

    pub(super) fn dispatch(&mut self) -> Dispatch<'_, T> {
        let width = self.choices.model.hidden;
        Dispatch::new(self.routing, width, &self.tokens, &mut self.rows, &mut self.origins)
    }

    pub(super) fn combine(&mut self) -> Combine<'_, T> {
        let Self { routing, weights, origins, rows, out, sums, .. } = self;
        Combine::new(*routing, weights, origins, rows, out, sums)
    }

    pub(super) fn combine_on<W: HostWindow>(&mut self, group: &mut Group<W>) -> Result<()> {
        let width = self.choices.model.hidden;
        group.combine(self.routing, &self.weights, width, &self.origins, &self.rows, &mut self.out)
    }

    /// How many origins, and elements of rows, are wrong after the dispatch of `iteration`.
    pub(super) fn wrong_rows(&self, iteration: usize) -> u64 {
        let hidden = self.choices.model.hidden;
        let mut wrong = 0;
        for from in 0..self.choices.rows.len() {
            let seen = self.origins.iter().filter(|origin| origin.rank == from);
            let seen = seen.map(|origin| (origin.token, origin.expert));
            wrong += u64::from(!seen.eq(self.choices.between(from, self.rank)));
        }
        for (origin, row) in self.origins.iter().zip(self.rows.chunks(hidden)) {
            wrong += self.data.wrong(Self::start(origin.rank, origin.token, iteration), row);
        }
        wrong
    }

    /// Those, and the wrong elements of results, after the combine of `iteration`.
    pub(super) fn wrong(&self, iteration: usize) -> u64 {
        let Model { hidden, top_k, .. } = self.choices.model;
        let mut wrong = self.wrong_rows(iteration);
        // Weights are eighths, so few sums occur.
        let mut scaled = HashMap::new();
        for (token, (out, weights)) in
            self.out.chunks(hidden).zip(self.weights.chunks(top_k)).enumerate()
        {
            let weight = f64::from(weights.iter().sum::<f32>());
            let expected = (scaled.entry(weight.to_bits()))
                .or_insert_with(|| Pattern::new(|index| weight * value(index)));
            wrong += expected.wrong(Self::start(self.rank, token, iteration), out);
        }
        wrong
    }
}

/// Calls `arrived` for each row that is not from `rank` itself.
pub(super) fn remote<T>(
    rank: usize,
    mut arrived: impl FnMut(),
) -> impl FnMut(usize, Origin, &mut [T]) {
    move |_, origin, _| {
        if origin.rank != rank {
            arrived();
        }
    }
}
