//! Ranks on the simulated fabric that are stopped, killed and restarted at any access.
//!
//! No wait has a deadline, and a rank cannot read another's inbox.

use crate::lives::{Census, Dice, Ledger, Replay, Work, message, seeds};
use crate::reference::random;
use dataflag::core::group::{self, Combine, Error, Join, Watch};
use dataflag::core::wait::{Stop, Wait};
use dataflag::group::local::give_way;
use dataflag::group::{Cause, Dispatch, Layout, Origin, Routing, part};
use dataflag::sim::{Fabric, Mishap, Port, PortError, Profile};
use dataflag::window::{Guarantees, Order, Window};
use dataflag::{Config, Fault, Protocol};
use std::cell::{Cell, RefCell};
use std::task::{Context, Waker};
use std::{collections::HashMap, convert::Infallible, pin::Pin, rc::Rc};

const MAX_RANKS: usize = 9;
/// The steps after the last fault within which the ranks must have recovered.
const BOUND: usize = 100_000;
/// The operations that every rank of a group must finish for that.
const RECOVERED: usize = 4;
/// The elements of a long collective.
const LONG: usize = 2500;

type Group = group::Group<View, Protocol, MAX_RANKS>;
type Outcome<T> = Result<T, Error<PortError>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Dead,
    Joining,
    /// It has joined, and finished this many operations.
    Working(usize),
    /// It got an error, and does not join again.
    Failed,
}

struct Rank {
    port: Port,
    task: RefCell<Option<Pin<Box<dyn Future<Output = ()>>>>>,
    state: Cell<State>,
    life: Cell<u64>,
    /// Whether its port is about to be reset.
    doomed: Cell<bool>,
    /// The writes to other ranks after which it dies, if that is planned.
    last_writes: Cell<Option<usize>>,
    /// Whether its last death cut a handshake short.
    died_joining: Cell<bool>,
    /// The step before which it neither runs nor restarts.
    resumes: Cell<usize>,
}

/// One run: the ranks, and the scheduler that mistreats them.
struct World {
    seed: usize,
    dice: Dice,
    fabric: Fabric,
    layout: Layout,
    guarantees: Guarantees,
    ranks: Vec<Rank>,
    /// Whether dead ranks restart, and live ones join again after an error.
    recovers: bool,
    /// Whether a [`Watch`] knows of a death. If not, only the restart shows it.
    reveals_death: bool,
    steps: Cell<usize>,
    kills_left: Cell<usize>,
    /// The step of the next fault, or of the last if no kills are left.
    fault_at: Cell<usize>,
    /// The accesses until the running rank is preempted.
    slice: Cell<usize>,
    /// The last step in which a rank wrote to another.
    written_at: Cell<usize>,
    ledger: RefCell<Ledger>,
    /// How many operations each life of each rank has called after its census.
    called: RefCell<HashMap<(usize, u64), usize>>,
    /// What each killed rank was doing.
    deaths: RefCell<Vec<State>>,
}

impl World {
    fn new(seed: usize, recovers: bool) -> Rc<Self> {
        let dice = Dice::new(seed);
        let size = 2 + seed % (MAX_RANKS - 1);
        let order = Order::ALL[seed % Order::ALL.len()];
        let guarantees = Guarantees::new(dice.pick(&[4, 8, 8, 64, 128]), order);
        let mut protocols = Protocol::ALL.to_vec();
        protocols.retain(|protocol| protocol.check(guarantees).is_ok());
        let mut layout = Layout::new(size, dice.pick(&protocols))
            .with_slots(2 + dice.below(2), dice.pick(&[32, 100, 300]))
            .with_lla2a_size(20);
        if dice.one_in(2) {
            layout = layout.with_epochs(3, 5);
        }

        let fabric = Fabric::new(seed as u64, layout.window_size());
        group::format(&fabric.port(Profile::new(guarantees)), &layout).unwrap();
        fabric.settle();
        let rank = |_| Rank {
            port: fabric.port(Profile::new(guarantees)),
            task: RefCell::new(None),
            state: Cell::new(State::Joining),
            life: Cell::new(0),
            doomed: Cell::new(false),
            last_writes: Cell::new(None),
            died_joining: Cell::new(false),
            resumes: Cell::new(dice.below(10 * size)),
        };
        let world = Rc::new(Self {
            seed,
            ranks: (0..size).map(rank).collect(),
            fabric,
            layout,
            guarantees,
            recovers,
            reveals_death: !recovers || dice.one_in(2),
            steps: Cell::new(0),
            kills_left: Cell::new(if recovers { 1 + dice.below(12) } else { 1 }),
            fault_at: Cell::new(size * dice.below_any(&[30, 60, 200])),
            slice: Cell::new(0),
            written_at: Cell::new(0),
            ledger: RefCell::default(),
            called: RefCell::default(),
            deaths: RefCell::default(),
            dice,
        });
        for (index, rank) in world.ranks.iter().enumerate() {
            *rank.task.borrow_mut() = Some(Box::pin(world.clone().process(index, Config::new())));
        }
        world
    }

    /// Runs until every kill has struck and `is_over` holds. Returns the ranks' states.
    fn run(self: &Rc<Self>, is_over: impl Fn(&[State]) -> bool) -> Vec<State> {
        while self.kills_left.get() != 0
            || self.ranks.iter().any(|rank| rank.doomed.get())
            || !is_over(&self.states())
        {
            self.step();
        }
        // The tasks keep the world alive, and write as they are dropped.
        self.slice.set(usize::MAX);
        self.ranks.iter().for_each(|rank| drop(rank.task.take()));
        self.states()
    }

    fn states(&self) -> Vec<State> {
        self.ranks.iter().map(|rank| rank.state.get()).collect()
    }

    /// Each rank's last call, and the fabric's last events.
    fn report(&self) -> String {
        let trace = self.fabric.trace();
        let window = self.fabric.port(Profile::new(self.guarantees));
        let line = |rank| match group::Status::of_rank(&window, rank).map(|status| status.call) {
            Ok(Some(call)) => format!("rank {rank}: operation {}, {call}\n", call.number()),
            _ => format!("rank {rank}: no call\n"),
        };
        (0..self.ranks.len()).map(line).collect::<String>() + &trace
    }

    /// Perhaps causes a fault, and gives one rank a turn.
    fn step(self: &Rc<Self>) {
        let now = self.steps.get() + 1;
        self.steps.set(now);
        assert!(
            now < self.fault_at.get() + BOUND,
            "stuck in {:?}: {self:?}\n{}",
            self.states(),
            self.report()
        );
        if self.kills_left.get() != 0 && now >= self.fault_at.get() {
            self.cause_fault();
        }
        let index = self.dice.below(self.ranks.len());
        let rank = &self.ranks[index];
        // A preempted rank is further up the stack.
        let Ok(mut task) = rank.task.try_borrow_mut() else { return };
        if now < rank.resumes.get() {
            return;
        }
        if self.recovers && rank.state.get() == State::Dead {
            *task = Some(Box::pin(self.clone().process(index, self.reboot(index))));
        }
        let context = &mut Context::from_waker(Waker::noop());
        task.take_if(|task| task.as_mut().poll(context).is_ready());
    }

    /// Stops a rank for a while, or has it die within its next accesses.
    fn cause_fault(&self) {
        let rank = &self.ranks[self.dice.below(self.ranks.len())];
        if self.dice.one_in(4) {
            rank.resumes.set(self.later(&[10, 100]));
        } else if rank.state.get() != State::Dead && !rank.doomed.replace(true) {
            rank.port.inject(Mishap::Reset, self.dice.below_any(&[10, 100, 500]) as u64);
            self.kills_left.set(self.kills_left.get() - 1);
        }
        self.fault_at.set(self.later(&[2, 15, 40, 200]));
    }

    /// A step to come, before each rank has had one of these numbers of `turns`.
    fn later(&self, turns: &[usize]) -> usize {
        self.steps.get() + self.dice.below(self.ranks.len() * self.dice.pick(turns))
    }

    /// Now and then lets the other ranks run between two accesses of the present one.
    fn preempt(self: &Rc<Self>) {
        if let Some(left) = self.slice.get().checked_sub(1) {
            return self.slice.set(left);
        }
        self.slice.set(usize::MAX);
        let until = self.later(&[2, 2, 2, 5, 30]);
        while self.steps.get() < until {
            self.step();
        }
        self.slice.set(self.dice.below(600 * self.ranks.len()));
    }

    /// Brings a dead rank back, warm or cold, and returns how it must then join.
    fn reboot(&self, rank: usize) -> Config {
        self.ranks[rank].port.recover();
        if !self.dice.one_in(3) {
            return Config::new();
        }
        // Without its RAM, a rank needs entropy, or no handshake and no writes under way.
        let mut config = Config::new();
        if self.ranks[rank].died_joining.get() || self.dice.one_in(2) {
            config = config.entropy(self.dice.below(1 << 28) as u32);
        } else {
            self.fabric.settle();
        }
        let inbox = self.inbox(rank, rank);
        inbox.fill(0, inbox.size(), self.dice.pick(&[0, 0xA5A5_A5A5])).unwrap();
        group::format_inbox(&inbox, rank, &self.layout).unwrap();
        inbox.complete().unwrap();
        config
    }

    /// The inbox of `owner` through the port of `rank`.
    fn inbox(&self, rank: usize, owner: usize) -> Port {
        let size = self.layout.inbox_size();
        let inbox = self.ranks[rank].port.part(owner * size, size).unwrap();
        if owner == rank { inbox } else { inbox.write_only() }
    }

    /// All that a rank does from its start to its death.
    async fn process(self: Rc<Self>, index: usize, config: Config) {
        let rank = &self.ranks[index];
        loop {
            let Err(error) = self.live(index, config).await;
            if self.inbox(index, index).load(0) == Err(PortError::Reset) {
                rank.died_joining.set(rank.state.get() == State::Joining);
                self.deaths.borrow_mut().push(rank.state.replace(State::Dead));
                rank.doomed.set(false);
                return rank.resumes.set(self.later(&[1, 10, 60]));
            }
            let cause = if let Error::Failed(failure) = error { Some(failure.cause) } else { None };
            assert!(
                matches!(cause, Some(Cause::Broken(Fault::PeerGone | Fault::Restarted))),
                "rank {index} got '{error}', but ranks only died: {self:?}"
            );
            if !self.recovers {
                return rank.state.set(State::Failed);
            }
            rank.state.set(State::Joining);
            give_way().await;
        }
    }

    /// One life: joins, and then runs and checks operations until one fails.
    async fn live(self: &Rc<Self>, rank: usize, config: Config) -> Outcome<Infallible> {
        let Rank { state, life, .. } = &self.ranks[rank];
        life.set(life.get() + 1);
        state.set(State::Joining);
        let view = |owner| View {
            port: self.inbox(rank, owner),
            rank,
            remote: owner != rank,
            world: self.clone(),
        };
        let mut join = Join::split(view(rank), view, config)?;
        let mut group: Group = loop {
            match join.try_join()? {
                Some(group) => break group,
                None => give_way().await,
            }
        };
        state.set(State::Working(0));

        let watch = &mut Patient(self);
        let mut census = Census::new(self.seed, rank, self.ranks.len(), life.get());
        self.called.borrow_mut().insert((rank, life.get()), 0);
        group.start(census.collective(), watch).await?;
        let lives = census.lives();
        assert_eq!(lives[rank], life.get());
        self.ledger.borrow_mut().record(&lives);

        let mut number = 0;
        loop {
            for member in lives.iter().copied().enumerate() {
                let called = self.called.borrow().get(&member).copied();
                assert!(called >= Some(number), "rank {rank} finished before {member:?} called");
            }
            number += 1;
            state.set(State::Working(number));
            if self.dice.one_in(2) {
                give_way().await;
            }
            self.called.borrow_mut().insert((rank, life.get()), number);
            match Work::new(self.seed, &lives, number, LONG) {
                Work::Collective(job) => {
                    let mut task = job.task::<i32>(rank);
                    group.start(task.collective(), watch).await?;
                    task.check();
                }
                Work::Lla2a(seed) if Protocol::LL.check(self.guarantees).is_ok() => {
                    lla2a(&mut group, seed, watch).await?;
                }
                Work::Lla2a(seed) | Work::Experts(seed) => experts(&mut group, seed, watch).await?,
            }
        }
    }
}

impl std::fmt::Debug for World {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("World")
            .field("layout", &self.layout)
            .field("guarantees", &self.guarantees)
            .field("reveals_death", &self.reveals_death)
            .field("deaths", &self.deaths.borrow())
            .finish_non_exhaustive()
    }
}

async fn lla2a(group: &mut Group, seed: usize, watch: &mut Patient<'_>) -> Outcome<()> {
    let rank = group.rank();
    let sends: Vec<_> = (0..group.ranks()).map(|to| message(seed, rank, to)).collect();
    let mut heard = Vec::new();
    let hear = |_, bytes: &[u8]| heard.push(bytes.to_vec());
    group.lla2a()?.start_exchange(|to| &sends[to], hear, watch).await?;
    assert_eq!(heard, (0..sends.len()).map(|from| message(seed, from, rank)).collect::<Vec<_>>());
    Ok(())
}

/// Dispatches tokens to experts that leave them as they are, and combines them.
async fn experts(group: &mut Group, seed: usize, watch: &mut Patient<'_>) -> Outcome<()> {
    const EXPERTS: usize = 13;
    const TOKENS: usize = 3;
    const TOP_K: usize = 2;
    let (rank, ranks) = (group.rank(), group.ranks());
    let width = 1 + seed % 40;
    let choice = |rank, place| random(seed + rank, place) % EXPERTS;
    let token = |rank: usize, token: usize| {
        (0..width).map(move |at| (random(seed + rank, 100 * (token + 1) + at) % 1000) as f32)
    };

    let choices: Vec<_> = (0..TOKENS * TOP_K).map(|place| choice(rank, place) as i32).collect();
    let routing = Routing::new(EXPERTS, TOP_K, &choices)?;
    let tokens: Vec<_> = (0..TOKENS).flat_map(|index| token(rank, index)).collect();
    let mut origins = vec![Origin::default(); ranks * choices.len()];
    let mut rows = vec![0.0; origins.len() * width];
    let dispatch = Dispatch::new(routing, width, &tokens, &mut rows, &mut origins);
    let count = group.start_dispatch(dispatch, |_, _, _| (), watch).await?;
    let (origins, rows) = (&origins[..count], &rows[..count * width]);

    let mut came: Vec<_> = origins.iter().map(|it| (it.rank, it.token, it.expert)).collect();
    came.sort_by_key(|&(from, ..)| from);
    let sent = (0..ranks).flat_map(|from| {
        (0..TOKENS * TOP_K).map(move |place| (from, place / TOP_K, choice(from, place)))
    });
    let own = part(EXPERTS, ranks, rank);
    assert_eq!(came, sent.filter(|(.., expert)| own.contains(expert)).collect::<Vec<_>>());
    assert_eq!(rows, origins.iter().flat_map(|it| token(it.rank, it.token)).collect::<Vec<_>>());

    let mut out = vec![0.0; tokens.len()];
    let mut sums = vec![0.0; width];
    let weights = [1.0 / TOP_K as f32; TOKENS * TOP_K];
    let combine = Combine::new(routing, &weights, origins, rows, &mut out, &mut sums);
    group.start_combine(combine, watch).await?;
    assert_eq!(out, tokens);
    Ok(())
}

/// Waits for ever.
struct Patient<'a>(&'a World);

impl Wait for Patient<'_> {
    fn pause(&mut self, _: u32) -> Result<(), Stop> {
        Ok(())
    }
}

impl Watch for Patient<'_> {
    fn is_gone(&mut self, rank: usize) -> bool {
        self.0.reveals_death && self.0.ranks[rank].state.get() == State::Dead
    }
}

/// A rank's window on an inbox. Before any access the rank may be preempted.
#[derive(Clone)]
struct View {
    port: Port,
    rank: usize,
    remote: bool,
    world: Rc<World>,
}

impl View {
    fn access<T>(
        &self,
        access: impl FnOnce(&Port) -> Result<T, PortError>,
    ) -> Result<T, PortError> {
        self.world.preempt();
        // This also catches an access whose error the group would ignore.
        access(&self.port).inspect_err(|error| assert_eq!(*error, PortError::Reset))
    }

    fn change(&self, write: impl FnOnce(&Port) -> Result<(), PortError>) -> Result<(), PortError> {
        self.access(write)?;
        if self.remote {
            self.world.written_at.set(self.world.steps.get());
            let last_writes = &self.world.ranks[self.rank].last_writes;
            match last_writes.take() {
                Some(0) => self.port.inject(Mishap::Reset, 0),
                left => last_writes.set(left.map(|left| left - 1)),
            }
        }
        Ok(())
    }
}

impl Window for View {
    type Error = PortError;

    fn size(&self) -> usize {
        self.port.size()
    }

    fn guarantees(&self) -> Guarantees {
        self.port.guarantees()
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        Some(Self { port: self.port.part(offset, size)?, ..self.clone() })
    }

    fn load(&self, offset: usize) -> Result<u32, PortError> {
        self.access(|port| port.load(offset))
    }

    fn store(&self, offset: usize, word: u32) -> Result<(), PortError> {
        self.change(|port| port.store(offset, word))
    }

    fn read(&self, offset: usize, buf: &mut [u8]) -> Result<(), PortError> {
        self.access(|port| port.read(offset, buf))
    }

    fn write(&self, offset: usize, data: &[u8]) -> Result<(), PortError> {
        self.change(|port| port.write(offset, data))
    }

    fn fill(&self, offset: usize, len: usize, word: u32) -> Result<(), PortError> {
        self.change(|port| port.fill(offset, len, word))
    }

    fn fence(&self) -> Result<(), PortError> {
        self.port.fence()
    }

    fn release(&self) -> Result<(), PortError> {
        self.port.release()
    }

    fn acquire(&self) -> Result<(), PortError> {
        self.port.acquire()
    }

    fn complete(&self) -> Result<(), PortError> {
        self.port.complete()
    }
}

/// Fails unless a good share of `deaths` came in joins, and another in operations.
fn assert_spread(deaths: &[State]) {
    let in_joins = deaths.iter().filter(|&&state| state == State::Joining).count();
    let in_operations = deaths.len() - in_joins;
    println!("{in_joins} deaths in joins, {in_operations} in operations");
    assert!(in_joins.min(in_operations) > deaths.len() / 10);
}

#[test]
fn ranks_agree_and_recover_whatever_is_restarted() {
    let mut deaths = Vec::new();
    // In this run a rank restarts when only a few bytes of its message have been written.
    const TORN_MESSAGE: usize = 544;
    for seed in seeds(240, 10_000).chain([TORN_MESSAGE]) {
        let _replay = Replay(seed);
        let world = World::new(seed, true);
        world.run(|states| states.iter().all(|state| matches!(state, State::Working(RECOVERED..))));
        deaths.extend(world.deaths.take());
    }
    assert_spread(&deaths);
}

/// Runs a `world` that does not recover: its live ranks must all fail, or all wait in the join.
fn assert_fare_alike(world: &Rc<World>) {
    let all = |states: &[State], fate| states.iter().all(|&it| it == fate || it == State::Dead);
    // Ranks that have all run for long, with nothing new to see, would go on so for ever.
    let is_still = || {
        let resumed = world.ranks.iter().map(|rank| rank.resumes.get());
        let last_event = resumed.fold(world.written_at.get(), usize::max);
        let turns = world.steps.get().saturating_sub(last_event) / world.ranks.len();
        if turns > 100 {
            world.fabric.settle();
        }
        turns > 300
    };
    let states = world.run(|states| all(states, State::Failed) || is_still());
    assert!(all(&states, State::Failed) || all(&states, State::Joining), "{states:?}: {world:?}");
}

#[test]
fn live_ranks_fare_alike_when_one_never_returns() {
    let mut deaths = Vec::new();
    for seed in seeds(240, 10_000) {
        let _replay = Replay(seed);
        let world = World::new(seed, false);
        assert_fare_alike(&world);
        deaths.extend(world.deaths.take());
    }
    assert_spread(&deaths);
}

#[test]
fn live_ranks_fare_alike_at_whichever_write_of_its_join_a_rank_dies() {
    /// Six ranks whose first operation goes by a tree, so that not all wait for the dead one.
    const SEED: usize = 516;
    for writes in 0.. {
        let world = World::new(SEED, false);
        world.kills_left.set(0);
        world.ranks[3].doomed.set(true);
        world.ranks[3].last_writes.set(Some(writes));
        println!("rank 3 dies after write {writes}");
        assert_fare_alike(&world);
        if world.deaths.take() != [State::Joining] {
            break;
        }
    }
}
