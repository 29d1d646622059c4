//! `--capture`: an end's messages, both ways, as pcapng.

use crate::error::bail;
use crate::outfile::{self, OutFile};
use crate::{files, output, signals, window::WindowArgs};
use anyhow::{Context, Result};
use dataflag::window::Spec;
use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

/// Wireshark refuses a file with a longer packet, so only this much of a message is kept.
const SNAP_LENGTH: usize = 256 << 10;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub(crate) struct CaptureArgs {
    /// Write this end's messages, both ways, to FILE as pcapng
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    /// Mark the captured messages as Ethernet frames, so that Wireshark decodes them
    #[arg(long, requires = "capture")]
    ethernet: bool,
}

/// The direction of a message. Its value is that in a packet's flags.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Direction {
    Received = 1,
    Sent = 2,
}

/// A capture that threads share. Its file is valid after every message.
#[derive(Clone)]
pub(crate) struct Capture(Arc<Mutex<Option<Writer>>>);

struct Writer {
    file: OutFile,
    path: PathBuf,
    /// Encodes each block in memory, so that it reaches the file in one write.
    encoder: PcapNgWriter<Vec<u8>>,
    /// The time of day at `started`. Counting from there keeps the packets in order.
    since_epoch: Duration,
    started: Instant,
    has_messages: bool,
    has_failed: bool,
}

impl CaptureArgs {
    /// Starts the capture, if one is asked for. `data` is a file that the command reads or writes.
    pub(crate) fn start(
        &self,
        window: &WindowArgs,
        data: Option<&Path>,
    ) -> Result<Option<Capture>> {
        let Some(path) = &self.capture else { return Ok(None) };
        if path == Path::new("-") {
            bail!(Usage, "--capture needs a file or a named pipe, not stdout");
        }
        outfile::check_not_among(path, window.specs())?;
        if files::is_among(path, &data.map(|data| Spec::Path(data.into()))) {
            bail!(
                Usage,
                "{} is the command's data; name another file for the capture",
                path.display()
            );
        }
        let mut encoder = PcapNgWriter::new(Vec::new())?;
        encoder.write_pcapng_block(InterfaceDescriptionBlock {
            linktype: if self.ethernet { DataLink::ETHERNET } else { DataLink::USER0 },
            snaplen: SNAP_LENGTH as u32,
            options: vec![
                InterfaceDescriptionOption::IfName("dataflag".into()),
                InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO),
            ],
        })?;
        let mut writer = Writer {
            file: OutFile::create(path)?,
            path: path.clone(),
            encoder,
            since_epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            started: Instant::now(),
            has_messages: false,
            has_failed: false,
        };
        writer.flush().with_context(|| format!("cannot write {}", path.display()))?;
        let is_regular = writer.file.is_regular();
        let capture = Capture(Arc::new(Mutex::new(Some(writer))));
        if is_regular {
            // Ctrl-C is the usual end of a capture, so it must replace an old file too.
            let capture = capture.clone();
            signals::before_exit(move || {
                if let Err(error) = capture.finish(false) {
                    output::say(format_args!("{error:#}"));
                }
            })?;
        }
        Ok(Some(capture))
    }
}

impl Capture {
    fn lock(&self) -> MutexGuard<'_, Option<Writer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn record(&self, direction: Direction, message: &[u8]) -> dataflag::Result<()> {
        let Some(writer) = &mut *self.lock() else { return Ok(()) };
        let written = writer.write(direction, message);
        writer.has_failed |= written.is_err();
        written.map_err(dataflag::Error::io(format_args!("cannot write {}", writer.path.display())))
    }

    /// Ends the capture. One that has no message replaces an old file only if the command `succeeded`.
    pub(crate) fn finish(&self, succeeded: bool) -> Result<()> {
        // The lock is held to the end, so that no other thread exits meanwhile.
        let mut writer = self.lock();
        match writer.take() {
            Some(writer) if !writer.has_failed && (succeeded || writer.has_messages) => {
                writer.file.finish()?;
            }
            Some(writer) => writer.file.discard(),
            None => {}
        }
        Ok(())
    }
}

impl Writer {
    fn write(&mut self, direction: Direction, message: &[u8]) -> io::Result<()> {
        let packet = EnhancedPacketBlock {
            interface_id: 0,
            timestamp: self.since_epoch + self.started.elapsed(),
            original_len: message.len() as u32,
            data: message[..message.len().min(SNAP_LENGTH)].into(),
            options: vec![EnhancedPacketOption::Flags(direction as u32)],
        };
        self.encoder.write_pcapng_block(packet).map_err(io::Error::other)?;
        self.has_messages = true;
        self.flush()
    }

    fn flush(&mut self) -> io::Result<()> {
        let written = self.file.write_all(self.encoder.get_ref());
        self.encoder.get_mut().clear();
        written
    }
}
