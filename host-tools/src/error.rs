//! The host's errors.

use dataflag_core::group::{self, Cause};
use dataflag_core::{Error as CoreError, Fault, HeaderError};
use std::fmt::{self, Display};
use std::{io, sync::Arc};

/// A result with the host's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
///
/// `Debug` gives the same message as `Display`, since that is what `?` in `main` prints.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A link failed, or refused a call.
    #[error(transparent)]
    Link(CoreError<AccessError>),
    /// A group failed, or refused a call. Errors of its windows and headers are [`Error::Link`].
    #[error(transparent)]
    Group(Box<group::Error<AccessError>>),
    /// A GPU group failed.
    #[cfg(feature = "cuda")]
    #[error(transparent)]
    GpuGroup(crate::gpu_group::Failure),
    /// A window was not formatted, because that needs [`Options::overwrite`](crate::Options::overwrite).
    #[error("{reason}")]
    #[non_exhaustive]
    Occupied {
        /// Whether it holds a link that is in use. Otherwise it holds something that is not a link.
        in_use: bool,
        /// What is there.
        reason: String,
    },
    /// A window was not formatted, because the link would overlap another link or a group.
    #[error("{reason}")]
    #[non_exhaustive]
    Neighbour {
        /// Where that starts in the file or device.
        offset: u64,
        /// What is there, and how much room it leaves.
        reason: String,
    },
    /// A system call failed.
    #[error("{context}: {error}")]
    #[non_exhaustive]
    Io {
        /// What was being done, and to what.
        context: String,
        /// The operating system's error.
        error: io::Error,
    },
    /// Any other failure, described by a message.
    #[error("{message}")]
    #[non_exhaustive]
    Other {
        /// The class that it belongs to.
        kind: ErrorKind,
        /// What happened, and how to fix it where that is known.
        message: String,
    },
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// I/O failed, or the window is not valid.
    Io,
    /// The request is wrong, or the set-up is unsound or mismatched.
    Usage,
    /// A timeout, a peer that is gone, or a link that is down.
    Peer,
    /// Data arrived wrong.
    WrongData,
    /// The caller cancelled a wait.
    Cancelled,
}

impl ErrorKind {
    /// The code with which the `dataflag` command exits.
    pub const fn exit_code(self) -> u8 {
        match self {
            Self::Io => 1,
            Self::Usage => 2,
            Self::Peer | Self::Cancelled => 3,
            Self::WrongData => 4,
        }
    }
}

impl Error {
    /// An error of `kind` that displays `message`.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self::Other { kind, message: message.to_string() }
    }

    /// An error of the kind [`ErrorKind::Usage`].
    pub(crate) fn usage(message: impl Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    /// Makes an [`Error::Io`], for `map_err`.
    pub fn io(context: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { context: context.to_string(), error }
    }

    /// The class that the error belongs to.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Io { .. } | Self::Occupied { in_use: false, .. } => ErrorKind::Io,
            Self::Occupied { .. } | Self::Neighbour { .. } => ErrorKind::Usage,
            Self::Group(error) => match **error {
                group::Error::Argument(_) | group::Error::OtherJob { .. } => ErrorKind::Usage,
                group::Error::Failed(failure) => match failure.cause {
                    Cause::Disagrees(_) | Cause::Overflow => ErrorKind::Usage,
                    Cause::Broken(Fault::Corrupt) => ErrorKind::WrongData,
                    _ => ErrorKind::Peer,
                },
                _ => ErrorKind::Peer,
            },
            #[cfg(feature = "cuda")]
            Self::GpuGroup(failure) if failure.is_misuse() => ErrorKind::Usage,
            #[cfg(feature = "cuda")]
            Self::GpuGroup(_) => ErrorKind::Peer,
            Self::Other { kind, .. } => *kind,
            Self::Link(error) => match error {
                CoreError::Broken { fault: Fault::Corrupt, .. } => ErrorKind::WrongData,
                CoreError::Header(HeaderError::Ones)
                | CoreError::Broken { .. }
                | CoreError::Timeout(_)
                | CoreError::Closed => ErrorKind::Peer,
                CoreError::Cancelled => ErrorKind::Cancelled,
                CoreError::Window(_) | CoreError::Header(_) | CoreError::WatchFailed => {
                    ErrorKind::Io
                }
                _ => ErrorKind::Usage,
            },
        }
    }

    /// Whether the sender closed the link, and everything that it sent has been received.
    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Link(CoreError::Closed))
    }

    /// Whether a deadline passed. The call can be made again, unless it ended a group.
    pub fn is_timeout(&self) -> bool {
        match self {
            Self::Group(error) => match **error {
                group::Error::Failed(failure) => {
                    matches!(failure.cause, Cause::Absent | Cause::Stalled(_))
                }
                ref other => matches!(other, group::Error::NotJoined { .. }),
            },
            #[cfg(feature = "cuda")]
            Self::GpuGroup(failure) => failure.cause == crate::gpu_group::Cause::Timeout,
            _ => matches!(self, Self::Link(CoreError::Timeout(_))),
        }
    }

    /// What ended the session, or a group's link to one of its ranks.
    pub fn fault(&self) -> Option<Fault> {
        match self {
            Self::Link(CoreError::Broken { fault, .. }) => Some(*fault),
            Self::Group(error) => match **error {
                group::Error::Failed(group::Failure { cause: Cause::Broken(fault), .. }) => {
                    Some(fault)
                }
                _ => None,
            },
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

impl<E: Display> From<group::Error<E>> for Error {
    #[cold]
    fn from(error: group::Error<E>) -> Self {
        match error {
            group::Error::Link(error) => error.into(),
            other => Self::Group(Box::new(other.map_window(AccessError::new))),
        }
    }
}

impl From<group::Argument> for Error {
    fn from(argument: group::Argument) -> Self {
        Self::Group(Box::new(argument.into()))
    }
}

impl From<dataflag_core::protocol::Unsound> for Error {
    fn from(unsound: dataflag_core::protocol::Unsound) -> Self {
        Self::Link(CoreError::Unsound(unsound))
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
