//! Pins the bytes that docs/group-format.md describes.

use dataflag::core::group::{Header, Status, format};
use dataflag::core::wait::Polls;
use dataflag::group::{Buffers, Collective, Layout, Reduction, local};
use dataflag::window::{Memory, Window};
use dataflag::{Config, Protocol};

const LAYOUT: Layout = Layout::new(2, Protocol::LINE).with_slots(2, 56).with_lla2a_size(12);

fn words<const N: usize>(window: &impl Window, at: usize) -> [u32; N] {
    std::array::from_fn(|index| window.load(at + 4 * index).unwrap())
}

#[test]
fn a_group_writes_the_documented_bytes() {
    let memory = Memory::<4096>::new();
    let window = memory.window();
    format(&window, &LAYOUT).unwrap();
    let header = [
        0x474C_4644,
        0x0102_0001,
        0,
        0x0040_0201,
        2,
        56,
        0x0020_0040,
        1,
        2048,
        2,
        12,
        0,
        0,
        0,
        0,
        0x6A53_B65D,
    ];
    assert_eq!((LAYOUT.window_size(), words(&window, 2048)), (4096, header));

    let mut groups = local::join(vec![window; 2], Config::new()).unwrap();
    local::run(groups.iter_mut().map(async |group| {
        let (mut data, mut wait) = ([7u32, 8 + group.rank() as u32], Polls(100));
        let max = Collective::all_reduce(Buffers::in_place(&mut data), Reduction::Max);
        group.start(max, &mut wait).await.unwrap();
        group.lla2a().unwrap().start_exchange(|_| b"hello", |_, _| (), &mut wait).await.unwrap();
    }));
    // Rank 1's lane for rank 0. Slot 0 had the empty message of joining.
    let lane = 2048 + 512;
    let opening = [0x0100_1232, 0, 2, 0, 2, 0, 7, 8, 0, 0, 0, 0, 0, 0, 32, 2];
    assert_eq!(words(&window, lane + 512 + 64), opening);
    assert_eq!(words(&window, lane + 1024 + 128), [5, 1, 0x6C6C_6568, 1, 0x6F, 1, 0, 1]);
    assert_eq!((words(&window, 2048 + 128), words(&window, 2048 + 136)), ([2], [0x0200_101D, 0]));

    groups[0].abort();
    assert_eq!(
        words(&window, 192),
        [4, 0, 0x0200_101D, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xCA26_E176]
    );
    assert_eq!(words::<14>(&window, lane + 1024), words(&window, 192));
}

#[test]
fn a_damaged_header_is_refused_and_no_control_block_panics() {
    let memory = Memory::<4096>::new();
    let window = memory.window();
    format(&window, &LAYOUT).unwrap();
    for (at, bit) in (0..256).step_by(4).flat_map(|at| (0..32).map(move |bit| (at, 1 << bit))) {
        let word = window.load(at).unwrap();
        window.store(at, word ^ bit).unwrap();
        assert_eq!(Header::read(&window).is_err(), at < 64, "bit {bit:#x} at {at}");
        assert_eq!(Status::read(&window).is_err(), at < 64);
        window.store(at, word).unwrap();
    }
}
