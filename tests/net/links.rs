//! Links over loopback, through the library.

use crate::support::{BINARY, PATIENCE, Process, loopback, noise, threads, until};
use dataflag::window::net::{self, Address, Net};
use dataflag::{ErrorKind, Fault, Options, Protocol, Receiver, Sender, Side, WaitMode};
use std::{fs, process::Command, thread, time::Duration, time::Instant};

pub(crate) const SIDES: [Side; 2] = [Side::A, Side::B];

pub(crate) fn options() -> Options {
    Options::new().timeout(PATIENCE)
}

fn pair(options: &Options, address: &Address) -> [(Sender<Net>, Receiver<Net>); 2] {
    threads(2, |side| options.open_at(address, SIDES[side]).unwrap()).try_into().unwrap()
}

/// Both ends stream messages of every kind of length at once, each half on a thread of its own.
fn stream_both_ways(options: &Options, address: &Address) {
    let [a, b] = pair(options, address);
    assert_eq!([a.0.guarantees(), a.1.guarantees()], [net::GUARANTEES; 2]);
    let most = a.0.capacity();
    let lens = [0, 1, 3, 56, 480, 2048, 2049, 12_288, 12_289, most - 1, most];
    let messages: Vec<_> = (0..200).map(|seed| noise(lens[seed % 11].min(most), seed)).collect();
    let messages = &messages;
    thread::scope(|scope| {
        for (mut tx, mut rx) in [a, b] {
            scope.spawn(move || {
                messages.iter().for_each(|message| tx.send(message).unwrap());
                tx.close().unwrap();
            });
            scope.spawn(move || {
                assert!(messages.iter().all(|message| &rx.recv_vec().unwrap() == message));
                assert!(rx.recv_vec().unwrap_err().is_closed());
            });
        }
    });
}

#[test]
fn every_sound_protocol_carries_every_length() {
    for protocol in [Protocol::Auto, Protocol::Checksum, Protocol::Signal] {
        stream_both_ways(&options().protocol(protocol), &loopback());
    }
    stream_both_ways(&options().slots(1).slot_size(61).wait(WaitMode::Sleep), &loopback());
    stream_both_ways(&options().slots(3).slot_size(600_001), &loopback());
}

#[test]
fn other_providers_work_alike() {
    for provider in ["tcp", "sockets"] {
        stream_both_ways(&options(), &loopback().provider(provider));
    }
}

#[test]
fn a_short_message_is_one_put_and_its_credit_none() {
    const ROUNDS: u64 = 2000;
    for len in [8, 480, 12_288] {
        let address = loopback();
        threads(2, |side| {
            let options = options().wait(WaitMode::Sleep);
            let (inbox, outbox) = options.meet(&address, SIDES[side]).unwrap();
            let mut attaching = options.attach_split(inbox, outbox.clone(), SIDES[side]).unwrap();
            let (mut tx, mut rx) = attaching.connect().unwrap();
            let (mut message, before, start) =
                (noise(len, 0), outbox.traffic(1 - side), Instant::now());
            for turn in 0..2 * ROUNDS as usize {
                match turn % 2 == side {
                    true => tx.send(&message).unwrap(),
                    false => assert_eq!(rx.recv(&mut message).unwrap(), len),
                }
            }
            // Every 4 ms at most, the keeper can come between a message and its answer.
            let extra = 2 + start.elapsed().as_millis() as u64 / 4;
            let puts = outbox.traffic(1 - side).puts - before.puts;
            assert!((ROUNDS..=ROUNDS + extra).contains(&puts), "{puts} puts of {len} B");
        });
    }
}

#[test]
fn data_and_credit_move_while_an_end_is_busy_elsewhere() {
    let [(mut tx, _), (_, mut rx)] = pair(&options().slots(32).slot_size(1 << 20), &loopback());
    // This is more than the sockets hold, and only this thread ever calls either end.
    let message = noise(1 << 20, 1);
    (0..31).for_each(|_| tx.send(&message).unwrap());
    assert!((0..31).all(|_| rx.recv_vec().unwrap() == message));
    tx.flush().unwrap();
    assert_eq!(tx.consumed(), 31);
}

#[test]
fn an_end_that_leaves_delivers_first_and_is_then_gone() {
    let [(mut tx, rx), (_tx, mut peer)] =
        pair(&options().slots(16).slot_size(1 << 20), &loopback());
    let message = noise(1 << 20, 2);
    (0..16).for_each(|_| tx.send(&message).unwrap());
    drop((tx, rx));
    assert!((0..16).all(|_| peer.recv_vec().unwrap() == message));
    assert_eq!(until(|| peer.try_recv(&mut []).err()).fault(), Some(Fault::PeerGone));
}

#[test]
fn an_idle_end_sleeps_and_outlives_the_limit_on_silence() {
    let address = loopback();
    let mut command = Command::new(BINARY);
    let echo = Process::start(
        command.args(["echo", &format!("net:{address}")]).env("DATAFLAG_SILENCE", "2"),
    );
    let (mut tx, mut rx) = options().open_at(&address, Side::A).unwrap();
    let wake_ups = || -> u64 {
        let count = |task: std::io::Result<fs::DirEntry>| {
            let schedule = fs::read_to_string(task.unwrap().path().join("status")).unwrap();
            let counts = schedule.lines().filter(|line| line.starts_with("voluntary_ctxt"));
            counts.map(|line| line.split('\t').nth(1).unwrap().parse::<u64>().unwrap()).sum::<u64>()
        };
        fs::read_dir(format!("/proc/{}/task", echo.id())).unwrap().map(count).sum()
    };
    let (before, start) = (wake_ups(), Instant::now());
    thread::sleep(Duration::from_secs(3));
    // One that spun would never sleep, and one that polled would wake 250 times a second.
    let rate = (wake_ups() - before) as f64 / start.elapsed().as_secs_f64();
    assert!((4.0..100.0).contains(&rate), "{rate} wake-ups a second");
    tx.send(b"still there?").unwrap();
    assert_eq!(rx.recv_vec().unwrap(), b"still there?");
}

#[test]
fn what_is_unsound_is_refused_before_any_wait() {
    let refusal = |options: Options| {
        let error = options.open_at(&loopback(), Side::B).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage, "{error}");
        error.to_string()
    };
    for protocol in [Protocol::LL, Protocol::LINE, Protocol::Sentinel] {
        let refusal = refusal(options().protocol(protocol));
        assert!(refusal.ends_with("sound here: checksum, signal, auto"), "{refusal}");
    }
    assert!(refusal(options().slots(254)).contains("253"));
}

#[test]
fn a_missing_library_or_provider_is_one_line() {
    let window = format!("net:{}", loopback());
    let mut command = Command::new(BINARY);
    command.args(["echo", &window]).env("DATAFLAG_LIBFABRIC", "libnothing.so");
    let said = Process::start(&mut command).ends(1);
    assert!(said.contains("install libfabric1") && said.lines().count() == 1, "{said}");

    let address = loopback().provider("pigeon");
    for error in threads(2, |side| options().open_at(&address, SIDES[side]).unwrap_err()) {
        assert!(error.to_string().contains("no provider 'pigeon' at 127.0.0.1"), "{error}");
    }
}
