//! Any kind of window, chosen at run time.

use super::{Backing, Guarantees, HostWindow, Mapped, Selection, Spec, Window, forward_window};
use crate::{AccessError, Error, ErrorKind, Result};

/// A window of whichever kind a [`Spec`] names.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Device {
    /// A mapped file.
    File(Mapped),
}

impl Device {
    /// Opens part of an existing window. Nothing is read or written yet.
    pub fn open(spec: &Spec, selection: &Selection) -> Result<Self> {
        match spec {
            Spec::Path(path) => Mapped::open_part(path, selection).map(Self::File),
            Spec::Cuda(_) | Spec::Sim => {
                Err(Error::new(ErrorKind::Usage, format!("this command does not work on {spec}")))
            }
        }
    }
}

macro_rules! through_kind {
    ($self:ident, $($call:tt)+) => {
        match $self {
            Self::File(window) => window.$($call)+.map_err(AccessError::from),
        }
    };
}

impl Window for Device {
    type Error = AccessError;

    const MAX_ATOMIC: usize = Mapped::MAX_ATOMIC;

    fn size(&self) -> usize {
        match self {
            Self::File(window) => window.size(),
        }
    }

    fn guarantees(&self) -> Guarantees {
        match self {
            Self::File(window) => window.guarantees(),
        }
    }

    fn part(&self, offset: usize, size: usize) -> Option<Self> {
        match self {
            Self::File(window) => window.part(offset, size).map(Self::File),
        }
    }

    forward_window!(through_kind);
}

impl HostWindow for Device {
    fn backing(&self) -> Option<Backing> {
        match self {
            Self::File(window) => window.backing(),
        }
    }
}
