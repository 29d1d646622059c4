//! Messages in place on a mapped file, with a peer process that is killed while a slot is lent.

#![allow(unsafe_code)]

use crate::support::noise;
use dataflag::core::wire::link::HELLO;
use dataflag::window::{Mapped, Window};
use dataflag::{ErrorKind, Fault, Incoming, Options, Receiver, Result, Sender, Side};
use std::process::{Child, Command, Stdio};
use std::{env, io::IoSlice, io::Read, path::Path, thread, time::Duration};

const PEER: &str = "DATAFLAG_TEST_PEER";
const MIB: usize = 1 << 20;

fn options() -> Options {
    Options::new().slots(2).slot_size(MIB).timeout(Duration::from_secs(120))
}

fn pair(path: &Path) -> [(Sender, Receiver); 2] {
    thread::scope(|scope| {
        let open = |side| scope.spawn(move || options().open(path, side).unwrap());
        [Side::A, Side::B].map(open).map(|end| end.join().unwrap())
    })
}

fn bytes<'a>(message: &'a mut Incoming<'_>) -> &'a [u8] {
    // SAFETY: both ends are this library, and no test attaches again while it holds a slice.
    unsafe { message.as_slice() }.unwrap()
}

/// Returns each message inverted, from slot to slot.
fn invert(path: &Path) -> Result<()> {
    let (mut tx, mut rx) = options().open(path, Side::B)?;
    loop {
        let mut message = rx.incoming()?;
        let mut slot = tx.reserve(message.len())?;
        // SAFETY: as in `bytes`.
        let reply = unsafe { slot.as_mut_slice() }?;
        reply.iter_mut().zip(bytes(&mut message)).for_each(|(to, from)| *to = !from);
        message.release()?;
        slot.commit_raw()?;
    }
}

/// This test again, as side `b`. It is killed when this is dropped.
struct Peer(Child);

impl Peer {
    fn start(path: &Path) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact"]);
        Self(command.env(PEER, path).stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn lent_slots_do_not_change_while_the_peer_is_killed_and_starts_again() {
    if let Some(path) = env::var_os(PEER) {
        panic!("{:?}", invert(path.as_ref()));
    }
    let dir = tempfile::tempdir().unwrap();
    let path = &dir.path().join("link");
    options().create(path).unwrap();
    let window = Mapped::open(path).unwrap();
    let mut attaching = options().attach(window.clone(), Side::A).unwrap();
    let greeting = || window.load(HELLO).unwrap();
    let mut peer = Peer::start(path);
    for (life, len) in (0..).zip([MIB, 5, MIB - 1]) {
        let (mut tx, mut rx) = attaching.connect().unwrap();
        let data = noise(len, life);
        let inverted: Vec<u8> = data.iter().map(|byte| !byte).collect();
        for _ in 0..5 {
            let mut slot = tx.reserve(len).unwrap();
            // SAFETY: as in `bytes`.
            unsafe { slot.as_mut_slice() }.unwrap().copy_from_slice(&data);
            slot.commit_raw().unwrap();
            let mut reply = rx.incoming().unwrap();
            assert!(reply.is_in_place() && bytes(&mut reply) == inverted);
            reply.release().unwrap();
        }

        tx.send(&data).unwrap();
        let (mut reply, mut slot) = (rx.incoming().unwrap(), tx.reserve(len).unwrap());
        // SAFETY: as in `bytes`. A peer may die and start again.
        let (read, filled) = (bytes(&mut reply), unsafe { slot.as_mut_slice() }.unwrap());
        filled.fill(b'O');
        let former = greeting();
        drop(peer);
        peer = Peer::start(path);
        while greeting() == former {
            assert!(peer.0.try_wait().unwrap().is_none(), "the peer did not start");
            thread::sleep(Duration::from_millis(2));
        }
        assert!(read == inverted && filled.iter().all(|&byte| byte == b'O'));

        // The new peer must never see this message, or the next life's first reply is wrong.
        slot.commit_raw().unwrap();
        reply.release().unwrap();
        let ended = rx.incoming().unwrap_err().fault();
        assert!(matches!(ended, Some(Fault::Restarted | Fault::PeerGone)), "{ended:?}");
    }
}

#[test]
fn a_message_that_is_not_raw_is_lent_as_a_copy() {
    let dir = tempfile::tempdir().unwrap();
    let [(mut tx, _), (_, mut rx)] = pair(&dir.path().join("link"));
    for (body, in_place) in [(noise(100, 1), false), (noise(9000, 2), true)] {
        tx.send_vectored(&[IoSlice::new(b"head"), IoSlice::new(&body)]).unwrap();
        let mut message = rx.incoming().unwrap();
        assert_eq!(message.is_in_place(), in_place);
        // SAFETY: as in `bytes`.
        unsafe { message.as_mut_slice() }.unwrap()[..4].make_ascii_uppercase();
        assert_eq!(bytes(&mut message), [b"HEAD", &body[..]].concat());
        message.release().unwrap();
    }
}

#[test]
fn the_calls_that_do_not_block_wait_for_nothing_and_learn_of_a_death() {
    let dir = tempfile::tempdir().unwrap();
    let [(mut tx, mut rx), mut peer] = pair(&dir.path().join("link"));
    assert!(rx.try_incoming().unwrap().is_none());
    tx.try_reserve(0).unwrap().unwrap().commit_raw().unwrap();
    assert!(tx.try_send_vectored(&[&b"a"[..], b"b"]).unwrap());
    assert!(tx.try_reserve(0).unwrap().is_none() && !tx.try_send_vectored(&[vec![1]]).unwrap());

    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let refill = async { tx.reserve_async(0).await.unwrap().commit_raw() };
        let drain = async { peer.1.incoming_async().await.unwrap().release() };
        let (refilled, drained) = tokio::join!(refill, drain);
        refilled.unwrap();
        drained.unwrap();
    });
    assert_eq!(peer.1.try_incoming().unwrap().unwrap().len(), 2);

    drop(peer);
    let fault = |call: &mut dyn FnMut() -> Result<bool>| {
        (0..60_000).find_map(|_| {
            thread::sleep(Duration::from_millis(1));
            call().map(|done| assert!(!done)).err()?.fault()
        })
    };
    assert_eq!(fault(&mut || Ok(rx.try_incoming()?.is_some())), Some(Fault::PeerGone));
    assert_eq!(fault(&mut || Ok(tx.try_reserve(0)?.is_some())), Some(Fault::PeerGone));
}

#[test]
fn recv_after_a_partial_read_is_refused_and_loses_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let [(mut tx, _), (_, mut rx)] = pair(&dir.path().join("link"));
    tx.send(b"HEADbody").and_then(|()| tx.send(b"next")).unwrap();
    let mut word = [0; 4];
    rx.read_exact(&mut word).unwrap();
    let error = rx.recv_vec().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Usage);
    assert_eq!(
        error.to_string(),
        "4 B of the next message were read as a stream; read its rest too"
    );
    rx.read_exact(&mut word).unwrap();
    assert_eq!((&word, rx.recv_vec().unwrap()), (b"body", b"next".to_vec()));
}
