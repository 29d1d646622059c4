//! Stop and wait: send everything, fence, raise a flag, wait for all peers, and only then consume.
//!
//! Each rank has a lane for each peer, with an area for dispatch and one for combine. An area holds
//! a flag, a manifest and all the rows. The two phases alternate, so a peer that has raised the flag
//! of one has finished reading the other, and no credit is needed.

use super::layer::{Choices, Layer};
use crate::bench::meter::SlotMap;
use dataflag::core::group::kernels::{accumulate, bytes, bytes_mut, copy_private, round};
use dataflag::group::{Float, Origin, local};
use dataflag::{AccessError, Error, ErrorKind, Result, core::wait::Wait, window::Window};
use std::fmt::Display;

/// The baseline's name, in place of a protocol's.
pub(super) const NAME: &str = "stop-and-wait";

/// The flag has a block to itself.
const FLAG_SIZE: usize = 512;
const DISPATCH: usize = 0;
const COMBINE: usize = 1;

/// Where things lie in a window for one layer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    ranks: usize,
    /// The bytes of a manifest (the number of rows and their origins), of a row, and of an area.
    manifest: usize,
    row: usize,
    area: usize,
}

impl Geometry {
    pub(super) fn new(choices: &Choices) -> Self {
        let ranks = choices.rows.len();
        let pairs =
            (0..ranks).flat_map(|a| (0..ranks).filter(move |&b| a != b).map(move |b| (a, b)));
        let most = pairs.map(|(from, to)| choices.rows[from][to]).max().unwrap_or(0);
        let manifest = (8 + 8 * most).next_multiple_of(512);
        let row = choices.model.row_size().next_multiple_of(64);
        let area = (FLAG_SIZE + manifest + most * row).next_multiple_of(512);
        Self { ranks, manifest, row, area }
    }

    pub(super) fn map(&self) -> SlotMap {
        let lane = 2 * self.area;
        SlotMap { inbox: (self.ranks - 1).max(1) * lane, lanes: 0, lane, slots: 0..lane }
    }

    pub(super) fn size(&self) -> usize {
        self.ranks * self.map().inbox
    }

    fn flag(&self, phase: usize, from: usize, to: usize) -> usize {
        ((to * (self.ranks - 1) + from - usize::from(from > to)) * 2 + phase) * self.area
    }

    fn row(&self, phase: usize, from: usize, to: usize, index: usize) -> usize {
        self.flag(phase, from, to) + FLAG_SIZE + self.manifest + index * self.row
    }
}

/// One rank of the baseline.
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
        // The rows are visible before any flag. Pairs with the `acquire` below.
        window.fence().map_err(failed)?;
        for peer in self.peers() {
            window.store(geometry.flag(phase, rank, peer), epoch).map_err(failed)?;
        }
        window.notify().map_err(failed)?;
        for peer in self.peers() {
            let mut round = 0;
            while window.load(geometry.flag(phase, peer, rank)).map_err(failed)? != epoch {
                let late = || format!("timed out waiting for the flag of rank {peer}");
                wait.pause(round).map_err(|_| Error::new(ErrorKind::Peer, late()))?;
                round = round.saturating_add(1);
                local::give_way().await;
            }
        }
        // The rows are read after the flags. Pairs with each peer's `fence` above.
        window.acquire().map_err(failed)
    }

    /// Dispatches the layer's tokens, and calls `arrived` for each row from a peer.
    pub(super) async fn dispatch<T: Float>(
        &mut self,
        layer: &mut Layer<'_, T>,
        mut arrived: impl FnMut(),
        wait: &mut impl Wait,
    ) -> Result<()> {
        let Layer { choices, rank, .. } = *layer;
        let width = choices.model.hidden;
        self.epoch += 1;
        let mut manifests = vec![vec![0u32; 2]; self.geometry.ranks];
        let mut filled = 0;
        for (place, &expert) in choices.of_rank[rank].iter().enumerate() {
            let token = place / choices.model.top_k;
            let peer = choices.owners[expert as usize];
            let data = &layer.tokens[token * width..][..width];
            let manifest = &mut manifests[peer];
            if peer == rank {
                copy_private(bytes_mut(&mut layer.rows[filled * width..][..width]), bytes(data));
                layer.origins[filled] = origin(rank, token, expert as usize);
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
                let row = bytes_mut(&mut layer.rows[filled * width..][..width]);
                self.get(DISPATCH, peer, index, row)?;
                layer.origins[filled] = origin(peer, entry[0] as usize, entry[1] as usize);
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
        let Layer { choices, rank, .. } = *layer;
        let width = choices.model.hidden;
        let mut counts = vec![0; self.geometry.ranks];
        for (origin, row) in layer.origins.iter().zip(layer.rows.chunks(width)) {
            if origin.rank != rank {
                self.put(COMBINE, origin.rank, counts[origin.rank], bytes(row))?;
                counts[origin.rank] += 1;
            }
        }
        self.stop_and_wait(COMBINE, wait).await?;
        counts.fill(0);
        let mut row = vec![0; width * size_of::<T>()];
        let top_k = choices.model.top_k;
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

fn origin(rank: usize, token: usize, expert: usize) -> Origin {
    let mut origin = Origin::default();
    origin.rank = rank;
    origin.token = token;
    origin.expert = expert;
    origin
}

fn failed(error: impl Display) -> Error {
    AccessError::new(error).into()
}
