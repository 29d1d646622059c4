//! Expert dispatch and combine in a GPU group.

#![allow(unsafe_code)]

use super::{Group, collectives::end_of, kernels::Launch, plan::Plan};
use crate::cuda::RawStream;
use crate::{Error, Result, gpu_group::Call, group::Type};
use dataflag_core::wire::gpu::{OP_COMBINE, OP_DISPATCH};

/// A rank's tokens and their experts: `dataflag::collective::Routing` of `dataflag.cuh`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Routing {
    /// The address of `top_k` experts for each token, as `i32`: each once, or −1 for none.
    pub choices: u64,
    /// How many tokens this rank has. It may have none.
    pub tokens: u32,
}

/// The rows of a rank's experts: `dataflag::collective::Rows` of `dataflag.cuh`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Rows {
    /// The address of `capacity` rows, a multiple of 16.
    pub data: u64,
    /// The address of a `u32` for each of them: its token's rank times 65536, plus the number of the
    /// choice among that rank's, which is the token times `top_k` plus its place.
    pub origins: u64,
    /// The address of a `u32` for each of this rank's experts: its number of rows.
    pub counts: u64,
    /// The most rows. If a dispatch has more, the group fails with an error that names this rank.
    pub capacity: u32,
    /// The bytes of a row and of a token, a multiple of 16 and the same on all ranks.
    pub size: u32,
}

/// These need a group that was joined with [`Options::experts`](super::Options::experts).
#[expect(clippy::missing_safety_doc, reason = "the type has one section for all of them")]
impl Group {
    /// Sends each of `tokens` to its experts, and fills `rows`: by expert, then rank, then token, with
    /// no gaps. Tokens are opaque, so FP8 goes with its scales in one row.
    pub unsafe fn dispatch(
        &mut self,
        routing: Routing,
        tokens: u64,
        rows: Rows,
        stream: RawStream,
    ) -> Result<()> {
        self.counted(self.check_experts(routing, tokens, rows))?;
        let call = Call::new(OP_DISPATCH, Type::U8, 0, 0, self.refused, rows.size.into());
        let launch =
            Launch { call, input: tokens, routing, rows, member: self.member, ..Launch::default() };
        // SAFETY: the caller promises what every operation needs.
        unsafe {
            self.enqueue(&Plan::experts(&self.member, OP_DISPATCH, rows.size), &launch, stream)
        }
    }

    /// Returns the experts' output `rows`, of `f16`, `bf16` or `f32`, to the origins that a dispatch by
    /// `routing` gave. The pairs of a row and its origin may be in any order.
    ///
    /// `weights` has an `f32` for each choice. `output` gets each token's sum of its rows, each times
    /// its weight, added in `f32` in the order of its choices and rounded once.
    pub unsafe fn combine(
        &mut self,
        routing: Routing,
        weights: u64,
        rows: Rows,
        element: Type,
        output: u64,
        stream: RawStream,
    ) -> Result<()> {
        let checked = match element {
            Type::F16 | Type::Bf16 | Type::F32 => self.check_experts(routing, output, rows),
            _ => {
                Err(Error::usage(format!("a GPU combines half, bfloat16 or float, not {element}")))
            }
        };
        self.counted(
            checked.and_then(|()| check_buffer("the weights", weights, routing.tokens, 4)),
        )?;
        let count = u64::from(rows.size) / element.size() as u64;
        let call = Call::new(OP_COMBINE, element, 0, 0, self.refused, count);
        let launch = Launch {
            call,
            output,
            routing,
            rows,
            weights,
            member: self.member,
            ..Launch::default()
        };
        // SAFETY: the caller promises what every operation needs.
        unsafe {
            self.enqueue(&Plan::experts(&self.member, OP_COMBINE, rows.size), &launch, stream)
        }
    }
}

impl Group {
    fn check_experts(&self, routing: Routing, tokens: u64, rows: Rows) -> Result<()> {
        let limits = self
            .options
            .experts
            .ok_or_else(|| Error::usage("the GPU group was joined without experts"))?;
        if routing.tokens as usize > limits.max_tokens {
            return Err(Error::usage(format!(
                "the group takes {} tokens a rank, not {}",
                limits.max_tokens, routing.tokens
            )));
        }
        if !(1..=limits.row_size).contains(&(rows.size as usize)) || !rows.size.is_multiple_of(16) {
            return Err(Error::usage(format!(
                "a row must be a multiple of 16 B up to {} B, not {} B",
                limits.row_size, rows.size
            )));
        }
        check_buffer("the choices", routing.choices, routing.tokens, 4)?;
        check_buffer("the tokens", tokens, routing.tokens, 16)?;
        check_buffer("the rows", rows.data, rows.capacity, 16)?;
        check_buffer("the origins", rows.origins, rows.capacity, 4)?;
        check_buffer("the counts", rows.counts, 1, 4)
    }
}

/// Refuses an address that is not aligned to `unit`, or is null although `count` is not 0.
fn check_buffer(name: &str, address: u64, count: u32, unit: u64) -> Result<()> {
    if !address.is_multiple_of(unit) {
        return Err(Error::usage(format!(
            "{name} must be aligned to {unit} B, and {address:#x} is not"
        )));
    }
    end_of(name, address, u64::from(count) * unit).map(drop)
}
