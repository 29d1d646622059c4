//! A split link whose peer takes one step whenever the tester waits.

use dataflag::conform::{Options, Report, Rule, Tester};
use dataflag::core::{link, wire};
use dataflag::window::{Guarantees, HostWindow, Memory, Ram, Transport, Window};
use dataflag::{Layout, Side};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The inboxes of both sides.
pub(crate) struct Link {
    pub a: Ram<'static>,
    pub b: Ram<'static>,
}

impl Link {
    pub(crate) fn new(layout: &Layout) -> Self {
        let [a, b] = [Side::A, Side::B].map(|side| {
            let memory = Box::leak(Box::new(Memory::<{ 128 << 10 }>::new()));
            let inbox = memory.window().part(0, layout.inbox_size()).unwrap();
            link::format_inbox(&inbox, side, layout).unwrap();
            inbox
        });
        Self { a, b }
    }

    /// Tests `rules` with no time to wait, so that each wait lasts a fixed number of `step`s.
    pub(crate) fn test(
        &self,
        guarantees: Guarantees,
        rules: Vec<Rule>,
        step: impl FnMut() + Send + 'static,
    ) -> dataflag::Result<Report> {
        let peer = Some(Steps(Arc::new(Mutex::new(step))));
        let [inbox, outbox] =
            [self.a, self.b].map(|ram| Stepped { ram, peer: peer.clone(), loses_fills: false });
        let mut options = Options::default();
        options.rules = rules;
        options.config = options.config.guarantees(guarantees);
        options.timeout = Duration::ZERO;
        options.time_per_test = Duration::MAX;
        Tester::claim_split(inbox, outbox)?.run(&options, |_| true)
    }
}

#[derive(Clone)]
struct Steps(Arc<Mutex<dyn FnMut() + Send>>);

impl Transport for Steps {
    fn progress(&mut self) {
        self.0.lock().unwrap()();
    }
}

#[derive(Clone)]
pub(crate) struct Stepped {
    ram: Ram<'static>,
    peer: Option<Steps>,
    loses_fills: bool,
}

impl Stepped {
    /// An inbox whose owner, once attached, neither scrubs it nor puts sentinels back.
    pub(crate) fn losing_fills_in_session(ram: Ram<'static>) -> Self {
        Self { ram, peer: None, loses_fills: true }
    }
}

impl Window for Stepped {
    type Error = Infallible;

    fn size(&self) -> usize {
        self.ram.size()
    }

    fn guarantees(&self) -> Guarantees {
        self.ram.guarantees()
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        Some(Self { ram: self.ram.part(offset, size)?, ..self.clone() })
    }

    fn load(&self, offset: usize) -> Result<u32, Infallible> {
        self.ram.load(offset)
    }

    fn store(&self, offset: usize, word: u32) -> Result<(), Infallible> {
        self.ram.store(offset, word)
    }

    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), Infallible> {
        if self.loses_fills && self.load(wire::link::RECEIVER + wire::link::SESSION)? != 0 {
            return Ok(());
        }
        self.ram.fill(offset, len, word)
    }

    fn fence(&self) -> Result<(), Infallible> {
        Ok(())
    }
}

impl HostWindow for Stepped {
    fn transport(&self) -> Option<Box<dyn Transport>> {
        Some(Box::new(self.peer.clone()?))
    }
}
