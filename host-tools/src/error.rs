//! The host's errors.

use dataflag_core::{Error as CoreError, Fault, HeaderError};
use std::{fmt::Display, io, sync::Arc};

/// A result with the host's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The link said so.
    #[error(transparent)]
    Link(CoreError<AccessError>),
    /// The operating system said so.
    #[error("{context}: {error}")]
    Io {
        /// What was being done, and to what.
        context: String,
        /// Its answer.
        error: io::Error,
    },
    /// Anything else, in words.
    #[error("{message}")]
    Other {
        /// The class that it belongs to.
        kind: ErrorKind,
        /// What happened, and the cure where there is one.
        message: String,
    },
}

/// The class of an [`Error`]. Its value is the exit code of the `dataflag` command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// I/O failed, or the window is not valid.
    Io = 1,
    /// The request is wrong, or the set-up is unsound or mismatched.
    Usage = 2,
    /// A timeout, a peer that is gone, or a link that is down.
    Peer = 3,
    /// Data arrived wrong.
    WrongData = 4,
}

impl Error {
    /// An error of `kind` that displays `message`.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self::Other { kind, message: message.to_string() }
    }

    /// Makes an [`Error::Io`], for `map_err`.
    pub fn io(context: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { context: context.to_string(), error }
    }

    /// The class that the error belongs to.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Io { .. } => ErrorKind::Io,
            Self::Other { kind, .. } => *kind,
            Self::Link(error) => match error {
                CoreError::Broken { fault: Fault::Corrupt, .. } => ErrorKind::WrongData,
                CoreError::Header(HeaderError::Ones)
                | CoreError::Broken { .. }
                | CoreError::Timeout(_)
                | CoreError::Cancelled
                | CoreError::Closed => ErrorKind::Peer,
                CoreError::Window(_) | CoreError::Header(_) => ErrorKind::Io,
                _ => ErrorKind::Usage,
            },
        }
    }

    /// Whether the sender closed the link, and everything that it sent has been received.
    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Link(CoreError::Closed))
    }

    /// Whether a deadline passed. The call can be made again.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Link(CoreError::Timeout(_)))
    }

    /// What ended the session, if it is over.
    pub fn fault(&self) -> Option<Fault> {
        match self {
            Self::Link(CoreError::Broken { fault, .. }) => Some(*fault),
            _ => None,
        }
    }
}

impl<E: Display> From<CoreError<E>> for Error {
    #[cold]
    fn from(error: CoreError<E>) -> Self {
        Self::Link(error.map_window(AccessError::new))
    }
}

impl From<AccessError> for Error {
    fn from(error: AccessError) -> Self {
        Self::Link(CoreError::Window(error))
    }
}

impl From<std::convert::Infallible> for Error {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}

impl From<dataflag_core::Invalid> for Error {
    fn from(invalid: dataflag_core::Invalid) -> Self {
        Self::Link(CoreError::Invalid(invalid))
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Io { error, .. } => error.kind(),
            _ if error.is_timeout() => io::ErrorKind::TimedOut,
            _ if error.is_closed() => io::ErrorKind::BrokenPipe,
            _ if error.fault().is_some() => io::ErrorKind::ConnectionReset,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

/// Why an access to a window failed, such as a bus fault behind a debug probe.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AccessError(Arc<String>);

impl AccessError {
    /// An error that displays `reason`.
    pub fn new(reason: impl Display) -> Self {
        Self(Arc::new(reason.to_string()))
    }
}

impl From<std::convert::Infallible> for AccessError {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}
