//! PCI BARs, UIO, physical memory and character devices, under a real kernel.

use crate::guest::{DEVICE, Guest};
use crate::support::{Board, map};
use dataflag::window::Window;

const BAR: &str = "pci:00:05.0/2";
/// A part of the board's RAM that its firmware leaves alone, off any page boundary.
const SPARE: usize = 0x60_0140;

/// One boot serves every check. Their order matters: a bound driver takes the BAR from sysfs and
/// `/dev/mem`, and lockdown is for good.
#[test]
fn every_window_reaches_the_firmware_from_a_linux_guest() {
    let mut board = Board::start();
    let guest = &mut Guest::boot(&board);
    let sysfs = format!("/sys/bus/pci/devices/{DEVICE}");
    let address = guest.run(format!("sed -n '3s/ .*//p' {sysfs}/resource")).ok();
    let address = u64::from_str_radix(address.trim().trim_start_matches("0x"), 16).unwrap();
    let (physical, character) =
        (format!("mem:{address:#x}"), format!("/dev/mem --offset {address:#x}"));

    errors_name_the_cure(guest, &sysfs, &physical);
    for (window, order) in [
        (BAR, "ordered"),
        ("pci:0000:00:05.0/2,wc", "fenced"),
        (&format!("{sysfs}/resource2_wc"), "fenced"),
        (&physical, "ordered"),
        (&character, "none"),
    ] {
        exchanges_messages(guest, window, order);
    }
    widths_arrive_as_written(guest, &board, &physical);
    nothing_is_written_unasked(guest, &board, address);
    inboxes_may_lie_apart(guest, &board, address);

    neighbours_are_left_alone(guest, address);

    let report = guest.run(format!("dataflag qualify {BAR} --time 5ms --json")).json();
    assert_eq!(report["directions"][1]["stated"]["atomic"], 4);

    guest.run("insmod /uio.ko && insmod /uio_cif.ko").ok();
    guest.run("echo 1af4 1110 > /sys/bus/pci/drivers/hilscher/new_id").ok();
    exchanges_messages(guest, "uio:0/1", "ordered");
    let spare = format!("uio:0/1 --offset {SPARE}");
    guest
        .run(format!("dataflag init {spare} --protocol sentinel --slots 4 --slot-size 1K --force"))
        .ok();
    copies(guest, &spare, &spare);
    guest.run("dataflag peek /dev/uio0 --offset 0x1000").gives(1, "map 0 of UIO device 0 has");
    guest.run(format!("dataflag peek {BAR}")).gives(1, "unbind the driver");
    guest.run("dataflag peek uio:0/1 --offset 17M").gives(1, "past its end");
    everything_is_listed(guest, address);
    guest.run(format!("echo {DEVICE} > {sysfs}/driver/unbind")).ok();

    a_stopped_board_is_told_from_a_dead_link(guest, &mut board);
    guest.run("echo integrity > /sys/kernel/security/lockdown").ok();
    for window in [BAR, &physical] {
        guest.run(format!("dataflag peek {window}")).gives(1, "kernel lockdown");
    }
}

fn errors_name_the_cure(guest: &mut Guest, sysfs: &str, physical: &str) {
    for (arguments, code, cure) in [
        ("pci:00:1e.0/0", 1, "there is no PCI device 0000:00:1e.0"),
        ("pci:00:05.0/4", 1, "choose a memory BAR: 0, 2"),
        ("pci:00:1f.2/4", 1, "is an I/O-port BAR, which cannot be mapped; choose a memory BAR: 5"),
        ("pci:00:05.0/0,wc", 1, "drop ,wc"),
        ("pci:00:05.0/2 --offset 16M --size 4", 1, "has 16777216 B, so 0x1000004 is past its end"),
        ("pci:00:05.0/2 --offset 2", 2, "multiple of 4"),
        ("uio:0/1", 1, "bind a UIO driver"),
        ("mem:0x4000000", 1, "reserve the range at boot"),
        ("/dev/null", 1, "its driver does not let it be mapped"),
        ("probe:Cortex-M4@0x20000000", 1, "no debug probe is plugged in"),
    ] {
        guest.run(format!("dataflag inspect {arguments}")).gives(code, cure);
    }
    guest.run(format!("su nobody -c 'dataflag ping {BAR}'")).gives(1, "udev rule");
    guest.run(format!("su nobody -c 'dataflag ping {physical}'")).gives(1, "run as root");

    // Firmware may leave a device with its decoding off. The cure is taken as it is printed.
    guest.run(format!("printf '\\0' | dd of={sysfs}/config bs=1 seek=4 conv=notrunc")).ok();
    let refusal = guest.run(format!("dataflag ping {BAR}")).gives(1, "is not enabled");
    guest.run(refusal.trim().split_once("as root: ").unwrap().1).ok();
}

fn exchanges_messages(guest: &mut Guest, window: &str, order: &str) {
    for bytes in [13, 4093] {
        guest
            .run(format!("dataflag ping {window} -n 100 --bytes {bytes} --timeout 60 --json"))
            .pinged(100);
    }
    let report = guest.run(format!("dataflag inspect {window} --interval 10ms --json")).json();
    let host = &report["link"]["ends"][0];
    assert_eq!((&host["state"], &host["sent"]), (&"closed".into(), &100.into()), "{report}");

    guest.run(format!("dataflag dump {window} --interval 10ms -o /tmp/dump")).ok();
    guest.run("dataflag inspect /tmp/dump").gives(0, "link: auto, 4 slots");
    // Words are all that these windows write, whatever is claimed.
    let unsound = format!("dataflag init {window} --protocol line --atomic 64 --order fenced");
    guest.run(unsound).gives(2, "unsound with atomic 4 B");
    let stated = format!("dataflag qualify {window} --time 0");
    guest.run(stated).gives(0, &format!("stated:      atomic 4 B, order {order}"));
}

fn widths_arrive_as_written(guest: &mut Guest, board: &Board, physical: &str) {
    let at = 0x50_0FF8;
    guest.run(format!("dataflag poke {BAR} {at} 0x0807060504030201 -w 64")).ok();
    guest.run(format!("dataflag poke {BAR},wc 8 0x0C0B0A09 --offset {at}")).ok();
    guest.run(format!("dataflag poke {physical} {} 0x0E0D -w 16", at + 12)).ok();
    guest.run(format!("dataflag poke {physical} {} 15 -w 8", at + 15)).ok();
    assert_eq!(board.bytes(at, 16), [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 0, 15]);
    guest.run(format!("dataflag peek {physical} {} -n 2", at + 4)).gives(0, "08070605 0c0b0a09");
}

fn nothing_is_written_unasked(guest: &mut Guest, board: &Board, address: u64) {
    let ram = map(&board.ram);
    for (word, code, reason) in [
        (0, 3, "to be formatted"),
        (0x0BAD_F00D, 1, "not a dataflag window"),
        (u32::MAX, 3, "all ones"),
    ] {
        ram.fill(SPARE, 8192, word).unwrap();
        for window in
            [format!("{BAR} --offset {SPARE}"), format!("mem:{:#x}", address + SPARE as u64)]
        {
            guest.run(format!("dataflag ping {window} --timeout 50ms")).gives(code, reason);
            assert_ne!(guest.run(format!("dataflag qualify {window}")).code, 0);
        }
        let peer = format!("--peer-window {BAR} --peer-offset {SPARE}");
        guest.run(format!("dataflag ping {BAR} {peer} --timeout 50ms")).gives(code, reason);
        guest.run(format!("dataflag init mem:{:#x}", address + SPARE as u64)).gives(2, "how much");
        assert_eq!(board.bytes(SPARE, 8192), word.to_le_bytes().repeat(2048));
    }
}

fn inboxes_may_lie_apart(guest: &mut Guest, board: &Board, address: u64) {
    let peer = format!("--peer-window {BAR},wc --peer-offset {}", board.inbox_size());
    guest
        .run(format!("dataflag ping mem:{address:#x} {peer} -n 50 --timeout 60 --json"))
        .pinged(50);
    let report = guest.run(format!("dataflag inspect mem:{address:#x} {peer} --json")).json();
    let ends = &report["link"]["ends"];
    assert_eq!((&ends[0]["sent"], &ends[1]["consumed"]), (&50.into(), &50.into()), "{report}");

    // A BAR one way, and the host's own memory the other.
    let device = format!("mem:{:#x}", address + SPARE as u64);
    let host = format!("/dev/shm/inbox --peer-window {device}");
    guest.run(format!("dataflag init {host} --slots 4 --slot-size 1K")).ok();
    copies(guest, &host, &format!("{device} --peer-window /dev/shm/inbox"));
}

fn neighbours_are_left_alone(guest: &mut Guest, address: u64) {
    // The firmware's link starts at 0, and holds no lock.
    let geometry = "--slots 4 --slot-size 1K --force";
    for inside in [format!("{BAR} --offset 0x1000"), format!("mem:{:#x}", address + 0x1000)] {
        guest.run(format!("dataflag init {inside} {geometry}")).gives(2, "neighbour at 0x0 ");
    }
    let before = format!("{BAR} --offset {}", SPARE - 0x140);
    guest.run(format!("dataflag init {before} {geometry}")).gives(2, "neighbour at 0x600140 ");
    guest.run(format!("dataflag list {BAR}")).gives(0, "--offset 0x600140");
    guest.run(format!("dataflag inspect {BAR} --interval 10ms")).gives(0, "--offset 0x600140");
}

fn copies(guest: &mut Guest, a: &str, b: &str) {
    let receive = format!("dataflag recv {b} --timeout 60 > /tmp/copy &");
    let send = format!("dataflag send {a} /uio.ko --timeout 60");
    guest.run(format!("{receive} {send} && wait $! && cmp /uio.ko /tmp/copy")).ok();
}

fn everything_is_listed(guest: &mut Guest, address: u64) {
    let listed = guest.run("dataflag list").gives(0, "debug probes: none");
    for row in [
        format!("pci:{DEVICE}/2 16 MiB 1af4:1110 at {address:#x}, takes ,wc, driver hilscher"),
        format!("uio:0/1 16 MiB CIF_??? at {address:#x}"),
        "/dev/shm/inbox".to_owned(),
    ] {
        assert!(listed.split_whitespace().collect::<Vec<_>>().join(" ").contains(&row), "no {row}");
    }
}

fn a_stopped_board_is_told_from_a_dead_link(guest: &mut Guest, board: &mut Board) {
    guest.run(format!("(dataflag ping {BAR} -n 1G; echo code $?) > /tmp/ping 2>&1 &")).ok();
    guest.run(format!("until dataflag inspect {BAR} | grep -q flowing; do :; done")).ok();
    guest.run(format!("dataflag ping {BAR},wc")).gives(2, "already in use");

    board.halt();
    guest.run(format!("dataflag inspect {BAR}")).gives(0, "firmware hung: the heartbeat of side b");

    // A dead link reads as all ones, and drops the writes that would change that.
    let (ram, size) = (map(&board.ram), 2 * board.inbox_size());
    ram.fill(0, size, u32::MAX).unwrap();
    guest
        .run("until grep -q code /tmp/ping; do sleep 0.1; done; cat /tmp/ping")
        .gives(0, "link down");
    guest.run("cat /tmp/ping").gives(0, "code 3");
    // All of the BAR, since `inspect` would otherwise find the neighbour.
    ram.fill(0, ram.size(), u32::MAX).unwrap();
    guest.run(format!("dataflag inspect {BAR}")).gives(3, "link down");
}
