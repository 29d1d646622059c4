//! What both releases' adapters speak: settings, jobs and outcomes in neither's own types.

use current_core::group::bf16;
use std::task::{Context, Poll, Waker};
use std::{cell::UnsafeCell, future, pin::Pin};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    Released,
    Current,
}

pub const RELEASES: [Release; 2] = [Release::Released, Release::Current];

#[repr(align(4096))]
struct Page {
    _bytes: UnsafeCell<[u8; 4096]>,
}

/// Zeroed memory that each release makes its own windows on.
pub struct Memory(Vec<Page>);

impl Memory {
    pub fn new(size: usize) -> Self {
        Self(
            (0..size.div_ceil(4096)).map(|_| Page { _bytes: UnsafeCell::new([0; 4096]) }).collect(),
        )
    }

    pub fn base(&self) -> *mut u8 {
        self.0.as_ptr().cast_mut().cast()
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

/// How a window is formatted, and what its users claim of it.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub protocol: &'static str,
    pub slots: usize,
    pub slot_size: usize,
    pub atomic: usize,
    pub order: &'static str,
}

/// One collective on all ranks, by the names of its parts.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub op: &'static str,
    pub algorithm: &'static str,
    pub reduction: &'static str,
    /// The elements of the whole.
    pub count: usize,
    pub root: usize,
    /// Picks the data.
    pub seed: usize,
}

/// What ended a group, as one rank was told.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub rank: usize,
    pub witness: usize,
    pub cause: &'static str,
    pub operation: u64,
    pub text: String,
}

/// The bits of a rank's output.
pub type Outcome = Result<Vec<u32>, Failure>;

pub type Task<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

#[derive(Clone, Copy, Debug)]
pub enum Type {
    F32,
    Bf16,
    I32,
}

/// Whether a rank uses the calls that block, which have shortcuts of their own, or the futures.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Calls {
    Blocking,
    Futures,
}

/// A rank that is joining, of either release.
pub trait Joining<'m> {
    fn try_join(&mut self) -> Option<Box<dyn Rank + 'm>>;
}

/// A rank that has joined, of either release.
pub trait Rank: Send {
    fn collective(&mut self, job: Job, element: Type, calls: Calls) -> Task<'_, Outcome>;
    /// A dispatch and a combine. The output is the rows that came, and then the tokens' sums.
    fn experts(&mut self, tokens: usize, width: usize) -> Task<'_, Outcome>;
    /// One epoch of LLA2A. The output is every rank's message, after its length.
    fn lla2a(&mut self, seed: usize) -> Task<'_, Outcome>;
    fn abort(&mut self);
}

/// An end that is attaching, of either release.
pub trait Attaching<'m> {
    fn try_connect(&mut self) -> Option<Box<dyn End + 'm>>;
}

/// An end of a link, of either release. Errors are in their `Debug` form.
pub trait End {
    fn try_send(&mut self, data: &[u8]) -> Result<bool, String>;
    fn try_recv(&mut self) -> Result<Option<Vec<u8>>, String>;
    fn close(&mut self);
    fn abort(&mut self, code: u8);
}

/// An element whose reductions depend on the order of folding, or overflow.
pub trait Sample: Copy {
    fn sample(random: u32) -> Self;
    fn bits(self) -> u32;
}

impl Sample for f32 {
    fn sample(random: u32) -> Self {
        f32::from_bits(random & 0x81FF_FFFF | 0x3E00_0000)
    }

    fn bits(self) -> u32 {
        self.to_bits()
    }
}

impl Sample for bf16 {
    fn sample(random: u32) -> Self {
        bf16::from_f32(f32::sample(random))
    }

    fn bits(self) -> u32 {
        self.to_bits().into()
    }
}

impl Sample for i32 {
    fn sample(random: u32) -> Self {
        random as i32
    }

    fn bits(self) -> u32 {
        self as u32
    }
}

pub fn random(seed: usize, index: usize) -> u32 {
    let mixed = (seed as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15)
        ^ (index as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    ((mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 32) as u32
}

pub fn samples<T: Sample>(seed: usize, count: usize) -> Vec<T> {
    (0..count).map(|index| T::sample(random(seed, index))).collect()
}

pub fn noise(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|index| random(seed, index) as u8).collect()
}

/// The longest LLA2A message.
pub const LLA2A_SIZE: usize = 20;

pub fn lla2a_message(seed: usize, from: usize, to: usize) -> Vec<u8> {
    let seed = (seed * 256 + from) * 256 + to;
    noise(seed, random(seed, 999) as usize % (LLA2A_SIZE + 1))
}

/// Polls each of `tasks` in turn until all are done.
pub fn in_turns<F: Future>(tasks: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    let mut tasks: Vec<_> = tasks.into_iter().map(|task| (Box::pin(task), None)).collect();
    let mut context = Context::from_waker(Waker::noop());
    while tasks.iter().any(|(_, output)| output.is_none()) {
        for (task, output) in tasks.iter_mut().filter(|(_, output)| output.is_none()) {
            if let Poll::Ready(done) = task.as_mut().poll(&mut context) {
                *output = Some(done);
            }
        }
    }
    tasks.into_iter().filter_map(|(_, output)| output).collect()
}

/// Calls `attempt` once a turn until it succeeds.
pub async fn retry<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let mut turns = 0;
    let poll = future::poll_fn(|_| {
        turns += 1;
        assert!(turns < 10_000, "could not {what}");
        attempt().map_or(Poll::Pending, Poll::Ready)
    });
    poll.await
}
