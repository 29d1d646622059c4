//! The probe window, through unmodified probe-rs.

use crate::support::{BINARY, Board, Outcome, provided};
use crate::swd::{Probe, RAM};
use std::process::Command;

/// Runs `dataflag COMMAND probe:Cortex-M4@ADDRESS ARGUMENTS` through `probe`.
fn run(probe: &Probe, command: &str, address: u32, arguments: &str) -> Outcome {
    run_line(probe, format!("{command} probe:Cortex-M4@{address:#x} {arguments}"))
}

fn run_line(probe: &Probe, line: String) -> Outcome {
    let mut dataflag = Command::new(BINARY);
    let output = dataflag
        .args(line.split_whitespace())
        .args(["--probe", &probe.selector()])
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    Outcome { line, code: output.status.code().unwrap(), text }
}

/// Checks that the core was neither halted nor reset, and that only whole words were moved.
fn assert_undisturbed(probe: &Probe) {
    let log = probe.log();
    assert_eq!((&log.strays[..], log.resets, log.narrow), (&[][..], 0, 0));
}

#[test]
fn it_pings_inspects_and_reads_the_logs_of_running_firmware() {
    let board = Board::start();
    let probe = &Probe::plug_in(&board.ram);
    run(probe, "inspect", RAM, "").gives(0, "side b waits for side a to attach");
    let dump = board.folder.path().join("dump");
    run(probe, "dump", RAM, &format!("-o {}", dump.display())).ok();
    assert_eq!(
        std::fs::read(dump).unwrap()[..2 * board.inbox_size()],
        board.bytes(0, 2 * board.inbox_size())
    );
    assert_eq!(probe.log().writes, 0, "looking never writes");

    for bytes in [1, 56, 1000, 4096] {
        run(probe, "ping", RAM, &format!("-n 20 --bytes {bytes} --speed 4000 --timeout 60 --json"))
            .pinged(20);
    }
    let host = &run(probe, "inspect", RAM, "--ap 0 --json").json()["link"]["ends"][0];
    assert_eq!((&host["state"], &host["consumed"]), (&"closed".into(), &20.into()));

    let elf = provided("DATAFLAG_ECHO_ELF");
    let logs = run(probe, "logs", RAM, &format!("--elf {}", elf.display()))
        .gives(0, "echo: auto, 4 slots");
    assert!(logs.contains("attached: auto"), "{logs}");
    assert_undisturbed(probe);
}

#[test]
fn every_protocol_crosses_it() {
    let board = Board::start();
    let probe = &Probe::plug_in(&board.ram);
    for protocol in dataflag::Protocol::ALL {
        run(probe, "init", RAM, &format!("--protocol {protocol} --slot-size 600 --force")).ok();
        run(
            probe,
            "ping",
            RAM,
            &format!("--protocol {protocol} -n 10 --bytes 597 --timeout 60 --json"),
        )
        .pinged(10);
    }
    let second = RAM as usize + board.inbox_size();
    let split = format!("--peer-window probe:Cortex-M4@{second:#x} -n 10 --timeout 60 --json");
    run(probe, "ping", RAM, &split).pinged(10);

    run(probe, "init", RAM, "--protocol signal --slot-size 4K --force").ok();
    probe.log().longest = [0; 2];
    run(probe, "ping", RAM, "-n 1 --bytes 4K --timeout 60 --json").pinged(1);
    let longest = probe.log().longest;
    assert!(longest.iter().all(|&words| words >= 128), "payload goes in bursts: {longest:?}");
    assert_undisturbed(probe);
}

#[test]
fn qualify_finds_that_it_moves_single_words() {
    let board = Board::start();
    let probe = &Probe::plug_in(&board.ram);
    crate::support::wait_for("a tear", || {
        let report = run(probe, "qualify", RAM, "--time 10ms --timeout 60 --json").json();
        let outbound = &report["directions"][0]["unrefuted"];
        (outbound["order"] == "ordered" && outbound["atomic"].as_u64() < Some(512)).then_some(())
    });
    run(probe, "ping", RAM, "-n 10 --timeout 60 --json").pinged(10);
    assert_undisturbed(probe);
}

#[test]
fn peek_and_poke_move_words_and_report_bus_faults() {
    let board = Board::start();
    let probe = &Probe::plug_in(&board.ram);
    run(probe, "poke", RAM, "0x6003FC 0x04030201 0x08070605").ok();
    assert_eq!(board.bytes(0x60_03FC, 8), [1, 2, 3, 4, 5, 6, 7, 8]);
    run(probe, "peek", RAM, "--offset 0x600400").gives(0, "0x08070605");
    run(probe, "peek", RAM, "-w 8").gives(2, "32-bit accesses only");
    run(probe, "peek", RAM, "--ap 1").gives(1, "choose another");
    assert_undisturbed(probe);

    for (command, arguments, fault) in [
        ("peek", "", "bus fault reading 4 B at 0x30000000"),
        ("poke", "0 1", "bus fault writing 4 B at 0x30000000"),
        ("ping", "", "bus fault reading"),
        ("inspect", "", "bus fault reading"),
    ] {
        let text = run(probe, command, 0x3000_0000, arguments).gives(1, fault);
        assert_eq!(text.lines().count(), 1);
    }
}

#[test]
fn it_never_guesses_an_access_port_that_may_not_be_memory() {
    let board = Board::start();
    let probe = &Probe::plug_in(&board.ram);
    for chip in ["RP235x_riscv", "RaspberryPi4B"] {
        run_line(probe, format!("poke probe:{chip}@{RAM:#x} 0 1")).gives(2, "with --ap");
    }
    probe.log().is_apb = true;
    run(probe, "poke", RAM, "0 1").gives(1, "access port 0x0 leads to debug registers");
    assert_eq!(probe.log().writes, 0);
    run(probe, "peek", RAM, "--ap 0").ok();
}

#[test]
fn it_takes_the_wires_and_a_users_own_chip() {
    const CHIP: &str = "
name: Mine
variants:
- name: Widget
  cores:
  - name: main
    type: armv7em
    core_access_options: !Arm
      ap: !v1 0
  memory_map:
  - !Ram { range: { start: 0x21600000, end: 0x21600100 }, cores: [main] }
  - !Ram { range: { start: 0x21600200, end: 0x21600280 }, cores: [main] }
  - !Ram { range: { start: 0x21600100, end: 0x21600200 }, cores: [main] }
  - !Ram { range: { start: 0x21600300, end: 0x21600400 }, cores: [main] }
";
    let board = Board::start();
    let probe = &Probe::plug_in(&board.ram);
    let description = board.folder.path().join("chip.yaml");
    let peek = |chip: &str, offset: u32| {
        let flags = format!("--wire swd --chip-description {}", description.display());
        run_line(probe, format!("peek probe:{chip}@0x21600000 {offset} {flags}"))
    };
    peek("Widget", 0).gives(1, "cannot read");
    std::fs::write(&description, "name: [").unwrap();
    peek("Widget", 0).gives(2, "is no chip description");
    std::fs::write(&description, CHIP).unwrap();
    peek("Gadget", 0).gives(2, "describes no chip Gadget");
    // The window spans the regions that adjoin, and no more.
    peek("Widget", 0x27C).ok();
    assert_ne!(peek("Widget", 0x280).code, 0);
    run(probe, "peek", RAM, "--wire jtag").gives(1, "the probe cannot use JTAG");
    assert_undisturbed(probe);
}

#[test]
fn an_unplugged_probe_is_an_error() {
    let board = Board::start();
    let probe = &Probe::plug_in(&board.ram);
    probe.log().unplug_after = Some(2000);
    let text = run(probe, "ping", RAM, "-n 1M").gives(1, "was it unplugged?");
    assert_eq!(text.lines().count(), 1);

    std::fs::remove_file(board.ram.with_extension("swd")).unwrap();
    run(probe, "ping", RAM, "").gives(1, "cannot open probe");
}
