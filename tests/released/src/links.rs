//! Links between an end of the first release and one of today's.

use crate::support::{Attaching, End, Memory, RELEASES, Release, Setup, in_turns, noise, retry};
use crate::{current, released};
use released_core::protocol::Protocol;
use released_core::window::{Guarantees, Order};

const SLOT_SIZE: usize = 5000;

/// Every released protocol, under each of the guarantees that make it sound.
fn setups() -> Vec<Setup> {
    let mut setups = Vec::new();
    for &protocol in Protocol::ALL {
        let before = setups.len();
        let name = protocol.to_string().leak();
        for (atomic, order) in [4, 8].into_iter().flat_map(|size| Order::ALL.map(|it| (size, it))) {
            if protocol.check(Guarantees::new(atomic, order)).is_ok() {
                let order = order.name();
                setups.push(Setup {
                    protocol: name,
                    slots: 3,
                    slot_size: SLOT_SIZE,
                    atomic,
                    order,
                });
            }
        }
        assert!(setups.len() > before, "{protocol} is sound under none of the guarantees");
    }
    setups
}

struct Link {
    memory: Memory,
    setup: Setup,
    formatter: Release,
    sides: [Release; 2],
}

impl Link {
    /// Each setup, formatted by either release, with either release on side `a`.
    fn all() -> impl Iterator<Item = Self> {
        let orders = [RELEASES, [Release::Current, Release::Released]];
        let cases = RELEASES.into_iter().flat_map(move |by| orders.map(|sides| (by, sides)));
        cases.flat_map(|(formatter, sides)| {
            setups().into_iter().map(move |setup| {
                let memory = match formatter {
                    Release::Released => released::format_link(&setup),
                    Release::Current => current::format_link(&setup),
                };
                Self { memory, setup, formatter, sides }
            })
        })
    }

    fn name(&self) -> String {
        format!("{:?} on {:?}, formatted by {:?}", self.sides, self.setup, self.formatter)
    }

    fn attach(&self, side: usize, release: Release) -> Box<dyn Attaching<'_> + '_> {
        match release {
            Release::Released => released::attach(&self.memory, &self.setup, side),
            Release::Current => current::attach(&self.memory, &self.setup, side),
        }
    }

    fn connect(&self, sides: [Release; 2]) -> Vec<Box<dyn End + '_>> {
        let ends = [0, 1].map(|side| self.attach(side, sides[side]));
        in_turns(ends.map(|mut end| retry("attach", move || end.try_connect())))
    }

    /// Sends messages of many lengths each way, through several wraps of the epochs.
    fn exchange(&self, ends: &mut [Box<dyn End + '_>], seed: usize) {
        let lengths = (0..70).chain([119, 120, 121, 479, 480, 481, 2048, 4097, SLOT_SIZE]);
        for from in [0, 1] {
            // All ones and zeros are what a sentinel or an empty slot could be mistaken for.
            let messages = lengths.clone().map(|len| noise(seed + from + len, len));
            let messages: Vec<_> = messages.chain([vec![0xFF; 300], vec![0; 300]]).collect();
            let mut sent = 0;
            for message in &messages {
                while sent < messages.len() && ends[from].try_send(&messages[sent]).unwrap() {
                    sent += 1;
                }
                let received = ends[1 - from].try_recv();
                assert_eq!(received, Ok(Some(message.clone())), "from {from}: {}", self.name());
            }
            assert_eq!(ends[1 - from].try_recv(), Ok(None), "{}", self.name());
        }
    }

    /// Checks that `end` soon fails with an error that has `word` in it.
    fn fails(&self, end: &mut dyn End, word: &str) {
        let error = in_turns([retry(word, || end.try_recv().err())]).remove(0);
        assert!(error.contains(word), "{error}: {}", self.name());
    }
}

#[test]
fn every_protocol_carries_messages_each_way_and_closes() {
    for link in Link::all() {
        let mut ends = link.connect(link.sides);
        link.exchange(&mut ends, 0);
        for side in [0, 1] {
            assert_eq!(ends[side].try_send(b"last"), Ok(true));
            ends[side].close();
            assert_eq!(ends[1 - side].try_recv(), Ok(Some(b"last".to_vec())), "{}", link.name());
            link.fails(&mut *ends[1 - side], "Closed");
        }
    }
}

#[test]
fn an_abort_arrives_with_its_code() {
    for link in Link::all() {
        let mut ends = link.connect(link.sides);
        ends[0].abort(9);
        link.fails(&mut *ends[1], "PeerAborted(9)");
    }
}

#[test]
fn an_end_restarts_as_either_release() {
    for link in Link::all() {
        for release in RELEASES {
            let mut ends = link.connect(link.sides);
            link.exchange(&mut ends, 1);
            assert_eq!(ends[1].try_send(b"for the former life"), Ok(true));
            assert!(link.attach(0, release).try_connect().is_none());
            link.fails(&mut *ends[1], "Restarted");
            link.exchange(&mut link.connect([release, link.sides[1]]), 2);
        }
    }
}
