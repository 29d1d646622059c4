//! Links that are stuck in each way, played by real ends.

use dataflag::core::group::{self, Collective, Group, Join};
use dataflag::core::link::{Attach, Halves};
use dataflag::core::wait::Polls;
use dataflag::window::{Guarantees, HostWindow, Mapped, Order, Window};
use dataflag::{Config, Options, Protocol, Side};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::task::{Context, Waker};
use std::{any::Any, path::PathBuf, thread, time::Duration};

/// Where the slots of an inbox start, and where its credit lies.
const RING: usize = 512;
const CREDIT: usize = 384;

/// A link in a file, and whatever has to live for as long as it is looked at.
pub(crate) struct Scene {
    pub(crate) path: PathBuf,
    pub(crate) window: Mapped,
    props: Vec<Box<dyn Any>>,
}

type End = Halves<Mapped>;

impl Scene {
    pub(crate) fn new(protocol: Protocol, slots: usize, slot_size: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("link");
        Options::new().protocol(protocol).slots(slots).slot_size(slot_size).create(&path).unwrap();
        Self { window: Mapped::open(&path).unwrap(), path, props: vec![Box::new(folder)] }
    }

    pub(crate) fn small() -> Self {
        Self::new(Protocol::LINE, 4, 112)
    }

    /// Three ranks that say that they hold locks, after one barrier.
    fn group() -> (Self, Vec<Group<Mapped>>) {
        let layout = group::Layout::new(3, Protocol::LINE).with_slots(2, 56).with_lla2a_size(4);
        let mut scene = Self::small();
        std::fs::write(&scene.path, vec![0; layout.window_size()]).unwrap();
        scene.window = Mapped::open(&scene.path).unwrap();
        group::format(&scene.window, &layout).unwrap();
        let member = |rank| {
            let (window, config) = (scene.window.clone(), Config::new().holds_lock());
            thread::spawn(move || {
                let mut wait = |_| {
                    thread::sleep(Duration::from_micros(100));
                    Ok(())
                };
                let mut group =
                    Join::new(window, rank, 3, config).unwrap().join(&mut wait).unwrap();
                group.run(Collective::barrier(), &mut wait).unwrap();
                group
            })
        };
        let ranks = [0, 1, 2].map(member).into_iter().map(|rank| rank.join().unwrap()).collect();
        (scene, ranks)
    }

    fn attach(&self, side: Side, config: Config) -> Attach<Mapped> {
        Attach::new(self.window.clone(), side, config)
    }

    /// Attaches both ends, which hold no locks unless their `configs` say so.
    fn connect(&self, configs: [Config; 2]) -> (End, End) {
        let (mut a, mut b) = (self.attach(Side::A, configs[0]), self.attach(Side::B, configs[1]));
        let (mut end_a, mut end_b) = (None, None);
        for _ in 0..10 {
            end_a = end_a.or(a.try_connect().unwrap());
            end_b = end_b.or(b.try_connect().unwrap());
        }
        (end_a.unwrap(), end_b.unwrap())
    }

    /// Two ends, between which `count` messages of `len` bytes have gone from `a` to `b`.
    fn after(&self, count: usize, len: usize) -> (End, End) {
        let (mut a, mut b) = self.connect([Config::new(); 2]);
        for _ in 0..count {
            send(&mut a, 1, len);
            assert_eq!(b.1.try_recv(&mut vec![0; len]), Ok(Some(len)));
        }
        (a, b)
    }

    /// The offset of `at` in the inbox of side `b`.
    fn of_b(&self, at: usize) -> usize {
        self.window.size() / 2 + at
    }

    fn poke(self, at: usize, word: u32) -> Self {
        self.window.store(at, word).unwrap();
        self
    }

    /// Repeats `step` in a thread for as long as the scene lives.
    fn running(mut self, mut step: impl FnMut() + Send + 'static) -> Self {
        let (stop, stopped): (Sender<()>, _) = mpsc::channel();
        thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(1)) == Err(RecvTimeoutError::Timeout) {
                step();
            }
        });
        self.props.push(Box::new(stop));
        self
    }

    fn polling(self, mut end: End) -> Self {
        self.running(move || assert_eq!(end.1.try_recv(&mut [0; 4096]), Ok(None)))
    }

    fn locked(mut self, end: u8) -> Self {
        let claim = self.window.backing().unwrap().claim(end).unwrap();
        assert!(claim.try_lock().unwrap());
        self.props.push(Box::new(claim));
        self
    }
}

fn send(end: &mut End, count: usize, len: usize) {
    (0..count).for_each(|_| assert_eq!(end.0.try_send(&vec![7; len]), Ok(true)));
}

/// Leaves a rank waiting in its next barrier.
fn enter_barrier(rank: &mut Group<Mapped>) {
    let mut wait = Polls(1000);
    let mut barrier = Box::pin(rank.start(Collective::barrier(), &mut wait));
    assert!(barrier.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    std::mem::forget(barrier);
}

/// A scene's name, the finding that must come first, and how to stage it.
pub(crate) type Script = (&'static str, &'static str, fn() -> Scene);

pub(crate) const SCRIPTS: &[Script] = &[
    ("idle", "idle", || {
        let scene = Scene::small();
        let (a, b) = scene.after(6, 100);
        scene.polling(a).polling(b)
    }),
    ("flowing", "flowing", || {
        let scene = Scene::small();
        let (mut a, mut b) = scene.after(0, 0);
        scene.running(move || {
            send(&mut a, 1, 8);
            assert_eq!(b.1.try_recv(&mut [0; 8]), Ok(Some(8)));
        })
    }),
    ("closed", "closed", || {
        let scene = Scene::small();
        let (mut a, _) = scene.after(3, 100);
        a.0.close().unwrap();
        scene
    }),
    ("no-credit", "no-credit", || {
        let scene = Scene::small();
        let (mut a, _) = scene.connect([Config::new(), Config::new().holds_lock()]);
        send(&mut a, 4, 100);
        scene.locked(Side::B as u8).running(move || assert_eq!(a.0.try_send(&[]), Ok(false)))
    }),
    ("lost-credit", "no-credit", || {
        let scene = Scene::small();
        let (mut a, mut b) = scene.after(1, 8);
        let old = scene.window.load(CREDIT).unwrap();
        send(&mut a, 1, 8);
        b.1.try_recv(&mut [0; 8]).unwrap();
        scene.poke(CREDIT, old).polling(a).polling(b)
    }),
    ("missed-doorbell", "not-consumed", || {
        let scene = Scene::small();
        let (mut a, _) = scene.connect([Config::new(), Config::new().sleeps()]);
        send(&mut a, 1, 8);
        scene.polling(a)
    }),
    ("never-attached", "never-attached", || {
        let scene = Scene::small();
        scene.attach(Side::A, Config::new().holds_lock()).try_connect().unwrap();
        scene.locked(Side::A as u8)
    }),
    ("peer-dead", "peer-dead", || {
        let scene = Scene::small();
        let (mut a, _) = scene.connect([Config::new(), Config::new().holds_lock()]);
        send(&mut a, 2, 8);
        scene.polling(a)
    }),
    ("firmware-hung", "hung", || {
        let scene = Scene::small();
        let (mut a, _) = scene.after(5, 100);
        send(&mut a, 1, 100);
        scene.polling(a)
    }),
    ("partial-message", "partial-message", || {
        let scene = Scene::new(Protocol::LINE, 8, 280);
        let (mut a, b) = scene.after(812, 280);
        let flag = scene.of_b(RING + 4 * 320 + 3 * 64 + 60);
        let old = scene.window.load(flag).unwrap();
        send(&mut a, 1, 280);
        scene.poke(flag, old).polling(a).polling(b)
    }),
    ("partial-sentinel", "partial-message", || {
        let scene = Scene::new(Protocol::Sentinel, 1, 1536);
        let (mut a, b) = scene.after(2, 1536);
        let probe = scene.of_b(RING + 2 * 512 - 4);
        let old = scene.window.load(probe).unwrap();
        send(&mut a, 1, 1536);
        scene.poke(probe, old).polling(a).polling(b)
    }),
    ("unfinished-message", "partial-message", || {
        let scene = Scene::small();
        let (mut a, b) = scene.after(1, 8);
        let mut message = a.0.try_reserve(112).unwrap().unwrap();
        message.write(&[7; 56]).unwrap();
        std::mem::forget(message);
        scene.polling(b)
    }),
    ("lost-message", "lost-message", || {
        let scene = Scene::small();
        let (mut a, b) = scene.after(4, 8);
        send(&mut a, 1, 8);
        let flag = scene.of_b(RING + 60);
        scene.poke(flag, 1).polling(a).polling(b)
    }),
    ("checksum-mismatch", "checksum-mismatch", || {
        let scene = Scene::new(Protocol::Checksum, 2, 128);
        let (mut a, b) = scene.after(2, 128);
        send(&mut a, 1, 128);
        let payload = scene.of_b(RING + 20);
        scene.poke(payload, 0x0707_0707 ^ 1 << 9).polling(a).polling(b)
    }),
    ("aborted", "fault", || {
        let scene = Scene::small();
        let (mut a, mut b) = scene.after(2, 8);
        b.1.abort(9).unwrap();
        a.1.try_recv(&mut []).unwrap_err();
        scene
    }),
    ("unsound", "unsound", || {
        let scene = Scene::small();
        // Each end is content with its own view, and the two views together are too weak.
        let (wide, ordered) =
            (Guarantees::new(64, Order::None), Guarantees::new(4, Order::Ordered));
        let mut a = scene.attach(Side::A, Config::new().guarantees(wide));
        let mut b = scene.attach(Side::B, Config::new().guarantees(ordered));
        assert!((0..10).any(|_| a.try_connect().is_err() | b.try_connect().is_err()));
        scene
    }),
    ("damaged-header", "damaged-header", || Scene::small().poke(16, 5)),
    ("damaged-magic", "damaged-header", || Scene::small().poke(0, 0x1B5B_3231)),
    ("link-down", "link-down", || {
        let scene = Scene::small();
        scene.window.fill(0, scene.window.size(), u32::MAX).unwrap();
        scene
    }),
    ("zeros", "zeros", || {
        let scene = Scene::small();
        scene.window.fill(0, scene.window.size(), 0).unwrap();
        scene
    }),
    ("not-a-window", "not-a-window", || {
        let scene = Scene::small();
        scene.window.fill(0, scene.window.size(), 0xDEAD_BEEF).unwrap();
        scene
    }),
    ("unknown", "unknown", || {
        let scene = Scene::small();
        let (a, b) = scene.after(3, 8);
        // The sender's count, which can never be more than a ring ahead.
        scene.poke(132, 1000).polling(a).polling(b)
    }),
    ("group-idle", "idle", || Scene::group().0.locked(0).locked(1).locked(2)),
    ("group-rank-behind", "rank-behind", || {
        let (scene, mut ranks) = Scene::group();
        ranks.iter_mut().step_by(2).for_each(enter_barrier);
        scene.locked(0).locked(1).locked(2)
    }),
    ("group-rank-dead", "peer-dead", || {
        let (scene, mut ranks) = Scene::group();
        ranks[..2].iter_mut().for_each(enter_barrier);
        scene.locked(0).locked(1)
    }),
    ("group-timed-out", "rank-behind", || {
        let (scene, mut ranks) = Scene::group();
        enter_barrier(&mut ranks[0]);
        ranks[1].run(Collective::barrier(), &mut Polls(10)).unwrap_err();
        scene
    }),
];

/// The scene of this name.
pub(crate) fn stage(name: &str) -> Scene {
    SCRIPTS.iter().find(|script| script.0 == name).unwrap().2()
}
