//! Errors that carry an exit code. Any error that holds no [`dataflag::Error`] exits with 1.

use dataflag::ErrorKind;
use std::fmt::Display;

/// Returns an error of an [`ErrorKind`], with a message in the syntax of `format!`.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err(dataflag::Error::new(dataflag::ErrorKind::$kind, format!($($message)+)).into())
    };
}
pub(crate) use bail;

/// An error with the exit code of `kind`.
pub(crate) fn fail(kind: ErrorKind, message: impl Display) -> anyhow::Error {
    dataflag::Error::new(kind, message).into()
}

/// An error with exit code 2.
pub(crate) fn usage(message: impl Display) -> anyhow::Error {
    fail(ErrorKind::Usage, message)
}

/// Fails with exit code 4 unless `wrong` is zero. The message is `wrong` and then `what`.
pub(crate) fn none_wrong(wrong: u64, what: &str) -> anyhow::Result<()> {
    if wrong == 0 { Ok(()) } else { bail!(WrongData, "{wrong} {what}") }
}

/// Stands in for the GPU commands in a build without them.
#[cfg(not(feature = "cuda"))]
pub(crate) fn no_cuda() -> anyhow::Error {
    usage("this build has no GPU support; build it with the `cuda` feature")
}
