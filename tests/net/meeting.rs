//! The ports that an end opens, and what else may come to them.

use crate::links::{SIDES, options};
use crate::support::{BINARY, Process, loopback, noise, port, threads, until};
use dataflag::window::net::Address;
use dataflag::{ErrorKind, Protocol, Side, group};
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::{process::Command, thread, time::Duration};

/// The addresses on which the process `id` listens.
fn listening(id: u32) -> Vec<SocketAddr> {
    let table = Command::new("ss").arg("-Hltnp").output().unwrap().stdout;
    let table = String::from_utf8(table).unwrap();
    let rows = table.lines().filter(|row| row.contains(&format!("pid={id},")));
    rows.map(|row| row.split_whitespace().nth(3).unwrap().parse().unwrap()).collect()
}

/// Connections to a port of our own that say nothing, half a greeting, garbage, and far too much.
fn strays(port: SocketAddr) -> Vec<TcpStream> {
    let texts = [
        vec![],
        b"dataflag\t00".into(),
        b"GET / HTTP/1.1\r\n\r\n".into(),
        noise(300, 1),
        vec![b'x'; 1 << 20],
    ];
    let connect = |text: &Vec<u8>| {
        let mut stream = TcpStream::connect(port).unwrap();
        stream.set_write_timeout(Some(Duration::from_millis(100))).unwrap();
        // The listener is free to hang up.
        let _ = stream.write_all(text);
        stream
    };
    texts.iter().map(connect).collect()
}

#[test]
fn it_listens_only_where_it_was_told_and_strays_harm_nothing() {
    let address = Address::new("127.0.0.2", port());
    let echo = Process::start(Command::new(BINARY).args(["echo", &format!("net:{address}")]));
    let door = until(|| listening(echo.id()).pop());
    assert_eq!(door.to_string(), address.to_string());
    let _slow: Vec<_> = (0..100).map(|_| TcpStream::connect(door).unwrap()).collect();
    let _strays = strays(door);

    let (mut tx, mut rx) = options().open_at(&address, Side::A).unwrap();
    let [fabric] = listening(echo.id())[..] else { panic!("{:?}", listening(echo.id())) };
    assert!(fabric.ip() == door.ip() && fabric != door, "{fabric}");
    let _strays = strays(fabric);
    for seed in 0..50 {
        tx.send(&noise(16_000, seed)).unwrap();
        assert!(rx.recv_vec().unwrap() == noise(16_000, seed));
    }
    tx.close().unwrap();
    echo.ends(0);
}

#[test]
fn a_guest_that_differs_is_told_how_and_the_listener_waits_on() {
    let address = loopback().secret("ours");
    thread::scope(|scope| {
        let listener = scope.spawn(|| options().slots(8).open_at(&address, Side::B).unwrap());
        let refusal = |result: dataflag::Result<()>| {
            let error = result.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Usage);
            error.to_string().replace(&format!("{address}: "), "")
        };
        assert_eq!(
            refusal(options().open_at(&address.clone().secret("theirs"), Side::A).map(drop)),
            "the job or its secret (DATAFLAG_SECRET) differs"
        );
        assert_eq!(
            refusal(options().slots(9).open_at(&address, Side::A).map(drop)),
            "slots mismatch: side a wants 9, but side b has 8"
        );
        let rank = group::Options::new().join_at(&address, 1, 2).map(drop);
        assert!(refusal(rank).starts_with("kind mismatch"));

        // What one leaves out, it adopts from the other.
        let (tx, _rx) = options().protocol(Protocol::Checksum).open_at(&address, Side::A).unwrap();
        let (theirs, _rx) = listener.join().unwrap();
        assert_eq!([tx.protocol(), theirs.protocol()], [Protocol::Checksum; 2]);
    });
}

#[test]
fn another_version_is_named() {
    // Take a real greeting, and pass it on as that of a later release.
    let (real, relay) = (loopback(), TcpListener::bind("127.0.0.1:0").unwrap());
    let relayed: Address = relay.local_addr().unwrap().to_string().parse().unwrap();
    thread::scope(|scope| {
        let listener = scope.spawn(|| options().open_at(&real, Side::B).unwrap());
        let guest = scope.spawn(|| options().open_at(&relayed, Side::A).unwrap_err().to_string());
        let line = |stream: &TcpStream| BufReader::new(stream).lines().next().unwrap().unwrap();
        let mut near = relay.accept().unwrap().0;
        let mut far = until(|| TcpStream::connect(real.to_string()).ok());
        writeln!(far, "{}", line(&near).replace("version=1", "version=2")).unwrap();
        writeln!(near, "{}\x1b[2J", line(&far)).unwrap();
        let said = guest.join().unwrap();
        assert!(said.ends_with("version mismatch: side a wants 2, but side b has 1?[2J"), "{said}");
        drop((options().open_at(&real, Side::A).unwrap(), listener.join().unwrap()));
    });
}

#[test]
fn a_timeout_names_who_is_missing() {
    let brief = Duration::from_millis(50);
    for (side, awaited) in
        SIDES.into_iter().zip(["side b at 127.0.0.1", "side a to come to 127.0.0.1"])
    {
        let error = options().timeout(brief).open_at(&loopback(), side).unwrap_err();
        assert!(
            error.to_string().starts_with(&format!("timed out waiting for {awaited}")),
            "{error}"
        );
    }
    let address = loopback();
    let options = group::Options::new().timeout(Duration::from_secs(2));
    for error in threads(2, |index| options.join_at(&address, 2 * index, 3).unwrap_err()) {
        assert_eq!(error.kind(), ErrorKind::Peer);
        assert!(error.to_string().starts_with("timed out waiting for rank "), "{error}");
    }
}
