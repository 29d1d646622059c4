//! What the shortcut and the vector loops of bare RAM must not leave out.

use crate::support::{connect, fault, noise};
use dataflag::core::{Fault, link};
use dataflag::window::{Memory, Window};
use dataflag::{Layout, Protocol, Side};

/// Where an inbox has its receiver's seal, and its first slot.
const SEAL: usize = 192;
const RING: usize = 512;

#[test]
fn a_short_message_in_a_wiped_inbox_is_not_delivered() {
    for (protocol, len) in [Protocol::Auto, Protocol::LINE].into_iter().zip([8, 200]) {
        let memory = Memory::<8192>::new();
        let [(mut tx, _), (_, mut rx)] =
            connect(&[memory.window(); 2], &Layout::new(protocol, 2, 200));
        assert!(tx.try_send(&noise(len, 1)).unwrap());
        link::inbox(&memory.window(), Side::B).unwrap().store(SEAL, 0).unwrap();
        assert_eq!(fault(rx.try_recv(&mut [0; 200])), (Fault::Wiped, 0), "{protocol}");
    }
}

#[test]
fn a_length_that_fits_the_lines_and_the_buffer_but_not_the_slot_is_corrupt() {
    for (capacity, claimed) in [(8, 40), (100, 110)] {
        let memory = Memory::<8192>::new();
        let [(mut tx, _), (_, mut rx)] =
            connect(&[memory.window(); 2], &Layout::new(Protocol::LINE, 2, capacity));
        assert!(tx.try_send(&noise(capacity, 1)).unwrap());
        link::inbox(&memory.window(), Side::B).unwrap().store(RING + 56, claimed).unwrap();
        assert_eq!(fault(rx.try_recv(&mut [0; 200])), (Fault::Corrupt, 0), "{claimed}");
    }
}

#[test]
fn every_byte_of_a_block_is_written_whatever_was_there() {
    for protocol in [Protocol::LINE, Protocol::LL128, Protocol::TFF] {
        let layout = Layout::new(protocol, 1, 2000);
        let [clean, dirty] = [0, 0xEEEE_EEEE].map(|stale| {
            let (memory, mut slot) = (Memory::<8192>::new(), vec![0; layout.ring_size()]);
            let [(mut tx, _), _] = connect(&[memory.window(); 2], &layout);
            let inbox = link::inbox(&memory.window(), Side::B).unwrap();
            inbox.fill(RING, slot.len(), stale).unwrap();
            assert!(tx.try_send(&noise(2000, 1)).unwrap());
            inbox.read(RING, &mut slot).map(|()| slot).unwrap()
        });
        assert!(clean == dirty, "{protocol}");
    }
}
