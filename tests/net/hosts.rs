//! Processes on two hosts: the command, launchers, and failures.

use crate::groups::check_collectives;
use crate::support::{BINARY, Hosts, Process, noise, until};
use dataflag::group::{Buffers, Group, Reduction};
use std::time::{Duration, Instant};
use std::{env, fs, process::Command, thread};

const ROLE: &str = "DATAFLAG_TEST_ROLE";

/// What a child does, as a rank. It is a test only so that the harness can start it.
#[test]
#[ignore = "the other tests start it"]
fn rank() {
    let role = env::var(ROLE).unwrap();
    loop {
        let mut group = Group::from_env().unwrap();
        println!("joined on hosts {:?}", group.hosts());
        if role == "checks" {
            check_collectives::<f32>(&mut group, &[5, 40_003]);
            return println!("rank {} is right", group.rank());
        }
        if role == "dawdles" {
            return drop(std::io::stdin().read_line(&mut String::new()));
        }
        let mut data = vec![1u32; 50_000];
        for round in 0.. {
            data.fill(1);
            match group.all_reduce(Buffers::in_place(&mut data), Reduction::Sum) {
                Ok(()) => assert!(data.iter().all(|&sum| sum == 4)),
                Err(error) => {
                    println!("failed: {error}");
                    break;
                }
            }
            if round == 3 {
                println!("working");
            }
            thread::sleep(Duration::from_millis(2));
        }
    }
}

fn as_rank(command: &mut Command, role: &str) -> Process {
    let test = ["hosts::rank", "--exact", "--ignored", "--nocapture"];
    Process::start(command.args(test).env(ROLE, role))
}

fn this_program() -> String {
    env::current_exe().unwrap().display().to_string()
}

/// Starts one of four ranks, two on each host, with the variables that torchrun would set.
fn torchrun(hosts: &Hosts, rank: usize, role: &str) -> Process {
    let (host, port) = hosts.address.split_once(':').unwrap();
    let mut command = hosts.command(rank / 2, &this_program());
    command.env("RANK", rank.to_string()).env("WORLD_SIZE", "4").env("LOCAL_WORLD_SIZE", "2");
    command
        .env("MASTER_ADDR", host)
        .env("MASTER_PORT", (port.parse::<u16>().unwrap() - 1).to_string());
    as_rank(&mut command, role)
}

/// The command that has `mpirun` start `words` twice on each host.
fn mpirun(hosts: &Hosts, words: &[&str]) -> Command {
    let mut command = Command::new("mpirun.openmpi");
    command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
    command.args(["-np", "2"]).args(hosts.prefix(0)).args(words).arg(":");
    command.args(["-np", "2"]).args(hosts.prefix(1)).args(words);
    command
}

#[test]
fn files_cross_bit_exact() {
    let folder = tempfile::tempdir().unwrap();
    let [from, to] = ["from", "to"].map(|name| folder.path().join(name).display().to_string());
    let data = noise(20_000_003, 1);
    fs::write(&from, &data).unwrap();
    for (mtu, flags) in [
        (1500, "--slots 64"),
        (1499, "--slot-size 100003"),
        (1499, "--protocol checksum"),
        (1499, "--provider tcp"),
    ] {
        let hosts = Hosts::new(mtu);
        let send = hosts.dataflag(1, &format!("send NET {from} {flags}"));
        hosts.dataflag(0, &format!("recv NET -o {to}")).ends(0);
        send.ends(0);
        assert!(fs::read(&to).unwrap() == data, "{mtu} {flags}");
        fs::remove_file(&to).unwrap();
    }
}

#[test]
fn a_provider_with_neither_order_nor_events_is_enough() {
    let hosts = Hosts::new(1499);
    let words =
        format!("bench all_reduce --window net:{} -b 8 -e 2M -f 64 -n 3 -w 0", hosts.address);
    let rank = |rank: usize| {
        let mut command = hosts.command(rank.min(1), BINARY);
        command.env("RANK", rank.to_string()).env("WORLD_SIZE", "3").env("DATAFLAG_NET_BASIC", "1");
        Process::start(command.args(words.split(' ')))
    };
    let tables = [0, 1, 2].map(rank).map(|rank| rank.ends(0));
    assert!(tables[0].contains("2097152") && tables[1..] == ["", ""], "{tables:?}");
}

#[test]
fn ping_qualify_and_inspect_work_on_a_link() {
    let hosts = Hosts::new(1499);
    let serve = hosts.dataflag(0, "qualify NET --serve");
    let report = hosts.dataflag(1, "qualify NET --time 5ms --timeout 60s").ends(0);
    assert_eq!(report.matches("atomic 1 B, order fenced").count(), 2, "{report}");
    serve.ends(0);

    let echo = hosts.dataflag(0, "echo NET");
    assert!(hosts.dataflag(1, "ping NET -n 100").ends(0).contains("100"));
    echo.ends(0);

    let recv = hosts.dataflag(0, "recv NET");
    let send = hosts.dataflag(1, "send NET");
    until(|| {
        let inspect =
            hosts.command(0, BINARY).args(["inspect", &format!("net:{}", hosts.address)]).output();
        String::from_utf8(inspect.unwrap().stdout).unwrap().contains("atomic 1 B").then_some(())
    });
    drop(send);
    assert!(recv.ends(3).contains("gone"));
}

#[test]
fn under_mpirun_every_collective_matches_its_reference() {
    let hosts = Hosts::new(1499);
    let words = [&*this_program(), "hosts::rank", "--exact", "--ignored", "--nocapture"];
    let mut command = mpirun(&hosts, &words);
    let said =
        Process::start(command.env(ROLE, "checks").env("DATAFLAG_ADDR", &hosts.address)).ends(0);
    assert_eq!(said.matches("joined on hosts [0, 0, 1, 1]").count(), 4, "{said}");
    assert_eq!(said.matches("is right").count(), 4, "{said}");

    // The same program on one host needs no address, and no libfabric.
    let mut command = Command::new("mpirun.openmpi");
    command.args(["--allow-run-as-root", "--oversubscribe", "-np", "3", words[0]]);
    let said = as_rank(command.env("DATAFLAG_LIBFABRIC", "libnothing.so"), "checks").ends(0);
    assert_eq!(said.matches("joined on hosts [0, 0, 0]").count(), 3, "{said}");
}

#[test]
fn under_mpirun_bench_prints_one_table_and_the_wire_carries_little() {
    let hosts = Hosts::new(1500);
    let bench = |words: &str| -> serde_json::Value {
        let file = tempfile::NamedTempFile::new().unwrap();
        let words =
            format!("bench {words} --window net:{} -J {}", hosts.address, file.path().display());
        let words: Vec<_> = [BINARY].into_iter().chain(words.split(' ')).collect();
        let table = Process::start(&mut mpirun(&hosts, &words)).ends(0);
        assert_eq!(table.matches("4 ranks at net:").count(), 1, "{table}");
        serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap()
    };
    let before = hosts.bytes_on_wire();
    let json = bench("all_reduce -b 1M -e 1M -n 3 -w 0").to_string();
    assert!(json.contains(r#""algo":"hierarchical""#) && json.contains(r#""wrong":0"#), "{json}");
    if let Some((before, after)) = before.zip(hosts.bytes_on_wire()) {
        // One is counted, and three are timed each way. Packets add their headers.
        let payload = 7 * (2 << 20);
        assert!((payload..payload + payload / 6).contains(&(after - before)), "{}", after - before);
    }

    // It compares every row that is dispatched, and every sum that is combined, with a reference.
    let moe = bench("moe --tokens 64 --hidden 1001 --experts 16 --top-k 4 -n 2 -w 1 --skew 1");
    let results = moe["results"].as_array().unwrap();
    assert!(results.len() == 3 && results.iter().all(|row| row["wrong"] == 0), "{moe}");
}

fn working(hosts: &Hosts) -> Vec<Process> {
    let mut ranks: Vec<_> = (0..4).map(|rank| torchrun(hosts, rank, "works")).collect();
    ranks.iter_mut().for_each(|rank| rank.says("working"));
    ranks
}

fn work_again(ranks: &[Process]) {
    until(|| ranks.iter().all(|rank| rank.output().trim_end().ends_with("working")).then_some(()));
}

#[test]
fn a_killed_rank_is_named_and_all_join_again() {
    let hosts = Hosts::new(1500);
    for victim in [3, 0] {
        let mut ranks = working(&hosts);
        drop(ranks.remove(victim));
        ranks.iter_mut().for_each(|rank| rank.says(&format!("failed: rank {victim} is gone")));
        ranks.push(torchrun(&hosts, victim, "works"));
        work_again(&ranks);
    }
}

#[test]
fn a_cut_link_is_named_in_time_and_all_join_again() {
    let hosts = Hosts::new(1500);
    let mut ranks = working(&hosts);
    // On loopback, a host that stands still is as near as it gets.
    let set_link = |ranks: &[Process], state, signal| match hosts.are_real() {
        true => hosts.ip(1, &format!("link set wire {state}")),
        false => ranks[2..].iter().for_each(|rank| rank.signal(signal)),
    };
    set_link(&ranks, "down", "STOP");
    let cut = Instant::now();
    for (number, rank) in ranks.iter_mut().enumerate().take(if hosts.are_real() { 4 } else { 2 }) {
        rank.says("failed: ");
        let others = if number < 2 { [2, 3] } else { [0, 1] };
        let names = |other| rank.output().contains(&format!("failed: rank {other} is gone"));
        assert!(others.into_iter().any(names), "{}", rank.output());
    }
    assert!(cut.elapsed() > Duration::from_secs(4), "it gave up too soon");
    set_link(&ranks, "up", "CONT");
    ranks.iter_mut().for_each(|rank| rank.says("failed: "));
    work_again(&ranks);
}

#[test]
fn inspect_explains_a_rank_from_its_own_host() {
    let hosts = Hosts::new(1500);
    let role = |rank| if rank == 3 { "dawdles" } else { "works" };
    let mut ranks: Vec<_> = (0..4).map(|rank| torchrun(&hosts, rank, role(rank))).collect();
    ranks.iter_mut().for_each(|rank| rank.says("joined"));
    for (host, words) in
        [(0, "that rank is on another host"), (1, "rank 3 has not called operation 2")]
    {
        until(|| hosts.dataflag(host, "inspect NET").ends(0).contains(words).then_some(()));
    }
}
