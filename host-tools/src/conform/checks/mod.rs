//! One test for each rule. Each starts a session of its own, and says what it tried if it passes.

mod attaching;
mod credit;
mod endings;
mod epochs;
mod messages;

use super::Rule;
use super::end::{End, Step};
use crate::window::HostWindow;

/// The length of a message whose length does not matter.
const SHORT: usize = 4;

pub(super) fn run<'a, W: HostWindow>(rule: Rule, end: &'a End<'a, W>) -> Step<String> {
    match rule {
        Rule::Handshake => attaching::handshake(end),
        Rule::Wash => attaching::wash(end),
        Rule::Restart => attaching::restart(end),
        Rule::Echo => messages::echo(end),
        Rule::LateBlocks => messages::late_blocks(end),
        Rule::BlockOrder => messages::block_order(end),
        Rule::MessageOrder => messages::message_order(end),
        Rule::LaterLengths => messages::later_lengths(end),
        Rule::Lengths => messages::lengths(end),
        Rule::Payloads => messages::payloads(end),
        Rule::Bounds => messages::bounds(end),
        Rule::Credit => credit::counts(end),
        Rule::WithheldCredit => credit::withheld(end),
        Rule::BatchedCredit => credit::batched(end),
        Rule::BadCredit => credit::bad(end),
        Rule::CreditWrap => credit::wrap(end),
        Rule::Scrub => epochs::scrub(end),
        Rule::StaleFlags => epochs::stale_flags(end),
        Rule::Reformat => epochs::reformat(end),
        Rule::EpochWrap => epochs::wrap(end),
        Rule::WrapScrub => epochs::wrap_scrub(end),
        Rule::StaleEndings => endings::stale(end),
        Rule::Close => endings::close(end),
        Rule::Abort => endings::abort(end),
        Rule::BadLength => endings::bad_length(end),
    }
}
