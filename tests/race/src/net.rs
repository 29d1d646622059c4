//! Over TCP on loopback: dataflag, and the bare puts of the same libfabric provider.

#[expect(dead_code, unused_imports, reason = "a bare put needs only part of it")]
#[path = "../../../host-tools/src/window/net/fabric/mod.rs"]
mod fabric;

use crate::collective::{self, Op};
use crate::measure::channel::{Channel, Duplex};
use crate::rank;
use anyhow::{Context, Result};
use dataflag::window::{Mapped, Window, net::Address};
use dataflag::{Options, Side, group};
use fabric::{Card, Completion, Endpoint, Provider, Run, Target};
use std::{fs, net::Ipv4Addr, net::TcpListener, path::Path, thread, time::Duration};

/// The inbox of a bare put.
const SIZE: usize = 4096;

/// Leaves `own` for the other rank under `name`, and returns what that one has left.
fn trade(folder: &Path, name: &str, rank: usize, own: &[u8]) -> Result<Vec<u8>> {
    let path = |rank: usize| folder.join(format!("{name}-{rank}"));
    fs::write(path(rank + 2), own).and_then(|()| fs::rename(path(rank + 2), path(rank)))?;
    let read =
        |_| fs::read(path(1 - rank)).inspect_err(|_| thread::sleep(Duration::from_millis(10)));
    (0..6000).map(read).find_map(Result::ok).context("the other rank did not start")
}

/// Runs one rank of dataflag, with its default settings.
pub fn play(folder: &Path, rank: usize) -> Result<()> {
    let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let theirs = trade(folder, "port", rank, free.to_string().as_bytes())?;
    let port = if rank == 0 { free } else { String::from_utf8(theirs)?.parse()? };
    let address = Address::new("127.0.0.1", port).host_label(rank.to_string());
    let (tx, rx) = Options::new().open_at(&address, [Side::B, Side::A][rank])?;
    let mut link = Duplex(tx, rx);
    let mut group = group::Options::new().join_at(&address, rank, 2)?;
    rank::serve(folder, rank, |row, size, count| match Op::of(row) {
        Some(op) => Ok([collective::run(&mut group, op, false, rank, size, count)?; 3]),
        None => rank::messages(&mut link, row, rank, size, count),
    })
}

/// One put for each message, with a count at its end. It has no proof, credit, lock or wake-up.
struct BarePut {
    endpoint: Endpoint,
    target: Target,
    inbox: Mapped,
    sent: u32,
    received: u32,
}

impl Channel for BarePut {
    fn send(&mut self, data: &[u8]) -> dataflag::Result<()> {
        self.sent += 1;
        let mut buffer = self.endpoint.buffer().expect("the last put is done");
        buffer.bytes()[..data.len()].copy_from_slice(data);
        buffer.bytes()[data.len()..][..4].copy_from_slice(&self.sent.to_le_bytes());
        let runs = [Run { offset: SIZE - 4 - data.len(), len: data.len() + 4 }];
        while let Err(refused) =
            self.endpoint.put((0, self.target), buffer, &runs, 0, Completion::SourceFree)
        {
            buffer = refused.expect("the put has not failed");
            self.endpoint.progress(drop);
        }
        Ok(())
    }

    fn recv(&mut self, buf: &mut [u8]) -> dataflag::Result<()> {
        self.received += 1;
        while self.inbox.load(SIZE - 4)? != self.received {
            self.endpoint.progress(drop);
        }
        Ok(self.inbox.read(SIZE - 4 - buf.len(), buf)?)
    }
}

/// Runs one rank of the bare put.
pub fn play_bare(folder: &Path, rank: usize) -> Result<()> {
    let path = folder.join(format!("inbox-{rank}"));
    Mapped::create(&path, SIZE, |_| Ok(()))?;
    let inbox = Mapped::open(&path)?;
    let mut provider = Provider::choose(None, Ipv4Addr::LOCALHOST.into())?;
    provider.traits.announces = false;
    let (mut endpoint, own) = Endpoint::open(provider, 2, inbox.clone())?;
    (0..4).try_for_each(|_| endpoint.add_buffer(SIZE))?;

    let own = [&own.base.to_le_bytes()[..], &own.key.to_le_bytes(), &own.name].concat();
    let theirs = trade(folder, "card", rank, &own)?;
    let number = |index: usize| u64::from_le_bytes(theirs.as_chunks().0[index]);
    let card = Card { base: number(0), key: number(1), name: theirs[16..].into() };
    let target = endpoint.target(&card)?;
    let mut end = BarePut { endpoint, target, inbox, sent: 0, received: 0 };
    rank::serve(folder, rank, |row, size, count| rank::messages(&mut end, row, rank, size, count))
}
