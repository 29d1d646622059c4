//! Running the shipped link on the fabric, and counting what goes wrong.

use super::port::{Hooks, Port};
use super::profile::{Mishap, Profile};
use super::{error::PortError, fabric::Fabric, rng::Rng, traffic::Traffic};
use crate::window::{Cached, Guarantees, Order, Window};
use crate::{Config, Fault, Layout, Protocol, Result, Side};
use dataflag_core::Error;
use dataflag_core::link::{self, Attach};
use dataflag_core::wire::link as wire;

/// The messages of an episode: the part of a trial that runs on one fabric with one layout.
const EPISODE: u64 = 100;
/// After this many steps without a message in some direction, writes land at once and nothing is
/// injected. After twice as many, the link has stalled.
const MAX_IDLE: u32 = 400;

/// A run of one protocol on one kind of fabric.
///
/// Both ends send, with random geometries, narrow epochs and epochs about to wrap, every length,
/// and payloads that repeat or imitate proofs. Either end is reset now and then with writes in
/// flight, neither may read the other's inbox, and some episodes have non-coherent caches.
///
/// ```
/// use dataflag::window::{Guarantees, Order};
/// use dataflag::{Protocol, sim::Trial};
///
/// let mut trial = Trial::new(Protocol::LINE, Guarantees::new(64, Order::None));
/// assert_eq!(trial.run()?.wrong, 0);
///
/// trial.guarantees = Guarantees::new(32, Order::None);
/// assert!(trial.run().is_err(), "unsound");
/// trial.force = true;
/// assert!(trial.run()?.wrong > 0);
/// # Ok::<(), dataflag::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// The protocol to run.
    pub protocol: Protocol,
    /// What both directions promise.
    pub guarantees: Guarantees,
    /// What every choice follows from.
    pub seed: u64,
    /// How many messages to deliver, unless the link stalls.
    pub messages: u64,
    /// Whether to run a protocol that is unsound.
    pub force: bool,
    /// What to inject again and again into writes to the peer, in place of resets.
    pub mishap: Option<Mishap>,
}

/// What happened in a [`Trial`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// The messages that were delivered.
    pub messages: u64,
    /// The wrong bytes among them.
    pub wrong: u64,
    /// How often a direction stopped, or ended in an error that no restart explains.
    pub stalls: u64,
    /// How often an end was reset.
    pub restarts: u64,
    /// The first failure, with the events that led there.
    pub failure: Option<String>,
}

impl Trial {
    /// A trial of 1,000 messages with seed 1.
    pub fn new(protocol: Protocol, guarantees: Guarantees) -> Self {
        Self { protocol, guarantees, seed: 1, messages: 1000, force: false, mishap: None }
    }

    /// Runs the trial. An unsound one is refused unless it is forced.
    pub fn run(&self) -> Result<Outcome> {
        if !self.force {
            self.protocol.check(self.guarantees).map_err(Error::<PortError>::Unsound)?;
        }
        let mut outcome = Outcome::default();
        let mut rng = Rng(self.seed);
        for done in (0..self.messages).step_by(EPISODE as usize) {
            self.episode(EPISODE.min(self.messages - done), &mut rng, &mut outcome);
        }
        Ok(outcome)
    }

    fn layout(&self, rng: &mut Rng) -> Layout {
        let (bits, start) =
            rng.pick(&[(3, 1), (3, 5), (4, 14), (32, (1 << 31) - 9), (32, u32::MAX - 9)]);
        let slot_size = rng.pick(&[61, 130, 600, 600, 1100, 1100, 2700, 4700]);
        // Where writes tear, `auto` has another encoding for messages of more than 12 KiB.
        let is_large = self.guarantees.tears() && self.protocol == Protocol::Auto && rng.one_in(3);
        let slot_size = if is_large { 12_300 } else { slot_size };
        let layout = Layout::new(
            self.protocol,
            1 + rng.below(if slot_size > 2000 { 2 } else { 4 }),
            slot_size,
        );
        layout.with_cache_line(rng.pick(&[32, 64, 128])).with_epochs(bits, start)
    }

    fn episode(&self, messages: u64, rng: &mut Rng, outcome: &mut Outcome) {
        let layout = self.layout(rng);
        let fabric = Fabric::new(rng.next(), layout.window_size());
        let mut profile = Profile::new(self.guarantees);
        // Behind a cache, no more than a line is atomic.
        let cached = self.guarantees.weaker(Guarantees::new(layout.cache_line, Order::Ordered));
        if self.mishap.is_none() && self.protocol.check(cached).is_ok() && rng.one_in(8) {
            profile = profile.with_cache(layout.cache_line);
        }
        let observer = fabric.port(Profile::new(Guarantees::new(4, Order::Ordered)));
        let mut ends = [Side::A, Side::B].map(|side| End {
            port: fabric.port(profile),
            observer: inbox(&observer, side, &layout),
            side,
            layout,
            config: if self.force { Config::new().force_unsound() } else { Config::new() },
            stage: Stage::Off,
            idle: 0,
        });
        let goal = outcome.messages + messages;
        while outcome.messages < goal {
            let index = rng.below(2);
            if ends.iter().any(|end| end.idle > MAX_IDLE) {
                fabric.settle();
            } else if rng.one_in(if self.mishap.is_some() { 100 } else { 500 }) {
                let mishap = self.mishap.unwrap_or(Mishap::Reset);
                let both = rng.one_in(3);
                for end in ends.iter().filter(|end| both || end.side as usize == index) {
                    inbox(&end.port, end.side.other(), &layout)
                        .inject(mishap, rng.below(60) as u64);
                }
            }
            let end = &mut ends[index];
            let wrong_before = outcome.wrong;
            let stuck = match end.step(rng, outcome) {
                Ok(()) if end.idle > 2 * MAX_IDLE => Some("a direction stalled".into()),
                Ok(()) => None,
                Err(Error::Window(PortError::Reset)) => {
                    outcome.restarts += 1;
                    end.port.recover();
                    end.stage = Stage::Off;
                    None
                }
                Err(Error::Broken { fault: Fault::Restarted, .. }) => {
                    end.attach();
                    None
                }
                Err(error) => Some(error.to_string()),
            };
            let what = stuck.as_deref().or((outcome.wrong > wrong_before).then_some("wrong bytes"));
            if let Some(what) = what.filter(|_| outcome.failure.is_none()) {
                let side = end.side;
                let number = outcome.messages;
                let trace = fabric.trace();
                outcome.failure = Some(format!(
                    "{what} at side {side} (port {}), message {number}; {trace}",
                    index + 1
                ));
            }
            if stuck.is_some() {
                outcome.stalls += 1;
                return;
            }
        }
    }
}

fn inbox(port: &Port, side: Side, layout: &Layout) -> Port {
    let size = layout.inbox_size();
    port.part(side as usize * size, size).expect("the fabric holds both inboxes")
}

type CachedPort = Cached<Port, Hooks>;

enum Stage {
    Off,
    Attaching(Box<Attach<CachedPort>>),
    Attached(Box<Traffic<CachedPort>>),
}

struct End {
    port: Port,
    observer: Port,
    side: Side,
    layout: Layout,
    config: Config,
    stage: Stage,
    /// The steps since it last consumed a message or began to attach.
    idle: u32,
}

impl End {
    /// Its inbox, and its peer's.
    fn windows(&self) -> [CachedPort; 2] {
        let outbox = inbox(&self.port, self.side.other(), &self.layout).write_only();
        [inbox(&self.port, self.side, &self.layout).cached(), outbox.cached()]
    }

    /// Starts to attach, with no entropy, as firmware does.
    fn attach(&mut self) {
        let [inbox, outbox] = self.windows();
        let attach = Attach::split(inbox, outbox, self.side, self.config);
        self.stage = Stage::Attaching(Box::new(attach));
        self.idle = 0;
    }

    fn step(&mut self, rng: &mut Rng, outcome: &mut Outcome) -> Result<(), Error<PortError>> {
        self.idle += 1;
        match &mut self.stage {
            Stage::Off => {
                if self.side == Side::B {
                    let [inbox, outbox] = self.windows();
                    link::format_inbox(&inbox, Side::B, &self.layout)?;
                    link::format_inbox(&outbox, Side::A, &self.layout)?;
                }
                self.attach();
            }
            Stage::Attaching(attach) => {
                if let Some(halves) = attach.try_connect()? {
                    // The streams follow from the session, so a former session's data is wrong.
                    let session = u64::from(self.observer.load(SESSION)?);
                    self.observer.acquire()?;
                    let key = |side: Side| Rng(session << 1 | side as u64).next();
                    let keys = [key(self.side), key(self.side.other())];
                    self.stage = Stage::Attached(Box::new(Traffic::new(
                        halves,
                        keys,
                        self.layout.start_epoch,
                    )));
                }
            }
            Stage::Attached(traffic) => {
                let consumed = if rng.one_in(3) {
                    traffic.send(rng).map(|()| false)
                } else {
                    traffic.receive(rng)
                };
                outcome.wrong += std::mem::take(&mut traffic.wrong);
                if consumed? {
                    outcome.messages += 1;
                    self.idle = 0;
                }
            }
        }
        Ok(())
    }
}

/// Where an inbox shows its owner's session. The header may be half formatted just then, so
/// the status cannot be asked.
const SESSION: usize = wire::RECEIVER + wire::SESSION;
