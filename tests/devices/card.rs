//! Cards that write the host's inbox by DMA, in a guest that has an IOMMU.
//!
//! The RTL core's BAR is an `ivshmem` device's, and the guest's RAM is a file. The simulator
//! translates each bus address by the guest kernel's own IOMMU tables, and writes to that file.

use crate::guest::{Guest, Machine};
use crate::support::{Running, map, provided, wait_for};
use dataflag::core::link::Header;
use dataflag::core::wire::{address, link};
use dataflag::window::Window;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

const RTL: &str = "0000:00:05.0";
const EDU: &str = "0000:00:06.0";
const FIRMWARE: &str = "0000:00:07.0";
const CARD: &str = "vfio:00:05.0/2";
const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

struct Bench {
    guest: Guest,
    core: Running,
    folder: tempfile::TempDir,
}

impl Bench {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let mut cc = Command::new("cc");
        cc.args("-shared -fPIC -O1 -Wall -Wextra -Werror -o".split(' ')).arg(path("count.so"));
        assert!(cc.arg(format!("{PROJECT}/tests/devices/count.c")).status().unwrap().success());

        let mut machine = Machine::x86_64();
        machine.add_program(&env::current_exe().unwrap(), "bin/tests");
        machine.files.push((path("count.so"), "count.so".into()));
        machine.boot_options += " intel_iommu=on iommu=pt hugepages=8";
        machine
            .add("-machine memory-backend=ram -device intel-iommu,intremap=on -device edu,addr=6");
        machine.add(&format!("-monitor unix:{},server=on,wait=off", path("monitor").display()));
        machine.share("ram", "512M", &path("ram"));
        machine.share("bar", "1M", &path("bar"));
        machine.share("board", "16M", &path("board"));
        machine.add(
            "-device ivshmem-plain,memdev=bar,addr=5 -device ivshmem-plain,memdev=board,addr=7",
        );
        let mut guest = Guest::start(folder.path(), &machine);
        guest.run("mkdir /huge && mount -t hugetlbfs none /huge").ok();
        let modules = "irqbypass vfio vfio_virqfd vfio_iommu_type1 vfio-pci-core vfio-pci uio uio_pci_generic";
        guest
            .run(format!("for m in {modules}; do [ ! -e $m.ko ] || insmod $m.ko || exit; done"))
            .ok();

        let mut run = Command::new(format!("{PROJECT}/targets/rtl/run"));
        run.args(["--protocol", "signal", "--bar"])
            .arg(path("bar"))
            .arg("--memory")
            .arg(path("ram"));
        run.args(["--iommu", &context_entry(folder.path()).to_string()]);
        let core =
            Running(run.stderr(fs::File::create(path("core.log")).unwrap()).spawn().unwrap());
        let mut bench = Self { guest, core, folder };
        wait_for("the core to format its inbox", || {
            assert_eq!(bench.core.0.try_wait().unwrap(), None, "{}", bench.core_log());
            Header::read(&map(&bench.path("bar"))).ok()
        });
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn core_log(&self) -> String {
        fs::read_to_string(self.path("core.log")).unwrap()
    }

    fn ping(&mut self, window: &str) {
        self.guest
            .run(format!(
                "dataflag ping {window} -n 50 --bytes 1500 --timeout 60 --json 2>/tmp/said"
            ))
            .pinged(50);
    }

    /// Starts a ping that does not end, and waits until the card has sent it replies.
    fn start_traffic(&mut self) {
        let ping =
            format!("dataflag ping {CARD} -n 1G & echo $! > /tmp/pid; wait $!; echo code $?");
        self.guest.run(format!("({ping}) > /tmp/ping 2>&1 &")).ok();
        wait_for("traffic", || {
            let report = self.guest.run(format!("dataflag inspect {CARD} --json"));
            let report: serde_json::Value = serde_json::from_str(&report.text).ok()?;
            let ends = &report["link"]["ends"];
            (ends[0]["consumed"].as_u64()? > 0 && ends[1]["sent"].as_u64()? > 0).then_some(())
        });
    }

    fn await_end_of_traffic(&mut self, code: &str) -> String {
        self.guest
            .run("until grep -q code /tmp/ping; do sleep 0.1; done; cat /tmp/ping")
            .gives(0, code)
    }
}

/// The physical address of the RTL card's entry in the IOMMU's tables.
fn context_entry(folder: &Path) -> u64 {
    const ROOT_TABLE_REGISTER: &str = "fed90020";
    let mut monitor = UnixStream::connect(folder.join("monitor")).unwrap();
    writeln!(monitor, "xp /1gx 0x{ROOT_TABLE_REGISTER}").unwrap();
    let mut lines = BufReader::new(monitor).lines().map(Result::unwrap);
    let root = lines.find_map(|line| {
        let digits = line.split_once(&format!("{ROOT_TABLE_REGISTER}: 0x"))?.1;
        usize::from_str_radix(digits.trim(), 16).ok()
    });
    let bus_0 = map(&folder.join("ram")).load(root.unwrap() & !0xFFF).unwrap() & !0xFFF;
    u64::from(bus_0) + 16 * (5 << 3)
}

fn sysfs(device: &str) -> String {
    format!("/sys/bus/pci/devices/{device}")
}

/// Binds `driver` to a device in place of any other.
fn bind(guest: &mut Guest, device: &str, driver: &str) {
    let folder = sysfs(device);
    let unbind = format!("[ ! -e {folder}/driver ] || echo {device} > {folder}/driver/unbind");
    let probe = format!("echo {device} > /sys/bus/pci/drivers_probe");
    guest.run(format!("{unbind}; echo {driver} > {folder}/driver_override && {probe}")).ok();
}

#[test]
fn cards_write_the_hosts_inbox_by_bus_address() {
    let bench = &mut Bench::start();
    links_run_on_huge_pages(&mut bench.guest);
    huge_pages_serve_without_an_iommu(bench);
    vfio_gives_the_card_an_inbox(bench);
    a_killed_host_leaves_nothing_to_write_to(bench);
    a_reset_card_takes_the_address_again(bench);
    a_frame_takes_few_stores_and_no_read(bench);
    edu_shows_the_iommu_and_the_interrupts(&mut bench.guest);
    firmware_follows_the_exchange(bench);
}

fn links_run_on_huge_pages(guest: &mut Guest) {
    guest.run("dataflag init /huge/link --slots 4 --slot-size 1K").ok();
    guest.run("dataflag init /huge/link --offset 0x10040 --slots 4 --slot-size 1K --force").ok();
    for link in ["/huge/new", "/huge/link", "/huge/link --offset 0x10040"] {
        let receive = format!("dataflag recv {link} --timeout 60 > /tmp/copy &");
        guest
            .run(format!(
                "{receive} dataflag send {link} /uio.ko && wait $! && cmp /uio.ko /tmp/copy"
            ))
            .ok();
    }
    guest.run("dataflag init /huge/large --slots 64 --slot-size 1M").gives(1, "nr_hugepages");
    guest.run("rm /huge/*").ok();
}

fn huge_pages_serve_without_an_iommu(bench: &mut Bench) {
    let card = "pci:00:05.0/2";
    bench
        .guest
        .run(format!("dataflag ping {card} --dma /tmp/inbox"))
        .gives(2, "could be moved or freed");
    bench.ping(&format!("{card} --dma /huge/inbox"));
    bench.guest.run("cat /tmp/said").gives(0, "warning: if this process is killed");
    let report =
        bench.guest.run(format!("dataflag inspect {card} --dma /huge/inbox --json")).json();
    assert_eq!(report["link"]["ends"][0]["consumed"], 50, "{report}");

    bench.guest.run(format!("echo DMA > {}/iommu_group/type", sysfs(RTL))).ok();
    bench.guest.run(format!("dataflag ping {card} --dma /huge/inbox")).gives(1, "iommu=pt");
}

fn vfio_gives_the_card_an_inbox(bench: &mut Bench) {
    // The cure is taken as it is printed. The modules are loaded already.
    let refusal =
        bench.guest.run(format!("dataflag ping {CARD}")).gives(1, "not bound to vfio-pci");
    bench.guest.run(refusal.trim().split_once("modprobe vfio-pci; ").unwrap().1).ok();
    let listed = bench.guest.run("dataflag list").ok();
    let row = listed.lines().find(|row| row.contains(&format!("vfio:{RTL}/2"))).unwrap();
    assert!(row.contains("driver vfio-pci, IOMMU group "), "{row}");
    bench
        .guest
        .run(format!("su nobody -c 'dataflag ping {CARD}'"))
        .gives(1, "chown $USER /dev/vfio/");

    bench.ping(CARD);
    let bar = map(&bench.path("bar"));
    let withdrawal = bar.load(address::CHECK).unwrap();
    wait_for("the card to give its address back", || {
        (bar.load(address::SEEN) == Ok(withdrawal)).then_some(())
    });
    bench.ping(&format!("{CARD} --write-only --protocol signal --slots 4 --slot-size 1536"));
    bench.ping(&format!("{CARD} --dma /huge/inbox"));
    bench.guest.run("chown nobody /dev/vfio/* && chmod a+rw /dev/vfio/vfio").ok();
    bench
        .guest
        .run(format!("su nobody -c 'dataflag ping {CARD} -n 5 --timeout 60 --json'"))
        .pinged(5);
    assert!(!bench.core_log().contains("dropped"), "{}", bench.core_log());
}

fn a_killed_host_leaves_nothing_to_write_to(bench: &mut Bench) {
    bench.start_traffic();
    bench.guest.run(format!("dataflag ping {CARD}")).gives(1, "another process has the group");
    bench.guest.run(format!("dataflag list {CARD}")).gives(0, "side b's inbox alone");
    bench.guest.run("kill -9 $(cat /tmp/pid)").ok();
    bench.await_end_of_traffic("code 137");

    // The card still holds the address. A new greeting makes it write there.
    let before = bench.core_log().matches("dropped").count();
    let bar = map(&bench.path("bar"));
    bar.store(link::HELLO, 0x1234).unwrap();
    bar.store(link::AGREED, 0).unwrap();
    wait_for("the IOMMU to refuse a write", || {
        (bench.core_log().matches("dropped").count() > before).then_some(())
    });
    bench.ping(CARD);
}

fn a_reset_card_takes_the_address_again(bench: &mut Bench) {
    bench.start_traffic();
    let pid = bench.core.0.id().to_string();
    assert!(Command::new("sh").args(["-c", "kill -USR1 $0", &pid]).status().unwrap().success());
    // Only a card that has taken the repeated offer can tell the host of its restart.
    assert!(bench.await_end_of_traffic("code 3").contains("restart"));
    bench.ping(CARD);
}

/// The stores to the ring that each of some pings takes, and the reads of the BAR among them.
fn count(guest: &mut Guest, window: &str, ring: std::ops::Range<usize>) -> (usize, usize) {
    const PINGS: usize = 4;
    let counter = format!("RING_START={} RING_END={} LD_PRELOAD=/count.so", ring.start, ring.end);
    let ping = format!("dataflag ping {window} -n {PINGS} --bytes 1500 --timeout 60");
    let text = guest.run(format!("{counter} {ping}")).ok();
    let counts = text.split_once("counted ").unwrap().1.split_whitespace();
    let counts: Vec<usize> = counts.take(3).map(|count| count.parse().unwrap()).collect();
    assert!(counts[1] > 0, "the reads of the header were not seen");
    (counts[0].div_ceil(PINGS), counts[2])
}

fn a_frame_takes_few_stores_and_no_read(bench: &mut Bench) {
    let guest = &mut bench.guest;
    let ring = link::RING..1 << 20;
    assert_eq!(count(guest, CARD, ring.clone()), (375 + 3, 0));
    assert_eq!(count(guest, &format!("{CARD},wc --wide"), ring), (49 + 3, 0));

    // `line` needs an order, or else whole lines. A second process on one core gives those.
    let bar = "pci:00:07.0/2,wc --offset 2M";
    let claim = "--wide --atomic 64";
    guest
        .run(format!("dataflag init {bar} {claim} --protocol line --slots 1 --slot-size 1500"))
        .ok();
    guest.run(format!("dataflag echo {bar} {claim} > /dev/null 2>&1 & echo $! > /tmp/pid")).ok();
    let size = dataflag::Layout::new(dataflag::Protocol::LINE, 1, 1500).inbox_size();
    assert_eq!(count(guest, &format!("{bar} {claim}"), size + link::RING..2 * size).0, 2 * 27);
    guest.run("kill $(cat /tmp/pid); true").ok();
}

fn edu_shows_the_iommu_and_the_interrupts(guest: &mut Guest) {
    let run = |guest: &mut Guest, window: &str, test: &str| {
        guest
            .run(format!("DATAFLAG_EDU={window} tests --ignored --exact edu::{test}"))
            .gives(0, "1 passed");
    };
    bind(guest, EDU, "vfio-pci");
    run(guest, &format!("vfio:{EDU}/0"), "vfio");
    bind(guest, EDU, "uio_pci_generic");
    run(guest, "uio:0", "uio");

    let config = format!("{}/config", sysfs(EDU));
    guest
        .run(format!(
            "printf '\\6' | dd of={config} bs=1 seek=4 conv=notrunc && chmod a+rw /dev/uio0"
        ))
        .ok();
    guest.run("dataflag peek uio:0").gives(0, "0x010000ed");
    guest.run("dataflag peek /dev/uio0").gives(0, "0x010000ed");
    guest.run("dataflag inspect uio:0").gives(1, "not with a header");
    guest.run("su nobody -c 'dataflag inspect uio:0'").gives(1, "turns off bus mastering");
    guest.run("dataflag peek uio:0/1").gives(1, "not prefetchable; use pci:");
    guest.run(format!("od -An -tx1 -j4 -N1 {config}")).gives(0, "06");
}

fn firmware_follows_the_exchange(bench: &mut Bench) {
    let mut run = Command::new(format!("{PROJECT}/targets/firmware/run"));
    run.arg("--elf").arg(provided("DATAFLAG_ECHO_ELF").with_file_name("card"));
    run.arg("--ram").arg(bench.path("board")).stdout(Stdio::null()).stderr(Stdio::null());
    let _board = Running(run.spawn().unwrap());
    let bar = bench.guest.run(format!("sed -n '3s/ .*//p' {}/resource", sysfs(FIRMWARE))).ok();
    let bar = u64::from_str_radix(bar.trim().trim_start_matches("0x"), 16).unwrap();
    let board = map(&bench.path("board"));
    for offset in [0x2_0000, 0x4_0000] {
        bench.ping(&format!("pci:{FIRMWARE}/2 --dma mem:{:#x}", bar + offset));
        let withdrawal = board.load(address::CHECK);
        wait_for("the firmware to give its address back", || {
            (board.load(offset as usize + address::ACK) == withdrawal).then_some(())
        });
    }
}
