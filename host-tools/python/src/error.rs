//! The library's errors as the exceptions of `dataflag/_errors.py`.

use dataflag::{Error, ErrorKind};
use pyo3::{import_exception, prelude::*};
use std::fmt::Display;

import_exception!(dataflag._errors, Closed);
import_exception!(dataflag._errors, PeerError);
import_exception!(dataflag._errors, Timeout);
import_exception!(dataflag._errors, UsageError);
import_exception!(dataflag._errors, WindowError);
import_exception!(dataflag._errors, WrongData);

pub(crate) fn usage(message: impl Display) -> PyErr {
    UsageError::new_err(message.to_string())
}

pub(crate) fn exception(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let message = error.to_string();
    let exception = match error.kind() {
        _ if error.is_timeout() => Timeout::new_err(message),
        _ if error.is_closed() => Closed::new_err(message),
        ErrorKind::Usage => UsageError::new_err(message),
        ErrorKind::Io => WindowError::new_err(message),
        ErrorKind::WrongData => WrongData::new_err(message),
        _ => PeerError::new_err(message),
    };
    let Some(rank) = blamed_rank(&error) else { return exception };
    Python::attach(|py| exception.value(py).setattr("rank", rank)).err().unwrap_or(exception)
}

fn blamed_rank(error: &Error) -> Option<usize> {
    let Error::Group(error) = error else { return None };
    match **error {
        dataflag::core::group::Error::Failed(failure) => Some(failure.rank),
        _ => None,
    }
}
