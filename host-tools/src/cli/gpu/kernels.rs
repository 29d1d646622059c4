//! A GPU with its compiled kernels, and the parameters of one measurement on it.

use super::instance::{Instance, SOURCE};
use crate::error::bail;
use crate::measure::{record::Record, simulated};
use dataflag::cuda::{Cubin, Gpu, Kernel, Setup};
use dataflag::{Layout, Protocol, Result, window::Guarantees};
use std::collections::{HashMap, HashSet};
use std::{thread, time::Duration};

/// A GPU, and the kernels that were compiled for it so far.
#[derive(Debug)]
pub(crate) struct Kernels {
    pub gpu: Gpu,
    /// The longest wait of the host, and of a kernel.
    pub timeout: Option<Duration>,
    compiled: HashMap<String, Kernel>,
}

/// One measurement to make.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Point {
    pub protocol: Protocol,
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
    pub(crate) fn setup(&self) -> Setup {
        let layout = Layout::new(self.protocol, self.slots, self.size.max(1)).with_cache_line(128);
        let mut setup = Setup::new(layout);
        setup.guarantees = self.guarantees;
        setup
    }

    /// The bytes on the wire for one message, counted by running the core's writer.
    pub(super) fn wire(&self) -> Result<usize> {
        let layout = Self { slots: 1, ..*self }.setup().layout;
        Ok(simulated::send(&layout, self.guarantees, self.size, 1)?.wire_bytes as usize)
    }

    /// A record of an operation of `messages` messages, with no times yet.
    pub(super) fn record(
        &self,
        op: &'static str,
        algo: &'static str,
        messages: usize,
    ) -> Result<Record> {
        let payload_bytes = (self.size * messages) as u64;
        let wire_bytes = (self.wire()? * messages) as u64;
        let record = Record::new(op, self.protocol.name(), self.size);
        Ok(Record { algo, payload_bytes, wire_bytes, ..record })
    }
}

impl Kernels {
    /// Opens `cuda:ordinal`. Each wait lasts at most `timeout`, or as long as the peer lives.
    pub(crate) fn open(ordinal: usize, timeout: Option<Duration>) -> Result<Self> {
        let gpu = Gpu::open(ordinal)?;
        if gpu.info().watchdog {
            crate::output::say(format_args!(
                "cuda:{ordinal} drives a display, whose watchdog ends a kernel after a few seconds: keep runs short"
            ));
        }
        Ok(Self { gpu, timeout, compiled: HashMap::new() })
    }

    /// Refuses more `blocks` than can run at once, before any memory is allocated for them.
    pub(super) fn check_resident(&self, blocks: usize) -> Result<()> {
        let room = self.gpu.info().multiprocessors;
        if blocks > room as usize {
            bail!(
                Usage,
                "{blocks} blocks cannot be resident at once: {room} multiprocessors are free"
            );
        }
        Ok(())
    }

    /// Compiles those of `instances` that are new, in parallel.
    pub(super) fn prepare<'a>(
        &mut self,
        instances: impl IntoIterator<Item = &'a Instance>,
    ) -> Result<()> {
        let names = instances.into_iter().map(|instance| &instance.name);
        let new: HashSet<_> = names.filter(|name| !self.compiled.contains_key(*name)).collect();
        let capability = self.gpu.info().capability;
        let cubins = in_parallel(&new, |name| Cubin::compile(SOURCE, name, capability))?;
        for (name, cubin) in new.iter().zip(cubins) {
            self.compiled.insert(name.to_string(), self.gpu.load(&cubin)?);
        }
        Ok(())
    }

    pub(super) fn kernel(&mut self, instance: &Instance) -> Result<Kernel> {
        self.prepare([instance])?;
        Ok(self.compiled[&instance.name].clone())
    }
}

/// Runs `work` on each of `items`, each on a thread of its own.
pub(super) fn in_parallel<T: Send, R: Send>(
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

/// `len` random bytes. One word in four is, or nearly is, a value that a proof could be made of.
pub(super) fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let word = || {
        if random.u8(..4) != 0 {
            return random.u32(..);
        }
        let awkward = [dataflag::core::sentinel::SENTINEL, 0, u32::MAX, random.u32(..256)];
        awkward[random.usize(..4)] ^ if random.bool() { 0 } else { 0x5A5A_5A00 }
    };
    std::iter::repeat_with(word).flat_map(u32::to_le_bytes).take(len).collect()
}
