//! A 32-bit Arm host, as on a Zynq, whose peer is in physical memory that the kernel does not use.

use crate::guest::{Guest, Machine};
use crate::support::{BINARY, Running, provided};
use std::process::Command;

/// The link lies above 2 GiB, where a signed 32-bit offset ends. RAM starts at 1 GiB.
const ADDRESS: u64 = 0x8000_1000;

#[test]
#[ignore = "tests/suites/devices-armv7 builds what it needs"]
fn an_armv7_host_pings_through_physical_memory() {
    let folder = tempfile::tempdir().unwrap();
    let ram = folder.path().join("ram");
    let mut machine = Machine::new("qemu-system-arm", provided("DATAFLAG_ARMV7_GUEST"));
    machine.files.push((provided("DATAFLAG_ARMV7_BINARY"), "bin/dataflag".into()));
    for library in ["ld-linux-armhf.so.3", "libc.so.6", "libm.so.6", "libgcc_s.so.1"] {
        machine
            .files
            .push((provided("DATAFLAG_ARMV7_LIBRARIES").join(library), format!("lib/{library}")));
    }
    machine.boot_options += " mem=384M loglevel=1 shell=/dev/ttyAMA0";
    machine.add("-M virt,highmem=off,memory-backend=ram -cpu cortex-a15 -m 1280");
    machine.share("ram", "1280M", &ram);
    let guest = &mut Guest::start(folder.path(), &machine);

    let offset = (ADDRESS - (1 << 30)).to_string();
    let physical = format!("mem:{ADDRESS:#x}");
    guest.run(format!("dataflag init {physical} --slots 4 --slot-size 2K")).ok();
    for window in [physical, format!("/dev/mem --offset {ADDRESS:#x}")] {
        let mut echo = Command::new(BINARY);
        let _echo =
            Running(echo.arg("echo").arg(&ram).args(["--offset", &offset]).spawn().unwrap());
        guest
            .run(format!("dataflag ping {window} -n 50 --bytes 1500 --timeout 60 --json"))
            .pinged(50);
        guest
            .run(format!("dataflag inspect {window} --interval 10ms"))
            .gives(0, "link: auto, 4 slots");
    }
    guest.run("dataflag bench moe -g 2 -n 1 -w 0 --tokens 2 --hidden 8 --experts 4 --top-k 2").ok();
}
