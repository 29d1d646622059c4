//! Blocks in a layout that is not ours.

use crate::support::ORDERED;
use dataflag::core::foreign::{Counts, Error, Format, Reader};
use dataflag::sim::{Fabric, Mishap, Profile};
use dataflag::window::{Guarantees, Memory, Order, Window};

#[test]
fn a_leading_flag_needs_an_atomic_block() {
    let memory = Memory::<2048>::new();
    let open = |format, guarantees| Reader::new(memory.window(), format, guarantees).map(drop);
    assert_eq!(
        open(Format::new(512, 0, 4), Guarantees::new(256, Order::Ordered)),
        Err(Error::Unsound)
    );
    assert_eq!(open(Format::new(512, 0, 4), Guarantees::new(512, Order::None)), Ok(()));
    assert_eq!(
        open(Format::new(512, 508, 4), Guarantees::new(4, Order::Fenced)),
        Err(Error::Unsound)
    );
    assert_eq!(
        open(Format::new(8, 7, 1), ORDERED),
        Err(Error::Ambiguous),
        "256 blocks and a flag of 8 bits"
    );
    assert!(matches!(open(Format::new(16, 15, 2), ORDERED), Err(Error::Invalid(_))));
}

#[test]
fn follows_a_counter_through_its_wrap_on_the_hostile_fabric() {
    let cases = [
        (0, 1, Counts::Blocks, 250, 3),
        (6, 2, Counts::Laps, 0xFFFD, 1),
        (8, 8, Counts::Blocks, u64::MAX - 8, 2),
    ];
    for (offset, width, counts, first, step) in cases {
        let (fabric, guarantees) = (Fabric::new(2, 4 * 32), Guarantees::new(32, Order::None));
        let [hardware, host] = [(); 2].map(|()| fabric.port(Profile::new(guarantees)));
        let format = Format::new(32, offset, width).counting(counts, first, step);
        let mut reader = Reader::new(host, format, guarantees).unwrap();
        reader.reset().unwrap();
        for number in 0..300u64 {
            let (mut block, mut got) = ([number as u8 | 1; 32], [0; 32]);
            let flag =
                first.wrapping_add(step * if counts == Counts::Laps { number / 4 } else { number });
            block[offset..][..width].copy_from_slice(&flag.to_le_bytes()[..width]);
            assert_eq!(reader.try_read(&mut got), Ok(false));
            hardware.write(number as usize % 4 * 32, &block).unwrap();
            assert!((0..100_000).any(|_| reader.try_read(&mut got).unwrap()), "block {number}");
            assert_eq!(got, block);
        }
    }
}

#[test]
fn a_dead_link_is_no_flag_of_all_ones() {
    let port = Fabric::new(1, 64).port(Profile::new(ORDERED));
    let format = Format::new(16, 15, 1).counting(Counts::Blocks, 0xFF, 1);
    let mut reader = Reader::new(port.clone(), format, ORDERED).unwrap();
    port.inject(Mishap::LinkDown, 0);
    assert_eq!(reader.try_read(&mut [0; 16]), Ok(false));
}
