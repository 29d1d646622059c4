//! What runs inside the guest, through the library, on QEMU's `edu` device: a DMA engine with an interrupt.

use crate::support::{PATIENCE, provided, wait_for};
use dataflag::window::{AnyWindow, DmaInbox, HostWindow, OpenOptions, Transport, Window};
use std::time::{Duration, Instant};

const RAISE: usize = 0x60;
const ACKNOWLEDGE: usize = 0x64;
const SOURCE: usize = 0x80;
const DESTINATION: usize = 0x88;
const COUNT: usize = 0x90;
const COMMAND: usize = 0x98;
const RUNNING: u32 = 1;
const TO_HOST: u32 = 2;
/// Where the device's own buffer is, for its DMA engine.
const BUFFER: u64 = 0x4_0000;
const WORD: u32 = 0x600D_F00D;

fn open(options: &OpenOptions) -> AnyWindow {
    AnyWindow::open(&provided("DATAFLAG_EDU").to_str().unwrap().parse().unwrap(), options).unwrap()
}

/// Has the device copy one word.
fn copy(edu: &AnyWindow, from: u64, to: u64) {
    let command = RUNNING | if from == BUFFER { TO_HOST } else { 0 };
    for (register, value) in
        [(SOURCE, from), (DESTINATION, to), (COUNT, 4), (COMMAND, command.into())]
    {
        edu.store(register, value.try_into().unwrap()).unwrap();
    }
    wait_for("the copy", || (edu.load(COMMAND).unwrap() & RUNNING == 0).then_some(()));
}

/// Whether a sleep lasts its whole time, after at most a few that return at once.
fn is_quiet(sleeper: &mut dyn Transport) -> bool {
    let limit = Duration::from_millis(50);
    (0..5).any(|_| {
        let start = Instant::now();
        sleeper.sleep(limit);
        start.elapsed() >= limit
    })
}

/// Each interrupt must end the sleep of both halves of an end.
fn interrupts_wake(edu: &AnyWindow, window: &AnyWindow) {
    let mut sleepers = [(); 2].map(|()| window.transport().unwrap());
    for round in 0..3 {
        for sleeper in &mut sleepers {
            assert!(is_quiet(&mut **sleeper));
            assert_eq!(sleeper.wakes(), round != 0);
        }
        let start = Instant::now();
        std::thread::scope(|scope| {
            let asleep =
                sleepers.each_mut().map(|sleeper| scope.spawn(|| sleeper.sleep(PATIENCE / 2)));
            std::thread::sleep(Duration::from_millis(50));
            edu.store(RAISE, 1).unwrap();
            asleep.into_iter().for_each(|sleeper| sleeper.join().unwrap());
        });
        assert!(start.elapsed() < PATIENCE / 2);
        edu.store(ACKNOWLEDGE, 1).unwrap();
    }
}

#[test]
#[ignore = "card.rs runs it in the guest"]
fn vfio() {
    let edu = open(&OpenOptions::new());
    let [kept, withdrawn] = [(); 2].map(|()| DmaInbox::new(&edu, 512).unwrap());
    kept.enable_bus_mastering().unwrap();
    let (memory, address) = (withdrawn.window(), withdrawn.bus_address());
    kept.window().store(0, WORD).unwrap();
    copy(&edu, kept.bus_address(), BUFFER);
    copy(&edu, BUFFER, address);
    assert_eq!(memory.load(0), Ok(WORD));

    drop(withdrawn);
    copy(&edu, BUFFER, address + 4);
    copy(&edu, BUFFER, kept.bus_address() + 4);
    assert_eq!((memory.load(4), kept.window().load(4)), (Ok(0), Ok(WORD)));

    interrupts_wake(&edu, &kept.window());
}

#[test]
#[ignore = "card.rs runs it in the guest"]
fn uio() {
    let mut options = OpenOptions::new();
    options.interrupt = true;
    let edu = open(&options);
    interrupts_wake(&edu, &edu);
}
