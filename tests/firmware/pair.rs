//! A Cortex-M and a RISC-V core that share their RAM, and ring each other's doorbells.

use crate::board::{Process, Ram, eventually, image, stdout};
use std::{fs, path::PathBuf, process::Command};

/// One core, whose UART leads to the other's.
struct Core<'a> {
    ram: &'a Ram,
    target: &'a str,
    elf: PathBuf,
    uart: String,
}

impl Core<'_> {
    fn boot(&self) -> Process {
        self.ram.boot_with(self.target, &self.elf, &["-serial", &self.uart])
    }
}

/// The pinger and the echo, in `ram`.
fn cores<'a>(ram: &'a Ram, pinger: &'a str, echo: &'a str) -> [Core<'a>; 2] {
    let path = |name: &str| ram.folder.path().join(name);
    stdout(Command::new("mkfifo").args([path("pinger.in"), path("echo.in")]));
    fs::hard_link(path("pinger.in"), path("echo.out")).unwrap();
    fs::hard_link(path("echo.in"), path("pinger.out")).unwrap();
    [(pinger, "pinger"), (echo, "echo")].map(|(target, app)| {
        let uart = format!("pipe:{}", path(app).display());
        Core { ram, target, elf: image(target, app), uart }
    })
}

/// Waits until the pinger has verified many replies in a session after `former`, and returns that.
///
/// It has no timer, so this also shows that the doorbell wakes it.
fn await_traffic(pinger: &Core<'_>, former: u32) -> u32 {
    const SESSION: u64 = 192;
    const RECEIVED: u64 = 196;
    let session = eventually("replies in a new session", || {
        let session = pinger.ram.word(SESSION);
        (![0, former].contains(&session) && pinger.ram.word(RECEIVED) > 500).then_some(session)
    });
    pinger.ram.await_log(&pinger.elf, "verified 65536 B");
    session
}

fn check(pinger: &str, echo: &str) {
    for echo_first in [true, false] {
        let ram = Ram::new();
        let [pinger, echo] = cores(&ram, pinger, echo);
        let (first, second) = if echo_first { (&echo, &pinger) } else { (&pinger, &echo) };

        // A cold start. Each core logs at once, so the order is certain.
        let mut running = vec![first.boot()];
        ram.await_log(&first.elf, "INFO");
        running.push(second.boot());
        let mut session = await_traffic(&pinger, 0);

        // Both stop in mid-stream, and start again over all that they left.
        running.clear();
        let hello = if echo_first { 256 } else { 256 + u64::from(ram.word(32)) };
        let old = ram.word(hello);
        running.push(first.boot());
        eventually("the first core to greet", || (ram.word(hello) != old).then_some(()));
        running.push(second.boot());
        session = await_traffic(&pinger, session);

        // One is reset while the other runs on.
        running.pop();
        running.push(second.boot());
        await_traffic(&pinger, session);
        ram.await_log(&first.elf, "Restarted");
    }
}

#[test]
fn a_cortex_m_pings_a_risc_v() {
    check("thumbv6m", "riscv64gc");
}

#[test]
fn a_risc_v_pings_a_cortex_m() {
    check("riscv32imac", "thumbv7em");
}
