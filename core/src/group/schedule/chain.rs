//! The ring algorithms where there is a root: a broadcast along a chain that starts at the root, or
//! a reduction along one that ends there.

use super::{Buffer, Loops, Slice, Span, Step, Steps, ring::Way};
use crate::group::{Op, plan::Plan};

pub(super) fn loops(plan: &Plan<'_>) -> Loops {
    let (slice_len, slices) = Way::slicing(plan, plan.count);
    // Each link runs one slice behind the one before, so that neither way waits for the other.
    Loops { slice_len, slices: slices + plan.ranks - 1, rounds: 1, round }
}

fn round(plan: &Plan<'_>, first_links: Slice, _: usize, steps: &mut Steps) {
    if first_links.index == 0 {
        steps.push(Step::Open);
    }
    let last = plan.ranks - 1;
    for way in Way::all(plan) {
        let hops = way.hops_from(plan.root);
        let place = if plan.op == Op::Reduce { (hops + last) % plan.ranks } else { hops };
        let Some(index) = first_links.index.checked_sub(place) else { continue };
        let slice = Slice { index, ..first_links };
        let range = way.share(slice, 0..plan.count);
        let own = range.start;
        let from = way.behind(1);
        let output = Span::output(range.clone());
        let data = match plan.op {
            Op::Broadcast if place == 0 => {
                steps.push(Step::Copy { own, into: output });
                output
            }
            Op::Broadcast => {
                steps.push(Step::Recv { from, source: Buffer::Output, into: output });
                output
            }
            _ if place == 0 => Span::input(range),
            _ => {
                let source = if place == 1 { Buffer::Input } else { Buffer::Scratch };
                let in_output = place == last && !plan.wide;
                let into = if in_output { output } else { way.scratch(slice, output.len) };
                steps.push(Step::Reduce { from, source, own: Some(own), into });
                if place == last {
                    steps.push(Step::Finish { from: into, into: output });
                }
                into
            }
        };
        if place != last {
            steps.push(Step::Send { to: way.next(), data });
        }
    }
}
