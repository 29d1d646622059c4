//! Which experts each token goes to.

use crate::group::collective::Parts;
use crate::group::{Argument, part};

/// The experts that were chosen for each of a rank's tokens.
///
/// Each rank holds its [`part`] of the experts.
#[derive(Clone, Copy, Debug)]
pub struct Routing<'a> {
    pub(super) experts: usize,
    top_k: usize,
    pub(super) choices: &'a [i32],
}

/// A choice that is an expert.
#[derive(Clone, Copy)]
pub(super) struct Route {
    /// Its position among all choices.
    pub choice: usize,
    pub token: usize,
    pub expert: usize,
}

impl<'a> Routing<'a> {
    /// Routes to `experts` in all. `choices` has `top_k` of them for each token; −1 means none.
    ///
    /// # Errors
    ///
    /// A choice is neither an expert nor −1, or the last token has too few.
    pub fn new(experts: usize, top_k: usize, choices: &'a [i32]) -> Result<Self, Argument> {
        const MOST: usize = i32::MAX as usize;
        Argument::within("the number of experts", experts, 1, MOST)?;
        Argument::within("top-k", top_k, 1, MOST)?;
        Argument::within("the number of choices", choices.len(), 0, MOST)?;
        let whole_tokens = choices.len().next_multiple_of(top_k);
        Argument::equal("the number of choices", choices.len(), whole_tokens)?;
        let max = experts as i64 - 1;
        let mut values = choices.iter().map(|&choice| i64::from(choice));
        match values.find(|value| !(-1..=max).contains(value)) {
            Some(value) => Err(Argument { name: "an expert", value, min: -1, max }),
            None => Ok(Self { experts, top_k, choices }),
        }
    }

    /// How many tokens this rank has.
    pub fn tokens(&self) -> usize {
        self.choices.len() / self.top_k
    }

    /// Each choice that is an expert, in order.
    pub(super) fn routes(&self) -> impl Iterator<Item = Route> + Clone + use<'a> {
        let top_k = self.top_k;
        self.choices.iter().enumerate().filter_map(move |(choice, &expert)| {
            let expert = usize::try_from(expert).ok()?;
            Some(Route { choice, token: choice / top_k, expert })
        })
    }

    /// The routes to the experts of `rank`, in order.
    pub(super) fn routes_to(
        &self,
        rank: usize,
        ranks: usize,
    ) -> impl Iterator<Item = Route> + Clone + use<'a> {
        let experts = part(self.experts, ranks, rank);
        self.routes().filter(move |route| experts.contains(&route.expert))
    }

    /// The rank that holds `expert`.
    pub(super) fn owner(&self, expert: usize, ranks: usize) -> usize {
        Parts::new(self.experts, ranks).owner(expert)
    }
}
