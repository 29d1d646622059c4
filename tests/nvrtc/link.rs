//! A kernel's end of a link keeps the rules: credits, deadlines, close, abort and a hostile window.

#![allow(unsafe_code)]

use dataflag::cuda::{Gpu, KernelEnd, Pinned, Port, Setup};
use dataflag::window::{Mapped, Window};
use dataflag::{ErrorKind, Fault, Layout, Protocol, Receiver, Sender};
use std::time::{Duration, Instant};

const SOURCE: &str = include_str!("script.cu");

// The kernel's calls, and its `Status`.
const RECV: u32 = 1;
const SEND: u32 = 2;
const FLUSH: u32 = 3;
const CLOSE: u32 = 4;
const ABORT: u32 = 5;
const RECV_IMMEDIATE: u32 = 6;
const SEND_IMMEDIATE: u32 = 7;
const COUNT: u32 = 8;
const OK: u32 = 0;
const CLOSED: u32 = 1;
const TIMEOUT: u32 = 2;
const TOO_LONG: u32 = 3;
const UNUSABLE: u32 = 32;
const ABORTED: u32 = 33;
const PEER_ABORTED: u32 = 34;
const RESTARTED: u32 = 35;
const WIPED: u32 = 36;
const CORRUPT: u32 = 37;

/// The milliseconds of a wait that must not time out.
const LONG: u32 = 60_000;

const PROTOCOLS: [(Protocol, &str); 5] = [
    (Protocol::LL, "Ll"),
    (Protocol::Checksum, "Checksum"),
    (Protocol::Sentinel, "Sentinel"),
    (Protocol::Signal, "Signal"),
    (Protocol::Auto, "Auto"),
];

#[derive(Clone, Copy)]
#[repr(C)]
struct Script(Port, u64);

/// A link of two slots in a file, and a kernel that follows scripts at its far end.
struct ScriptedLink {
    end: KernelEnd,
    tx: Sender<Pinned>,
    rx: Receiver<Pinned>,
    kernel: dataflag::cuda::Kernel,
    steps: Pinned,
    /// The kernel's inbox.
    inbox: Mapped,
    _folder: tempfile::TempDir,
}

impl ScriptedLink {
    fn new(protocol: Protocol, kernel: &str) -> Self {
        let gpu = Gpu::open(0).unwrap();
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let kernel = gpu.compile(SOURCE, &format!("follow<{kernel}>")).unwrap();
        let path = folder.path().join("link");
        let mut setup = Setup::new(Layout::new(protocol, 2, 3000));
        setup.file = Some(path.clone());
        let (tx, rx, end) = gpu.connect(&setup).unwrap();
        let size = setup.layout.inbox_size();
        let inbox = Mapped::open(path).unwrap().part(size, size).unwrap();
        Self { end, tx, rx, kernel, steps: gpu.pinned(4096).unwrap(), inbox, _folder: folder }
    }

    /// Starts a kernel that makes these calls, each with its argument and timeout.
    fn start(&mut self, steps: &[[u32; 3]]) {
        let words = steps.iter().chain([&[0; 3]]).flat_map(|&[a, b, c]| [a, b, c, u32::MAX, 0]);
        self.steps.write(0, &words.flat_map(u32::to_le_bytes).collect::<Vec<_>>()).unwrap();
        let script = Script(self.end.port(), self.steps.address());
        // SAFETY: the kernel takes a script, and `end` is dropped before the steps.
        unsafe { self.end.launch(&self.kernel, 32, &script) }.unwrap();
    }

    /// Runs a kernel to its end, and returns each call's status.
    fn run<const N: usize>(&mut self, steps: [[u32; 3]; N]) -> [u32; N] {
        self.start(&steps);
        self.end.wait().unwrap();
        std::array::from_fn(|step| self.steps.load(20 * step + 12).unwrap())
    }

    /// The value that a step returned: a length, an immediate value or the counts.
    fn value(&self, step: usize) -> u32 {
        self.steps.load(20 * step + 16).unwrap()
    }
}

#[test]
fn each_kernel_carries_on_where_the_last_stopped() {
    for (protocol, kernel) in PROTOCOLS {
        let mut link = ScriptedLink::new(protocol, kernel);
        for len in [5, 0, 3000, 17, 2557] {
            let message: Vec<u8> = (0..len).map(|index| (index * 7 + len) as u8).collect();
            link.tx.send(&message).unwrap();
            assert_eq!(
                link.run([[RECV, 4096, 0], [SEND, len, 0], [RECV, 4096, 0]]),
                [OK, OK, TIMEOUT]
            );
            assert_eq!((link.value(0), link.rx.recv_vec().unwrap()), (len, message), "{protocol}");
        }
    }
}

#[test]
fn what_does_not_fit_is_refused_and_stays() {
    for (protocol, kernel) in PROTOCOLS {
        let mut link = ScriptedLink::new(protocol, kernel);
        link.tx.send(&[9; 100]).unwrap();
        let steps = [[RECV, 96, LONG], [SEND, 3001, LONG], [RECV, 100, LONG]];
        assert_eq!((link.run(steps), link.value(0)), ([TOO_LONG, TOO_LONG, OK], 100), "{protocol}");
    }
}

#[test]
fn a_full_ring_waits_for_credit() {
    let mut link = ScriptedLink::new(Protocol::Auto, "Auto");
    let started = Instant::now();
    assert_eq!(link.run([[SEND, 1, 0], [SEND, 2, 0], [SEND, 3, 50]]), [OK, OK, TIMEOUT]);
    assert!(started.elapsed() >= Duration::from_millis(50));
    assert_eq!(link.rx.recv_vec().unwrap().len(), 1);
    assert_eq!(link.run([[SEND, 3, 0], [SEND, 4, 0], [FLUSH, 0, 1]]), [OK, TIMEOUT, TIMEOUT]);
    assert_eq!([(); 2].map(|()| link.rx.recv_vec().unwrap().len()), [2, 3]);
    link.tx.send(b"one").unwrap();
    assert_eq!(link.run([[FLUSH, 0, 0], [RECV, 16, LONG], [COUNT, 0, 0]]), [OK; 3]);
    assert_eq!(link.value(2), 301, "three sent, and one consumed");
}

#[test]
fn a_close_follows_the_last_message() {
    let mut link = ScriptedLink::new(Protocol::LL, "Ll");
    link.tx.send(b"last").and_then(|()| link.tx.close()).unwrap();
    let steps = [[RECV, 16, LONG], [RECV, 16, LONG], [SEND, 4, 0], [CLOSE, 0, 0], [SEND, 4, 0]];
    assert_eq!(link.run(steps), [OK, CLOSED, OK, OK, CLOSED]);
    assert_eq!(link.rx.recv_vec().unwrap(), b"last");
    assert!(link.rx.recv_vec().unwrap_err().is_closed());
}

#[test]
fn an_abort_reaches_the_other_end_after_what_came_before() {
    let mut link = ScriptedLink::new(Protocol::LL, "Ll");
    link.tx.send(b"before").and_then(|()| link.tx.abort(5)).unwrap();
    assert_eq!(link.run([[RECV, 16, LONG]; 3]), [OK, PEER_ABORTED, PEER_ABORTED]);

    let mut link = ScriptedLink::new(Protocol::LL, "Ll");
    let steps = [[SEND, 4, 0], [ABORT, 42, 0], [SEND, 4, 0], [RECV, 16, LONG]];
    assert_eq!(link.run(steps), [OK, OK, ABORTED, ABORTED]);
    assert_eq!(link.run([[SEND, 4, 0]]), [ABORTED], "a later kernel knows");
    assert_eq!(link.rx.recv_vec().unwrap().len(), 4);
    assert_eq!(link.rx.recv_vec().unwrap_err().fault(), Some(Fault::PeerAborted(42)));
}

#[test]
fn neither_end_waits_for_one_that_is_gone() {
    let mut link = ScriptedLink::new(Protocol::LL, "Ll");
    link.rx.set_timeout(Some(Duration::from_millis(60)));
    assert!(link.rx.recv_vec().unwrap_err().is_timeout(), "a kernel may be yet to come");
    link.rx.set_timeout(None);
    link.start(&[[RECV, 16, 1]]);
    assert_eq!(link.rx.recv_vec().unwrap_err().fault(), Some(Fault::PeerGone));

    link.start(&[[RECV, 16, LONG]]);
    drop(link.end);
    assert_eq!(link.steps.load(12), Ok(ABORTED));
}

#[test]
fn signal_carries_a_value_each_way() {
    let mut link = ScriptedLink::new(Protocol::Signal, "Signal");
    let mut slot = link.tx.parts().0.try_reserve(0).unwrap().unwrap();
    slot.set_immediate(1234).and_then(|()| slot.commit()).unwrap();
    assert_eq!(
        (link.run([[RECV_IMMEDIATE, 0, LONG], [SEND_IMMEDIATE, 77, 0]]), link.value(0)),
        ([OK, OK], 1234)
    );
    assert_eq!(link.rx.parts().0.try_incoming().unwrap().unwrap().immediate(), Some(77));
}

#[test]
fn the_window_is_not_trusted() {
    assert_eq!(
        ScriptedLink::new(Protocol::Signal, "Ll").run([[RECV, 16, LONG], [SEND, 4, 0]]),
        [UNUSABLE; 2]
    );
    // The number of slots, their size, the first epoch, the peer's session and a length.
    let damages = [
        (16, 4000, UNUSABLE),
        (20, 1 << 26, UNUSABLE),
        (28, 0, UNUSABLE),
        (268, 1, RESTARTED),
        (512, 3001, CORRUPT),
    ];
    for (offset, word, status) in damages {
        let mut link = ScriptedLink::new(Protocol::LL, "Ll");
        if status == CORRUPT {
            link.tx.send(b"soon spoilt").unwrap();
        }
        link.inbox.store(offset, word).unwrap();
        assert_eq!(link.run([[RECV, 4096, LONG]; 2]), [status; 2], "word at {offset}");
    }

    let mut link = ScriptedLink::new(Protocol::LL, "Ll");
    link.start(&[[SEND, 0, 0], [RECV, 16, LONG]]);
    link.rx.recv_vec().unwrap();
    link.inbox.fill(0, 512, 0).unwrap();
    link.end.wait().unwrap();
    assert_eq!(link.steps.load(20 + 12), Ok(WIPED));
}

#[test]
fn a_sender_with_credit_does_not_write_to_a_link_that_was_reformatted() {
    for (offset, status) in [(128, WIPED), (268, RESTARTED)] {
        let mut link = ScriptedLink::new(Protocol::LL, "Ll");
        // The kernel waits for a message in between, and has credit for its second send all along.
        link.start(&[[SEND, 4, 0], [RECV, 16, LONG], [SEND, 4, 0]]);
        link.rx.recv_vec().unwrap();
        std::thread::sleep(Duration::from_millis(5));
        link.inbox.store(offset, 0).unwrap();
        link.tx.send(b"go on").unwrap();
        link.end.wait().unwrap();
        assert_eq!(link.steps.load(2 * 20 + 12), Ok(status));
        assert!(!matches!(link.rx.try_recv(&mut [0; 4]), Ok(Some(_))));
    }
}

#[test]
fn a_rank_that_leaves_ends_the_group() {
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Meeting(u64, u64, u32, u32);

    let gpu = Gpu::open(0).unwrap();
    let kernel = gpu.compile(SOURCE, "meet").unwrap();
    for aborts in [true, false] {
        let memory = gpu.zeros(4096).unwrap();
        let statuses = gpu.pinned(24).unwrap();
        assert_eq!((memory.len(), memory.is_empty()), (4096, false));
        statuses.fill(0, 24, u32::MAX).unwrap();
        let meeting = Meeting(memory.address(), statuses.address(), 1, aborts.into());
        let mut stream = gpu.stream().unwrap();
        // SAFETY: the kernel takes a meeting, and the stream ends before the memory.
        let mut launch = |blocks| unsafe { stream.launch(&kernel, blocks, 64, &meeting) };
        assert_eq!(launch(gpu.info().multiprocessors + 1).unwrap_err().kind(), ErrorKind::Usage);
        launch(3).and_then(|()| stream.wait()).unwrap();
        let [first, second] =
            [0, 4].map(|round| [0, 8, 16].map(|rank| statuses.load(rank + round).unwrap()));
        assert_eq!(first, [OK; 3]);
        if aborts {
            assert_eq!(second, [PEER_ABORTED, ABORTED, PEER_ABORTED]);
        } else {
            // The first to time out tells the other.
            assert!(
                matches!(second, [TIMEOUT, _, TIMEOUT | PEER_ABORTED] | [PEER_ABORTED, _, TIMEOUT]),
                "{second:?}"
            );
        }
    }
}
