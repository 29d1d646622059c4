//! Replaying the wire vectors: a kernel reads each one's bytes, and must write the same.

use super::instance::{Instance, WARP_BUFFER};
use super::{Kernels, echo::Link};
use crate::{error::bail, measure::player::differences};
use dataflag::core::{block::MAX_SIZE as BLOCK, wire::link::RING};
use dataflag::cuda::Setup;
use dataflag::window::{Guarantees, Order, Window};
use dataflag::{Layout, Protocol, Result};

/// What a sender writes for one message.
#[derive(Clone, Debug)]
pub(crate) struct Vector {
    /// The line that starts it.
    pub title: String,
    /// The link that it is the first message of.
    pub setup: Setup,
    payload: Vec<u8>,
    /// Bytes, and their offset in the ring.
    writes: Vec<(usize, Vec<u8>)>,
}

impl Vector {
    /// Reads the format of `tests/vectors/slots.txt`.
    pub(crate) fn parse_all(text: &str) -> Result<Vec<Self>> {
        let mut vectors = Vec::new();
        for (index, line) in text.lines().enumerate() {
            if Self::parse_line(line, &mut vectors).is_none() {
                bail!(Usage, "line {} is no part of a wire vector", index + 1);
            }
        }
        Ok(vectors)
    }

    fn parse_line(line: &str, vectors: &mut Vec<Self>) -> Option<()> {
        let hex = |text: &str| -> Option<Vec<u8>> {
            let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
            (0..text.len()).step_by(2).map(byte).collect()
        };
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            _ if line.starts_with('#') => {}
            ["vector", protocol, atomic, order, slot_size, epoch, len] => {
                let order = Order::ALL.into_iter().find(|known| known.name() == order)?;
                let layout = Layout::new(protocol.parse().ok()?, 1, slot_size.parse().ok()?);
                let mut setup = Setup::new(layout.with_epochs(32, epoch.parse().ok()?));
                setup.guarantees = Guarantees::try_new(atomic.parse().ok()?, order).ok()?;
                setup.layout.check().ok()?;
                let len = len.parse().ok().filter(|&len| len <= layout.slot_size)?;
                let payload = (0..len).map(|index| (7 * index + 1) as u8).collect();
                vectors.push(Self { title: line.into(), setup, payload, writes: Vec::new() });
            }
            ["payload", bytes] => vectors.last_mut()?.payload = hex(bytes)?,
            ["at", offset, bytes] => {
                let vector = vectors.last_mut()?;
                let offset: usize = offset.parse().ok()?;
                let bytes = hex(bytes)?;
                let inside = offset.checked_add(bytes.len())? <= vector.setup.layout.ring_size();
                (inside && offset.is_multiple_of(4))
                    .then(|| vector.writes.push((offset, bytes)))?;
            }
            _ => return None,
        }
        Some(())
    }

    /// A single warp, and a whole block.
    fn instances(&self) -> [Instance; 2] {
        [2048, usize::MAX].map(|wire| Instance::echo(self.setup.layout.protocol, wire))
    }
}

impl Kernels {
    /// The bytes that a kernel gets wrong in each of `vectors`; none for one that it does not speak.
    pub(crate) fn replay(&mut self, vectors: &[Vector]) -> Result<Vec<Option<u64>>> {
        let spoken = |vector: &&Vector| vector.setup.check().is_ok();
        let instances: Vec<_> = vectors.iter().filter(spoken).flat_map(Vector::instances).collect();
        self.prepare(&instances)?;
        let mut replay = |vector: &Vector| -> Result<u64> {
            vector.instances().iter().map(|instance| self.echo_once(vector, instance)).sum()
        };
        vectors.iter().map(|vector| spoken(&vector).then(|| replay(vector)).transpose()).collect()
    }

    fn echo_once(&mut self, vector: &Vector, instance: &Instance) -> Result<u64> {
        let layout = vector.setup.layout;
        let len = layout.slot_size.min(WARP_BUFFER);
        let Link { mut rx, mut server, .. } =
            self.serve::<Protocol>(&vector.setup, instance, len, 1)?;
        let window = server.end.window().clone();
        let (mut expected, mut seen) = (vec![0; layout.ring_size()], vec![0; layout.ring_size()]);
        window.read(RING, &mut expected)?;
        for (offset, bytes) in &vector.writes {
            window.write(layout.inbox_size() + RING + offset, bytes)?;
        }
        // The kernel answers what is there, and ends when it finds no more.
        server.job.timeout = 1;
        server.start()?;
        server.wait()?;
        window.read(RING, &mut seen)?;

        // A sender may write any padding up to the end of a block, so that is not compared.
        for (offset, bytes) in &vector.writes {
            let padding = offset + bytes.len()
                ..seen.len().min((offset + bytes.len()).next_multiple_of(BLOCK));
            expected[padding.clone()].copy_from_slice(&seen[padding]);
        }
        for (offset, bytes) in &vector.writes {
            expected[*offset..][..bytes.len()].copy_from_slice(bytes);
        }
        let mut reply = vec![0; layout.slot_size];
        let len = rx.try_recv(&mut reply).ok().flatten();
        let delivered = len.map_or(1, |len| differences(&vector.payload, &reply[..len]));
        Ok(differences(&expected, &seen) + delivered)
    }
}
