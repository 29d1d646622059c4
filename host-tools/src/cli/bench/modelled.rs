//! Ping-pong on a model.

use crate::measure::{player::differences, record::Record};
use dataflag::core::link::{self, Halves};
use dataflag::sim::{FabricSpec, Model, Node};
use dataflag::{Layout, Result};

/// Times `rounds` round trips of `counted.size` bytes, and adds the result to `counted`.
pub(super) fn pingpong(
    fabric: &FabricSpec,
    layout: &Layout,
    rounds: usize,
    counted: Record,
) -> Result<Record> {
    let model = Model::new(fabric, 2, layout.inbox_size())?;
    let ends = link::pair([model.node(0), model.node(1)], layout)?;
    let size = counted.size;
    let tasks = ends.into_iter().enumerate().map(async |(rank, halves)| {
        let mut end = End { halves, node: model.node(rank) };
        let mut random = fastrand::Rng::with_seed(0);
        let [mut expected, mut received] = [(); 2].map(|()| vec![0; size]);
        let mut wrong = 0;
        let mut ends_us = Vec::new();
        for _ in 0..rounds {
            random.fill(&mut expected);
            if rank == 0 {
                end.send(&expected).await?;
            }
            end.recv(&mut received).await?;
            wrong += differences(&expected, &received);
            if rank == 1 {
                end.send(&received).await?;
            }
            // A result is half a round trip.
            ends_us.push(end.node.now().as_nanos() as f64 / 2e3);
        }
        Ok((wrong, ends_us))
    });
    let results = model.run(tasks)?.into_iter().collect::<Result<Vec<_>>>()?;
    let wrong = counted.wrong + results.iter().map(|(wrong, _)| wrong).sum::<u64>();
    Ok(Record { wrong, ..counted }.modelled(&results[0].1, 1.0))
}

/// An end that passes a long message through the ring a slot at a time.
struct End {
    halves: Halves<Node>,
    node: Node,
}

impl End {
    async fn send(&mut self, mut data: &[u8]) -> Result<()> {
        let (tx, _) = &mut self.halves;
        loop {
            let (piece, rest) = data.split_at(data.len().min(tx.capacity()));
            tx.send_async(piece, &mut self.node).await?;
            if rest.is_empty() {
                return Ok(());
            }
            data = rest;
        }
    }

    async fn recv(&mut self, buf: &mut [u8]) -> Result<()> {
        let (_, rx) = &mut self.halves;
        let mut done = 0;
        loop {
            done += rx.recv_async(&mut buf[done..], &mut self.node).await?;
            if done == buf.len() {
                return Ok(());
            }
        }
    }
}
