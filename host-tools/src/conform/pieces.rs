//! Takes a message's writes apart into pieces that the format lets arrive in any order.
//!
//! The library's own encoder makes the writes, into a window that records them.

use super::end::{Failure, Step};
use crate::window::{Guarantees, HostWindow, Order, Window};
use crate::{Layout, Protocol};
use dataflag_core::block::{self, Shape};
use dataflag_core::{ring::Writer, wire};
use std::{cell::RefCell, rc::Rc};

/// A write to a ring, or a barrier.
#[derive(Clone, Debug)]
enum Op {
    Store { at: usize, word: u32 },
    Write { at: usize, words: Vec<u32> },
    Fill { at: usize, len: usize, word: u32 },
    Release,
    Fence,
}

/// What a piece is to its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    /// It announces the message: block 0, or the start of a head.
    Opening,
    /// A mask, or half a sum.
    Table,
    /// A later block, or raw payload.
    Payload,
    /// It proves other pieces by following them, so it must come last.
    Commit,
}

#[derive(Clone, Debug)]
pub(super) struct Piece {
    pub part: Part,
    ops: Vec<Op>,
}

impl Piece {
    /// Its first offset in an inbox.
    pub(super) fn offset(&self) -> usize {
        wire::link::RING + self.ops.iter().find_map(Op::offset).unwrap_or(0)
    }

    /// Lets `change` alter each word, given its offset in the ring.
    pub(super) fn edit(&mut self, mut change: impl FnMut(usize, &mut u32)) {
        for op in &mut self.ops {
            match op {
                Op::Store { at, word } => change(*at, word),
                Op::Write { at, words } => {
                    (*at..).step_by(4).zip(words).for_each(|(at, word)| change(at, word));
                }
                Op::Fill { .. } | Op::Release | Op::Fence => {}
            }
        }
    }
}

impl Op {
    fn offset(&self) -> Option<usize> {
        match *self {
            Self::Store { at, .. } | Self::Write { at, .. } | Self::Fill { at, .. } => Some(at),
            Self::Release | Self::Fence => None,
        }
    }
}

/// Writes the messages of one session to the peer's ring, whole or in pieces.
pub(super) struct Encoder<W> {
    writer: Writer<Recorder<W>>,
    recorder: Recorder<W>,
    protocol: Protocol,
    guarantees: Guarantees,
}

impl<W: HostWindow> Encoder<W> {
    pub(super) fn new(outbox: &W, layout: &Layout, guarantees: Guarantees) -> Step<Self> {
        let recorder = Recorder { ring: ring_of(outbox, layout), ops: Rc::default() };
        let writer = Writer::new(recorder.clone(), layout, guarantees).map_err(Failure::error)?;
        Ok(Self { writer, recorder, protocol: layout.protocol, guarantees })
    }

    /// The blocks in which a message of `len` bytes goes, unless its payload is raw.
    pub(super) fn shape_for(&self, len: usize) -> Option<Shape> {
        self.writer.shape_for(len)
    }

    /// Writes the next message as a link would.
    pub(super) fn write(&mut self, data: &[u8]) -> Step {
        self.writer.write(data).map_err(Failure::error)
    }

    /// The pieces of the next message. Nothing is written.
    pub(super) fn split(&mut self, data: &[u8]) -> Step<Vec<Piece>> {
        self.recorder.ops.replace(Some(Vec::new()));
        let written = self.write(data);
        let ops = self.recorder.ops.take().unwrap_or_default();
        written?;
        Ok(match self.shape_for(data.len()) {
            Some(shape) => split_blocks(ops, shape),
            None => self.split_raw(ops),
        })
    }

    pub(super) fn deliver(&self, pieces: &[Piece]) -> Step {
        let ring = &self.recorder.ring;
        let mut ops = pieces.iter().flat_map(|piece| &piece.ops);
        let written = ops.try_for_each(|op| match op {
            Op::Store { at, word } => ring.store(*at, *word),
            Op::Write { at, words } => {
                ring.write(*at, &words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>())
            }
            Op::Fill { at, len, word } => ring.fill(*at, *len, *word),
            // These are the encoder's own barriers, and pair as they do there.
            Op::Release => ring.release(),
            Op::Fence => ring.fence(),
        });
        written.and_then(|()| ring.notify()).map_err(Failure::error)
    }

    fn split_raw(&self, ops: Vec<Op>) -> Vec<Piece> {
        let ordered = self.guarantees.order() == Order::Ordered;
        let atomic = self.guarantees.atomic().max(4);
        let (granule, opening_words) = match self.protocol {
            Protocol::ChecksumMarkers => (block::MAX_SIZE, 1),
            Protocol::Sentinel if ordered => (block::MAX_SIZE, 1),
            Protocol::Checksum => (atomic, wire::slot::CHECKSUM_SUMS / 4),
            _ => (atomic, 1),
        };
        let markers = self.protocol == Protocol::ChecksumMarkers;
        let mut pieces: Vec<Piece> = Vec::new();
        let mut commit = Vec::new();
        let mut head_words = 0;
        let mut ops = ops.into_iter();
        while let Some(op) = ops.next() {
            match op {
                Op::Write { at, words } => {
                    // Only `auto` writes after the sentinel's head: the block that announces it.
                    let part = if head_words != 0 && ops.as_slice().iter().all(is_write) && !markers
                    {
                        Part::Opening
                    } else {
                        Part::Payload
                    };
                    pieces.extend(cut(at, &words, granule).map(|op| Piece { part, ops: vec![op] }));
                }
                // This is padding, which the head may overwrite and no receiver waits for.
                Op::Fill { .. } => {}
                Op::Store { .. } if markers && head_words != 0 => commit.push(op),
                Op::Store { .. } => {
                    let part = if head_words < opening_words { Part::Opening } else { Part::Table };
                    head_words += 1;
                    pieces.push(Piece { part, ops: vec![op] });
                }
                _ if markers => commit.push(op),
                // The barrier and the probed word after it belong to the block before them.
                _ if self.protocol == Protocol::Sentinel => {
                    if let Some(block) = pieces.last_mut() {
                        block.ops.extend([op].into_iter().chain(ops.next()));
                    }
                }
                _ => commit.extend([op].into_iter().chain(&mut ops)),
            }
        }
        pieces.extend((!commit.is_empty()).then_some(Piece { part: Part::Commit, ops: commit }));
        pieces
    }
}

fn is_write(op: &Op) -> bool {
    matches!(op, Op::Write { .. })
}

/// Cuts a write wherever it crosses a multiple of `granule` bytes.
fn cut(mut at: usize, mut words: &[u32], granule: usize) -> impl Iterator<Item = Op> {
    std::iter::from_fn(move || {
        let first = words.split_off(..words.len().min((granule - at % granule) / 4))?;
        let op = Op::Write { at, words: first.to_vec() };
        at += first.len() * 4;
        (!first.is_empty()).then_some(op)
    })
}

/// One piece for each block. The blocks that a receiver needs for the length open the message.
fn split_blocks(ops: Vec<Op>, shape: Shape) -> Vec<Piece> {
    let mut pieces: Vec<Piece> = Vec::new();
    let mut current = None;
    for op in ops {
        let block = op.offset().map(|at| at / shape.size()).or(current);
        match pieces.last_mut() {
            Some(piece) if block == current => piece.ops.push(op),
            _ => {
                let opens = pieces.len() < shape.blocks(0);
                let part = if opens { Part::Opening } else { Part::Payload };
                pieces.push(Piece { part, ops: vec![op] });
            }
        }
        current = block;
    }
    pieces
}

/// The ring of an `inbox` that has room for `layout`.
pub(super) fn ring_of<W: Window>(inbox: &W, layout: &Layout) -> W {
    inbox.part(wire::link::RING, layout.ring_size()).expect("the inbox was cut to hold this ring")
}

/// A ring whose writes go to `ops` instead, while there is such a list.
#[derive(Clone)]
struct Recorder<W> {
    ring: W,
    ops: Rc<RefCell<Option<Vec<Op>>>>,
}

impl<W: Window> Recorder<W> {
    fn record(
        &self,
        op: impl FnOnce() -> Op,
        otherwise: impl FnOnce(&W) -> Result<(), W::Error>,
    ) -> Result<(), W::Error> {
        let Some(ops) = &mut *self.ops.borrow_mut() else { return otherwise(&self.ring) };
        ops.push(op());
        Ok(())
    }
}

impl<W: Window> Window for Recorder<W> {
    type Error = W::Error;

    const MAX_ATOMIC: usize = W::MAX_ATOMIC;

    fn size(&self) -> usize {
        self.ring.size()
    }

    fn guarantees(&self) -> Guarantees {
        self.ring.guarantees()
    }

    fn part(&self, _: usize, _: usize) -> Option<Self> {
        None
    }

    fn load(&self, offset: usize) -> Result<u32, W::Error> {
        self.ring.load(offset)
    }

    fn store(&self, at: usize, word: u32) -> Result<(), W::Error> {
        self.record(|| Op::Store { at, word }, |ring| ring.store(at, word))
    }

    fn write(&self, at: usize, data: &[u8]) -> Result<(), W::Error> {
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        let op = || Op::Write { at, words: data.chunks(4).map(word).collect() };
        self.record(op, |ring| ring.write(at, data))
    }

    fn fill(&self, at: usize, len: usize, word: u32) -> Result<(), W::Error> {
        self.record(|| Op::Fill { at, len, word }, |ring| ring.fill(at, len, word))
    }

    fn fence(&self) -> Result<(), W::Error> {
        self.record(|| Op::Fence, W::fence)
    }

    fn release(&self) -> Result<(), W::Error> {
        self.record(|| Op::Release, W::release)
    }

    fn notify(&self) -> Result<(), W::Error> {
        self.ring.notify()
    }
}
