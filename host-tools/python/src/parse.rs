//! Arguments that Python gives as text or as plain numbers.

use crate::error::{exception, usage};
use dataflag::{WaitMode, window::Spec};
use pyo3::{prelude::*, types::PyString};
use std::{fmt::Display, path::PathBuf, str::FromStr, time::Duration};

/// A value of the library that has a name, such as a protocol.
pub(crate) fn named<T: FromStr<Err: Display>>(what: &str, text: &str) -> PyResult<T> {
    text.parse().map_err(|error| usage(format!("{what} {text:?}: {error}")))
}

pub(crate) fn choice<T: Copy>(what: &str, text: &str, choices: &[(&str, T)]) -> PyResult<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        usage(format!("{what} {text:?}: choose from {}", names.join(", ")))
    })
}

pub(crate) fn wait_policy(text: &str) -> PyResult<WaitMode> {
    use WaitMode::{Auto, Sleep, Spin};
    choice("wait", text, &[("auto", Auto), ("spin", Spin), ("sleep", Sleep)])
}

/// A timeout in seconds. One too long for a `Duration`, such as infinity, is none.
pub(crate) fn timeout(seconds: Option<f64>) -> PyResult<Option<Duration>> {
    match seconds {
        None => Ok(None),
        Some(seconds) if seconds >= 0.0 => Ok(Duration::try_from_secs_f64(seconds).ok()),
        Some(seconds) => Err(usage(format!("a timeout must be 0 or more seconds, not {seconds}"))),
    }
}

/// A string names a window as on the command line. Any other path is a file.
pub(crate) fn spec(name: &Bound<'_, PyAny>) -> PyResult<Spec> {
    match name.cast::<PyString>() {
        Ok(text) => text.to_str()?.parse().map_err(exception),
        Err(_) => Ok(Spec::Path(name.extract::<PathBuf>()?)),
    }
}
