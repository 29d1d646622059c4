//! What the `dataflag` command measures on a GPU. Like [`crate::bench`], it is no promise.

mod blocks;
mod echo;
mod job;
mod soak;
mod stream;
mod vectors;

pub use job::{Instance, SOURCE};
pub use soak::{Case, Finding, Path};
pub use vectors::Vector;

use super::{Cubin, Gpu, Kernel, Setup};
use crate::bench::{Record, pingpong};
use crate::window::Guarantees;
use crate::{Layout, Protocol, Result};
use std::collections::{HashMap, HashSet};
use std::{thread, time::Duration};

/// A GPU, and the kernels that were compiled for it so far.
#[derive(Debug)]
pub struct Rig {
    gpu: Gpu,
    /// The longest wait of the host, and of a kernel.
    timeout: Option<Duration>,
    kernels: HashMap<String, Kernel>,
}

/// One measurement to make.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    /// The protocol.
    pub protocol: Protocol,
    /// The guarantees to assume.
    pub guarantees: Guarantees,
    /// The bytes of one message.
    pub size: usize,
    /// How many can be in flight.
    pub slots: usize,
    /// The rounds before the timed ones.
    pub warmup: u32,
    /// The timed rounds.
    pub rounds: u32,
    /// Whether to check further rounds, where the timed ones cannot be checked in full.
    pub check: bool,
}

impl Point {
    /// The link that it runs on. Lines are those of the GPU's cache.
    pub fn setup(&self) -> Setup {
        let layout = Layout::new(self.protocol, self.slots, self.size.max(1)).with_cache_line(128);
        Setup { guarantees: self.guarantees, ..Setup::new(layout) }
    }

    /// The bytes on the wire for one message, counted by running the core's writer.
    fn wire(&self) -> Result<usize> {
        let layout = Self { slots: 1, ..*self }.setup().layout;
        Ok(pingpong::simulate(&layout, self.guarantees, self.size, 1)?.0 as usize)
    }

    /// A record of an operation of `messages` messages, with no times yet.
    fn record(&self, op: &str, algo: &str, ranks: usize, messages: usize) -> Result<Record> {
        Ok(Record {
            op: op.into(),
            protocol: self.protocol.name().into(),
            algo: algo.into(),
            ranks,
            size: self.size,
            payload_bytes: (self.size * messages) as u64,
            wire_bytes: (self.wire()? * messages) as u64,
            ..Record::default()
        })
    }

    /// A record of the baseline `name`, which moves the payload alone.
    fn baseline(&self, op: &str, name: &str, algo: &str) -> Record {
        let (op, protocol, algo, bytes) = (op.into(), name.into(), algo.into(), self.size as u64);
        let (payload_bytes, wire_bytes, size) = (bytes, bytes, self.size);
        Record {
            op,
            protocol,
            algo,
            ranks: 2,
            size,
            payload_bytes,
            wire_bytes,
            ..Record::default()
        }
    }
}

impl Rig {
    /// Opens `cuda:ordinal`. Each wait lasts at most `timeout`, or as long as the peer lives.
    pub fn open(ordinal: usize, timeout: Option<Duration>) -> Result<Self> {
        Ok(Self { gpu: Gpu::open(ordinal)?, timeout, kernels: HashMap::new() })
    }

    /// The GPU.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// Compiles those of `instances` that are new, side by side.
    fn prepare<'a>(&mut self, instances: impl IntoIterator<Item = &'a Instance>) -> Result<()> {
        let names = instances.into_iter().map(|instance| &instance.name);
        let new: HashSet<_> = names.filter(|name| !self.kernels.contains_key(*name)).collect();
        let capability = self.gpu.info().capability;
        let cubins = side_by_side(&new, |name| Cubin::compile(SOURCE, name, capability))?;
        for (name, cubin) in new.iter().zip(cubins) {
            self.kernels.insert(name.to_string(), self.gpu.load(&cubin)?);
        }
        Ok(())
    }

    fn kernel(&mut self, instance: &Instance) -> Result<Kernel> {
        self.prepare([instance])?;
        Ok(self.kernels[&instance.name].clone())
    }
}

/// Runs `work` on each of `items`, each on a thread of its own.
fn side_by_side<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> =
            items.into_iter().map(|item| scope.spawn(move || work(item))).collect();
        let join = |thread: thread::ScopedJoinHandle<'_, _>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(join).collect()
    })
}

/// A number that follows no pattern.
fn scramble(number: u64) -> u64 {
    let mixed = (number ^ number >> 31).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let mixed = (mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    mixed ^ mixed >> 32
}

/// `len` bytes that follow no pattern, but for one word in four: those are what proofs are made of.
fn noise(seed: u64, len: usize) -> Vec<u8> {
    let word = |index: usize| {
        let random = scramble(seed << 32 | index as u64);
        let awkward = [dataflag_core::sentinel::SENTINEL, 0, u32::MAX, random as u32 & 0xFF];
        let mask = if random >> 36 & 1 == 0 { 0 } else { 0x5A5A_5A00 };
        if random >> 32 & 3 == 0 {
            awkward[(random >> 34 & 3) as usize] ^ mask
        } else {
            random as u32
        }
    };
    (0..len.div_ceil(4)).flat_map(|index| word(index).to_le_bytes()).take(len).collect()
}
