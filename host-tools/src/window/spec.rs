//! Naming a window, and a part of it.

use crate::{Error, ErrorKind, Result};
use std::{fmt, path::PathBuf, str::FromStr};

/// The name of a window, as the command line writes it.
///
/// ```
/// use dataflag::window::Spec;
///
/// assert_eq!("cuda:1".parse::<Spec>()?, Spec::Cuda(1));
/// assert_eq!("/dev/shm/link0".parse::<Spec>()?, Spec::Path("/dev/shm/link0".into()));
/// # Ok::<(), dataflag::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Spec {
    /// `PATH`: a file.
    Path(PathBuf),
    /// `cuda:N`: memory shared with a kernel on a GPU.
    Cuda(usize),
    /// `sim:`: the simulated fabric.
    Sim,
}

impl FromStr for Spec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = |form: &str| Error::new(ErrorKind::Usage, format!("expected {form}"));
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "cuda" => rest.parse().map(Self::Cuda).map_err(|_| wrong("cuda:N, such as cuda:0")),
            "sim" if rest.is_empty() => Ok(Self::Sim),
            "sim" => Err(wrong("sim: with nothing after it")),
            _ if text.is_empty() => Err(wrong("the name of a window")),
            _ => Ok(Self::Path(text.into())),
        }
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Cuda(gpu) => write!(f, "cuda:{gpu}"),
            Self::Sim => f.write_str("sim:"),
        }
    }
}

/// Which part of a window to open, and how. The default is all of it, for reading and writing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// Where the part starts: a multiple of 4.
    pub offset: u64,
    /// Its size, unless it reaches to the end.
    pub size: Option<usize>,
    /// Whether to leave the memory alone, which needs no permission to write.
    pub read_only: bool,
}

impl Selection {
    /// The part's size, if it lies within the `whole` bytes of the window `name`.
    pub(super) fn size_within(&self, whole: u64, name: impl fmt::Display) -> Result<usize> {
        let offset = self.offset;
        if !offset.is_multiple_of(4) {
            let message = format!("the offset must be a multiple of 4, not {offset}");
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let rest = whole.checked_sub(offset).and_then(|rest| usize::try_from(rest).ok());
        match (rest, self.size) {
            (Some(rest), None) => Ok(rest),
            (Some(rest), Some(size)) if size <= rest => Ok(size),
            (_, size) => {
                let end = offset.saturating_add(size.unwrap_or(0) as u64);
                let message = format!("{name} has {whole} B, so {end:#x} is past its end");
                Err(Error::new(ErrorKind::Io, message))
            }
        }
    }
}
