//! A GPU group: which rank died or fell behind, from the file where its ranks meet.

use super::{Finding, Kind, Life, host};
use crate::gpu_group::{Cause, File, Record, Wait};
use crate::window::HostWindow;
use dataflag_core::wire::gpu::*;
use std::fmt;

/// The state of a GPU group. Its inboxes are in GPU memory, so this is what each rank's host has noted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct GpuGroup {
    /// Each rank, in order.
    pub ranks: Vec<GpuRank>,
    #[cfg_attr(feature = "serde", serde(skip))]
    finding: Finding,
}

/// One rank of a GPU group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct GpuRank {
    /// Whether its process still runs.
    pub life: Life,
    /// The id of its process, or 0.
    pub pid: u64,
    /// `absent`, `joining`, `joined`, `left` or `aborted`.
    pub stage: &'static str,
    /// The ranks that its kernel has been waiting for since a millisecond or more.
    pub awaits: Vec<usize>,
    /// The operation in which it waits, in words.
    pub call: Option<String>,
    /// What ended the group, in words, if this rank has learnt of it.
    pub failure: Option<String>,
}

impl GpuGroup {
    /// Reads every rank, if `window` holds a GPU group. Only a `live` one has locks that mean anything.
    pub(super) fn read<W: HostWindow>(window: &W, live: bool) -> Result<Option<Self>, W::Error> {
        let Some(File { ranks }) = File::of(window)? else { return Ok(None) };
        let records =
            (0..ranks).map(|rank| Record::read(window, rank)).collect::<Result<Vec<_>, _>>()?;
        let files = [window.backing().filter(|_| live), None];
        let describe = |(rank, record): (usize, &Record)| {
            let life = match host::is_claimed(&files, rank as u8) {
                Some(true) => Life::Alive,
                Some(false) if record.stage != 0 => Life::Gone,
                _ => Life::Unknown,
            };
            let wait = record.wait.filter(|_| life != Life::Gone && record.failure.is_none());
            let awaited = wait.map_or(0, |wait| wait.awaited);
            let call = |Wait { completed, call, .. }| {
                format!("operation {}, {call}", u64::from(completed) + 1)
            };
            GpuRank {
                life,
                pid: record.pid,
                stage: match record.stage {
                    STAGE_ARRIVED | STAGE_ALLOCATED => "joining",
                    STAGE_JOINED => "joined",
                    STAGE_LEFT => "left",
                    STAGE_ABORTED => "aborted",
                    _ => "absent",
                },
                awaits: (0..ranks).filter(|peer| awaited >> peer & 1 != 0).collect(),
                call: wait.map(call),
                failure: record.failure.map(|failure| failure.to_string()),
            }
        };
        let ranks: Vec<_> = records.iter().enumerate().map(describe).collect();
        Ok(Some(Self { finding: diagnose(&ranks, &records), ranks }))
    }

    pub(super) fn finding(&self) -> Finding {
        self.finding.clone()
    }
}

fn diagnose(ranks: &[GpuRank], records: &[Record]) -> Finding {
    let blame =
        |kind, rank, text: String| Finding { rank: Some(rank), ..Finding::new(kind, None, text) };
    let first = |test: &dyn Fn(&GpuRank) -> bool| ranks.iter().position(test);
    // Records of an earlier group say nothing of one that is forming.
    if first(&|rank| rank.stage == "joining" && rank.life != Life::Gone).is_some() {
        return match first(&|rank| rank.stage == "absent" || rank.life == Life::Gone) {
            Some(rank) => blame(
                Kind::NeverAttached,
                rank,
                format!("rank {rank} has not joined, and others wait for it"),
            ),
            None => Finding::unknown(
                "the ranks are joining: they compile their kernels, or one has yet to leave the last group",
            ),
        };
    }
    if let Some(failure) = records.iter().find_map(|record| record.failure) {
        let has_died = ranks
            .get(failure.rank)
            .is_some_and(|rank| rank.life == Life::Gone && rank.stage == "joined");
        let kind =
            if failure.cause == Cause::Gone && has_died { Kind::PeerDead } else { Kind::Fault };
        return blame(kind, failure.rank, failure.to_string());
    }
    if let Some(rank) =
        first(&|rank| rank.life == Life::Gone && matches!(rank.stage, "joined" | "joining"))
    {
        return blame(
            Kind::PeerDead,
            rank,
            format!("the process of rank {rank} ended without leaving the group"),
        );
    }
    if let Some(rank) = first(&|rank| rank.stage == "aborted") {
        return blame(Kind::Fault, rank, format!("rank {rank} aborted the group"));
    }
    // Blame a rank that is awaited, and does not itself wait.
    let waits = ranks
        .iter()
        .enumerate()
        .flat_map(|(waiter, rank)| rank.awaits.iter().map(move |&awaited| (waiter, awaited)));
    if let Some((waiter, rank)) = waits.min_by_key(|&(_, awaited)| ranks[awaited].call.is_some()) {
        let call = ranks[waiter].call.as_deref().unwrap_or_default();
        let text = format!(
            "rank {waiter} waits for rank {rank} in {call}: rank {rank} has not made that call, or its stream is held up by earlier work"
        );
        return blame(Kind::RankBehind, rank, text);
    }
    match first(&|rank| rank.stage == "absent") {
        Some(rank) => blame(Kind::NeverAttached, rank, format!("rank {rank} has not joined")),
        None if ranks.iter().all(|rank| rank.stage == "left") => {
            Finding::new(Kind::Closed, None, "every rank has left")
        }
        None => Finding::new(
            Kind::Idle,
            None,
            "no kernel has had to wait for long: the group is idle, or its operations complete",
        ),
    }
}

impl fmt::Display for GpuGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "GPU group of {}", super::finding::plural(self.ranks.len() as u64, "rank"))?;
        for (number, GpuRank { life, pid, stage, awaits, call, failure }) in
            self.ranks.iter().enumerate()
        {
            write!(f, "  rank {number:<2} {stage:<8}")?;
            match life {
                Life::Alive => write!(f, " process {pid}")?,
                Life::Gone if *stage != "left" => write!(f, " process {pid} is gone")?,
                _ => {}
            }
            if let Some(call) = call {
                let awaits: Vec<_> = awaits.iter().map(usize::to_string).collect();
                write!(f, ", waits for rank {} in {call}", awaits.join(", "))?;
            }
            writeln!(f, "{}", if failure.is_some() { ", has seen the failure" } else { "" })?;
        }
        Ok(())
    }
}
