use super::{Queue, Sink};
use proptest::prelude::*;
use std::{vec, vec::Vec};

/// Records each put.
#[derive(Default)]
struct Puts {
    puts: Vec<(u64, Vec<u8>)>,
    /// Where in this process lies the data of each put that has not been reclaimed.
    in_progress: Vec<core::ops::Range<*const u8>>,
    fails: bool,
}

impl Sink for Puts {
    type Error = ();

    fn put(&mut self, address: u64, data: &[u8]) -> Result<(), ()> {
        assert!(!data.is_empty() && data.len().is_multiple_of(4));
        let new = data.as_ptr_range();
        let reused = self.in_progress.iter().any(|old| old.start < new.end && new.start < old.end);
        assert!(!reused, "storage was reused before it was reclaimed");
        if self.fails {
            return Err(());
        }
        self.in_progress.push(new);
        self.puts.push((address, data.to_vec()));
        Ok(())
    }

    fn reclaim(&mut self) -> Result<(), ()> {
        self.in_progress.clear();
        Ok(())
    }
}

/// The puts that `blocks` ordered `line` blocks take.
fn puts_for_lines(mut queue: Queue<Vec<u8>>, blocks: u64) -> usize {
    let mut sink = Puts::default();
    for at in (0..blocks).map(|block| 64 * block) {
        queue.write(&mut sink, at, &[1; 9]).unwrap();
        queue.fill(&mut sink, at + 12, 48, 0).unwrap();
        queue.release();
        queue.write(&mut sink, at + 60, &[2; 4]).unwrap();
    }
    queue.flush(&mut sink).unwrap();
    sink.puts.len()
}

#[test]
fn a_flag_shares_a_put_only_if_that_is_atomic_or_ascends() {
    let queue = |atomic| Queue::new(vec![0; 4096], atomic).unwrap();
    assert_eq!(puts_for_lines(queue(4), 1), 2);
    assert_eq!(puts_for_lines(queue(32), 1), 2);
    assert_eq!(puts_for_lines(queue(64), 1), 1);
    assert_eq!(puts_for_lines(queue(4), 27), 28);
    assert_eq!(puts_for_lines(queue(4).ascending(true), 27), 1);
}

#[test]
fn the_end_of_the_storage_does_not_split_a_run_that_fits() {
    let (mut queue, mut sink) = (Queue::new([0; 100], 4).unwrap(), Puts::default());
    for _ in 0..10 {
        queue.write(&mut sink, 0, &[1; 32]).unwrap();
        queue.write(&mut sink, 32, &[2; 32]).unwrap();
        queue.flush(&mut sink).unwrap();
    }
    assert_eq!(sink.puts, vec![(0, [[1; 32], [2; 32]].concat()); 10]);
}

#[test]
fn storage_must_hold_a_unit() {
    assert!(Queue::new([0; 63], 64).is_none());
    assert!(Queue::new([0; 64], 2).is_none());
    assert!(Queue::new([0; 64], 24).is_none());
}

#[test]
fn a_failed_run_is_not_sent_again() {
    let mut queue = Queue::new([0; 64], 4).unwrap();
    let mut sink = Puts { fails: true, ..Puts::default() };
    queue.write(&mut sink, 0, b"lost").unwrap();
    assert_eq!(queue.flush(&mut sink), Err(()));
    sink.fails = false;
    queue.write(&mut sink, 4, b"kept").unwrap();
    queue.flush(&mut sink).unwrap();
    assert_eq!(sink.puts, [(4, b"kept".to_vec())]);
}

/// One word as it was written, with the number of its write and of the releases before that.
struct Written {
    address: u64,
    bytes: [u8; 4],
    write: usize,
    releases: usize,
}

proptest! {
    #[test]
    fn puts_keep_the_words_their_order_their_units_and_every_release(
        atomic in (2..8u32).prop_map(|log| 1usize << log),
        spare in 0..200usize,
        ascending: bool,
        direct in prop_oneof![Just(usize::MAX), 0..150usize],
        writes in prop::collection::vec(
            (prop::option::weighted(0.3, 0..64u64), 0..150usize, any::<bool>(), any::<bool>()),
            0..30,
        ),
    ) {
        let queue = Queue::new(vec![0xEE; atomic + spare], atomic).unwrap();
        let (mut queue, mut sink) = (queue.ascending(ascending).direct_from(direct), Puts::default());
        let (mut address, mut releases, mut written) = (0, 0, Vec::new());
        for (write, (jump, len, is_fill, release)) in writes.into_iter().enumerate() {
            address = jump.map_or(address, |word| 4 * word);
            let mut data: Vec<u8> = (0..len).map(|index| (index + write) as u8 | 1).collect();
            if is_fill {
                data = [1, 2, 3, write as u8].repeat(len / 4);
                let value = u32::from_le_bytes([1, 2, 3, write as u8]);
                queue.fill(&mut sink, address, data.len(), value).unwrap();
            } else {
                queue.write(&mut sink, address, &data).unwrap();
            }
            data.resize(data.len().next_multiple_of(4), 0);
            for &bytes in data.as_chunks().0 {
                written.push(Written { address, bytes, write, releases });
                address += 4;
            }
            if release {
                queue.release();
                releases += 1;
            }
        }
        queue.flush(&mut sink).unwrap();

        let unit = |word: &Written| word.address / atomic as u64;
        let mut rest = &written[..];
        for (address, data) in &sink.puts {
            let (words, after) = rest.split_at(data.len() / 4);
            for ((at, bytes), word) in (*address..).step_by(4).zip(data.chunks(4)).zip(words) {
                prop_assert_eq!((at, bytes), (word.address, &word.bytes[..]));
            }
            let (first, last) = (&words[0], &words[words.len() - 1]);
            prop_assert!(ascending || first.releases == last.releases || unit(first) == unit(last));
            if let Some(next) = after.first() {
                prop_assert!(next.write != last.write || unit(next) != unit(last));
            }
            rest = after;
        }
        prop_assert!(rest.is_empty());
    }
}
