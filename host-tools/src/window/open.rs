//! Which part of a window to open, and how.

use crate::{Error, ErrorKind, Result};
use std::{fmt, path::PathBuf};

/// The wires between a debug probe and its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProbeWire {
    /// Arm's Serial Wire Debug.
    Swd,
    /// JTAG.
    Jtag,
}

/// Which part of a window to open, and how. The default is all of it, for reading and writing.
///
/// The [module's page](super) has an example.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct OpenOptions {
    /// Where the part starts: a multiple of 4.
    pub offset: u64,
    /// Its size. By default it reaches to the end.
    pub size: Option<usize>,
    /// Whether to open it for reading only, which needs no write permission. Writes then fail, or
    /// on a file go nowhere.
    pub read_only: bool,
    /// Whether a device's memory cannot be read. Reads then give zeros, and do not reach it.
    pub write_only: bool,
    /// Whether a device's memory accepts aligned stores of up to 64 B. Reads stay 32 bits wide.
    pub wide: bool,
    /// Whether ends sleep on the interrupt of the window's UIO device. Under `vfio:` they always do.
    pub interrupt: bool,
    /// Which debug probe, as `VID:PID` or `VID:PID:SERIAL`. By default, the only one.
    pub probe: Option<String>,
    /// The probe's access port. By default that of the chip's first core, if that is a Cortex-M.
    pub access_port: Option<u64>,
    /// The probe's clock. By default it is left unchanged.
    pub speed_khz: Option<u32>,
    /// Whether the probe uses SWD or JTAG. By default, its own choice.
    pub wire: Option<ProbeWire>,
    /// A file in probe-rs's YAML that describes the chip, in place of the built-in descriptions.
    pub chip_description: Option<PathBuf>,
}

impl OpenOptions {
    /// Options for the whole window, for reading and writing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets where the part starts.
    pub fn offset(self, bytes: u64) -> Self {
        Self { offset: bytes, ..self }
    }

    /// Sets the part's size.
    pub fn size(self, bytes: usize) -> Self {
        Self { size: Some(bytes), ..self }
    }

    /// Opens it for reading only.
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// The part's size, if it lies within the `whole` bytes of the window `name`.
    pub(super) fn size_within(&self, whole: u64, name: impl fmt::Display) -> Result<usize> {
        let offset = self.offset;
        if !offset.is_multiple_of(4) {
            return Err(Error::usage(format!("the offset must be a multiple of 4, not {offset}")));
        }
        match (whole.checked_sub(offset), self.size) {
            (Some(rest), None) => usize::try_from(rest).map_err(|_| {
                Error::usage(format!(
                    "{name} has {whole} B, more than this host can map; give a size"
                ))
            }),
            (Some(rest), Some(size)) if size as u64 <= rest => Ok(size),
            (_, size) => {
                let end = offset.saturating_add(size.unwrap_or(0) as u64);
                let message = format!("{name} has {whole} B, so {end:#x} is past its end");
                Err(Error::new(ErrorKind::Io, message))
            }
        }
    }
}
