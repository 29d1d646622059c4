//! Stop and wait: send everything, fence, raise a flag, wait for all peers, and only then consume.
//!
//! Each rank has a lane for each peer with room for all its rows. Dispatch and combine alternate
//! and use different halves of it, so each one's flags are the other's credit.

use super::layer::{Choices, Layer};
use crate::bench::collective::meter::Map;
use crate::group::{Float, local};
use crate::window::Window;
use crate::{AccessError, Error, ErrorKind, Result};
use dataflag_core::group::kernels::{accumulate, bytes, bytes_mut, copy_private, round};
use dataflag_core::wait::Wait;
use std::fmt::Display;

/// A half's flag has a line of its own, and the rest starts on a block.
const FLAG_SIZE: usize = 512;
const DISPATCH: usize = 0;
const COMBINE: usize = 1;

/// Where things lie in a window for one layer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    ranks: usize,
    /// The bytes of a half's count and origins, of one of its rows, and of all of it.
    manifest: usize,
    row: usize,
    half: usize,
}

impl Geometry {
    pub(super) fn new(choices: &Choices) -> Self {
        let ranks = choices.rows.len();
        let pairs =
            (0..ranks).flat_map(|a| (0..ranks).filter(move |&b| a != b).map(move |b| (a, b)));
        let most = pairs.map(|(from, to)| choices.rows[from][to]).max().unwrap_or(0);
        let manifest = (8 + 8 * most).next_multiple_of(512);
        let row = choices.model.row_size().next_multiple_of(64);
        Self {
            ranks,
            manifest,
            row,
            half: (FLAG_SIZE + manifest + most * row).next_multiple_of(512),
        }
    }

    pub(super) fn map(&self) -> Map {
        let lane = 2 * self.half;
        Map { inbox: (self.ranks - 1).max(1) * lane, lanes: 0, lane, slots: 0..lane }
    }

    pub(super) fn size(&self) -> usize {
        self.ranks * self.map().inbox
    }

    fn flag(&self, phase: usize, from: usize, to: usize) -> usize {
        ((to * (self.ranks - 1) + from - usize::from(from > to)) * 2 + phase) * self.half
    }

    fn row(&self, phase: usize, from: usize, to: usize, index: usize) -> usize {
        self.flag(phase, from, to) + FLAG_SIZE + self.manifest + index * self.row
    }
}

/// One rank's end of it.
pub(super) struct Baseline<W> {
    window: W,
    geometry: Geometry,
    rank: usize,
    /// The number of the last dispatch.
    pub epoch: u32,
    /// The bytes of rows that it has written to peers.
    pub payload: u64,
}

impl<W: Window<Error: Display>> Baseline<W> {
    /// An end on a `window` of zeros.
    pub(super) fn new(window: W, geometry: Geometry, rank: usize) -> Self {
        Self { window, geometry, rank, epoch: 0, payload: 0 }
    }

    fn peers(&self) -> impl Iterator<Item = usize> + use<W> {
        let (rank, ranks) = (self.rank, self.geometry.ranks);
        (1..ranks).map(move |step| (rank + step) % ranks)
    }

    fn put(&mut self, phase: usize, peer: usize, index: usize, row: &[u8]) -> Result<()> {
        self.payload += row.len() as u64;
        self.window.write(self.geometry.row(phase, self.rank, peer, index), row).map_err(failed)
    }

    fn get(&self, phase: usize, peer: usize, index: usize, row: &mut [u8]) -> Result<()> {
        self.window.read(self.geometry.row(phase, peer, self.rank, index), row).map_err(failed)
    }

    /// Fences, raises this rank's flags, and waits for every peer's.
    async fn stop_and_wait(&self, phase: usize, wait: &mut impl Wait) -> Result<()> {
        let Self { ref window, geometry, rank, epoch, .. } = *self;
        window.fence().map_err(failed)?;
        for peer in self.peers() {
            window.store(geometry.flag(phase, rank, peer), epoch).map_err(failed)?;
        }
        window.notify().map_err(failed)?;
        for peer in self.peers() {
            let mut round = 0;
            while window.load(geometry.flag(phase, peer, rank)).map_err(failed)? != epoch {
                let late = |_| {
                    Error::new(
                        ErrorKind::Peer,
                        format!("timed out waiting for the flag of rank {peer}"),
                    )
                };
                wait.pause(round).map_err(late)?;
                round = round.saturating_add(1);
                local::give_way().await;
            }
        }
        window.acquire().map_err(failed)
    }

    /// Dispatches the layer's tokens, and calls `arrived` for each row from a peer.
    pub(super) async fn dispatch<T: Float>(
        &mut self,
        layer: &mut Layer<'_, T>,
        mut arrived: impl FnMut(),
        wait: &mut impl Wait,
    ) -> Result<()> {
        let (choices, rank, width) = (layer.choices, self.rank, layer.choices.model.hidden);
        self.epoch += 1;
        let (mut manifests, mut filled) = (vec![vec![0u32; 2]; self.geometry.ranks], 0);
        for (place, &expert) in choices.of_rank[rank].iter().enumerate() {
            let (token, peer) = (place / choices.model.top_k, choices.owners[expert as usize]);
            let (data, manifest) = (&layer.tokens[token * width..][..width], &mut manifests[peer]);
            if peer == rank {
                copy_private(bytes_mut(&mut layer.rows[filled * width..][..width]), bytes(data));
                let origin = &mut layer.origins[filled];
                (origin.rank, origin.token, origin.expert) = (rank, token, expert as usize);
                filled += 1;
            } else {
                self.put(DISPATCH, peer, manifest[0] as usize, bytes(data))?;
                manifest[0] += 1;
                manifest.extend([token as u32, expert as u32]);
            }
        }
        for peer in self.peers() {
            let at = self.geometry.flag(DISPATCH, rank, peer) + FLAG_SIZE;
            self.window.write(at, bytes(&manifests[peer])).map_err(failed)?;
        }
        self.stop_and_wait(DISPATCH, wait).await?;
        for peer in self.peers() {
            let at = self.geometry.flag(DISPATCH, peer, rank) + FLAG_SIZE;
            let count = self.window.load(at).map_err(failed)? as usize;
            let mut manifest = vec![0u32; 2 * count.min(layer.origins.len() - filled)];
            self.window.read(at + 8, bytes_mut(&mut manifest)).map_err(failed)?;
            for (index, entry) in manifest.chunks(2).enumerate() {
                self.get(
                    DISPATCH,
                    peer,
                    index,
                    bytes_mut(&mut layer.rows[filled * width..][..width]),
                )?;
                let origin = &mut layer.origins[filled];
                (origin.rank, origin.token, origin.expert) =
                    (peer, entry[0] as usize, entry[1] as usize);
                filled += 1;
                arrived();
            }
        }
        Ok(())
    }

    /// Returns the layer's rows, and sums them with the arithmetic that a group uses.
    pub(super) async fn combine<T: Float>(
        &mut self,
        layer: &mut Layer<'_, T>,
        wait: &mut impl Wait,
    ) -> Result<()> {
        let (choices, rank, width) = (layer.choices, self.rank, layer.choices.model.hidden);
        let mut counts = vec![0; self.geometry.ranks];
        for (origin, row) in layer.origins.iter().zip(layer.rows.chunks(width)) {
            if origin.rank != rank {
                self.put(COMBINE, origin.rank, counts[origin.rank], bytes(row))?;
                counts[origin.rank] += 1;
            }
        }
        self.stop_and_wait(COMBINE, wait).await?;
        counts.fill(0);
        let (mut row, top_k) = (vec![0; width * size_of::<T>()], choices.model.top_k);
        for (token, out) in layer.out.chunks_mut(width).enumerate() {
            for place in token * top_k..(token + 1) * top_k {
                let peer = choices.owners[choices.of_rank[rank][place] as usize];
                let row = if peer == rank {
                    bytes(&layer.rows[counts[peer] * width..][..width])
                } else {
                    self.get(COMBINE, peer, counts[peer], &mut row)?;
                    &row
                };
                accumulate::<T>(&mut layer.sums, layer.weights[place], row);
                counts[peer] += 1;
            }
            round(&mut layer.sums, out);
        }
        Ok(())
    }
}

fn failed(error: impl Display) -> Error {
    AccessError::new(error).into()
}
