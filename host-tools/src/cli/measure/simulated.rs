//! Sending messages across the simulated fabric, to count their bytes and check them.

use super::player::differences;
use dataflag::core::ring::{Reader, Writer};
use dataflag::sim::{Fabric, Profile};
use dataflag::{Layout, Protocol, Result, window::Guarantees};

/// What the messages of [`send`] came to.
pub(crate) struct Counts {
    /// The bytes that the sender wrote for one message.
    pub wire_bytes: u64,
    /// The bytes of all messages that arrived wrong.
    pub wrong: u64,
}

/// Sends `rounds` messages of `size` bytes through one slot of `layout`.
pub(crate) fn send(
    layout: &Layout,
    guarantees: Guarantees,
    size: usize,
    rounds: usize,
) -> Result<Counts> {
    let ring = Layout::new(layout.protocol, 1, layout.slot_size.min(size.max(1)));
    let fabric = Fabric::new(1, ring.ring_size());
    let [inbox, outbox] = [(); 2].map(|()| fabric.port(Profile::new(guarantees)));
    let mut reader = Reader::<_, Protocol>::new(inbox, &ring, guarantees)?;
    let mut writer = Writer::<_, Protocol>::new(outbox.clone(), &ring, guarantees)?;
    let [mut message, mut received] = [(); 2].map(|()| vec![0; ring.slot_size]);
    let mut random = fastrand::Rng::with_seed(0);
    let (mut written, mut wrong) = (0, 0);
    // A long message is some full pieces and a last one. One full piece stands for all of them.
    let (full, last) = (size / ring.slot_size, size % ring.slot_size);
    for (len, pieces) in [(ring.slot_size, full), (last, usize::from(last != 0 || size == 0))] {
        for _ in (0..rounds).filter(|_| pieces != 0) {
            let piece = &mut message[..len];
            random.fill(piece);
            let before = outbox.counts().written_bytes;
            writer.write(piece)?;
            written += (outbox.counts().written_bytes - before) * pieces as u64;
            let len = std::iter::repeat_with(|| reader.try_read(&mut received))
                .find_map(Result::transpose);
            wrong += differences(piece, &received[..len.transpose()?.unwrap_or(0)]);
        }
    }
    Ok(Counts { wire_bytes: written / rounds.max(1) as u64, wrong })
}
