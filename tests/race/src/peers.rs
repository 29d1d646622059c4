//! iceoryx2 between processes, and rtrb between threads. Both are polled without pause.

use crate::in_place::{self, Lender};
use crate::{measure::channel::Channel, rank};
use anyhow::Result;
use dataflag::{Error, ErrorKind};
use iceoryx2::port::{publisher::Publisher, subscriber::Subscriber};
use iceoryx2::prelude::*;
use std::path::Path;

pub struct Iceoryx {
    publisher: Publisher<ipc::Service, [u8], ()>,
    subscriber: Subscriber<ipc::Service, [u8], ()>,
    _node: Node<ipc::Service>,
}

impl Iceoryx {
    pub fn open(folder: &Path, rank: usize) -> Result<Self> {
        set_log_level(LogLevel::Error);
        let node = NodeBuilder::new().create::<ipc::Service>()?;
        // The smallest queues are the fastest for ping-pong.
        let service = |from: usize| -> Result<_> {
            let name: ServiceName = format!("{}-{from}", folder.display()).as_str().try_into()?;
            let builder = node.service_builder(&name).publish_subscribe::<[u8]>();
            let builder = builder.max_publishers(1).max_subscribers(1).history_size(0);
            Ok(builder
                .subscriber_max_buffer_size(1)
                .payload_alignment(Alignment::new(64).expect("a power of two"))
                .open_or_create()?)
        };
        let publisher =
            service(rank)?.publisher_builder().initial_max_slice_len(16 << 20).create()?;
        Ok(Self {
            publisher,
            subscriber: service(1 - rank)?.subscriber_builder().create()?,
            _node: node,
        })
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, error)
}

impl Channel for Iceoryx {
    fn send(&mut self, data: &[u8]) -> dataflag::Result<()> {
        let sample = self.publisher.loan_slice_uninit(data.len()).map_err(failed)?;
        sample.write_from_slice(data).send().map(drop).map_err(failed)
    }

    fn recv(&mut self, buf: &mut [u8]) -> dataflag::Result<()> {
        loop {
            if let Some(sample) = self.subscriber.receive().map_err(failed)? {
                buf.copy_from_slice(sample.payload());
                return Ok(());
            }
        }
    }
}

impl Lender for Iceoryx {
    fn send(&mut self, size: usize, number: u64) -> Result<()> {
        let mut sample = self.publisher.loan_slice_uninit(size).map_err(failed)?;
        in_place::fill(sample.payload_mut(), number);
        // SAFETY: `fill` has written every byte.
        unsafe { sample.assume_init() }.send().map_err(failed)?;
        Ok(())
    }

    fn recv(&mut self, size: usize, number: u64) -> Result<()> {
        loop {
            if let Some(sample) = self.subscriber.receive().map_err(failed)? {
                return in_place::check(sample.payload(), size, number);
            }
        }
    }
}

#[repr(align(64))]
struct Element([u8; 64]);

struct Rtrb(rtrb::Producer<Element>, rtrb::Consumer<Element>);

impl Channel for Rtrb {
    #[inline(always)]
    fn send(&mut self, data: &[u8]) -> dataflag::Result<()> {
        let mut element = Element([0; 64]);
        // A constant length, as a user with one message type would have.
        match <&[u8; 56]>::try_from(data) {
            Ok(data) => element.0[..56].copy_from_slice(data),
            Err(_) => element.0[..data.len()].copy_from_slice(data),
        }
        while self.0.is_full() {}
        self.0.push(element).map_err(failed)
    }

    #[inline(always)]
    fn recv(&mut self, buf: &mut [u8]) -> dataflag::Result<()> {
        loop {
            if let Ok(Element(bytes)) = self.1.pop() {
                match <&mut [u8; 56]>::try_from(&mut *buf) {
                    Ok(buf) => buf.copy_from_slice(&bytes[..56]),
                    Err(_) => buf.copy_from_slice(&bytes[..buf.len()]),
                }
                return Ok(());
            }
        }
    }
}

/// Runs both ranks, as threads, with rings of 1,024 elements.
pub fn play_rtrb(folder: &Path) -> Result<()> {
    let [(forth_tx, forth_rx), (back_tx, back_rx)] = [(); 2].map(|()| rtrb::RingBuffer::new(1024));
    let play = |rank, mut end: Rtrb| {
        rank::serve(folder, rank, |op, size, count| rank::messages(&mut end, op, rank, size, count))
    };
    std::thread::scope(|scope| {
        let second = scope.spawn(|| play(1, Rtrb(back_tx, forth_rx)));
        play(0, Rtrb(forth_tx, back_rx)).and(second.join().expect("the second rank does not panic"))
    })
}
