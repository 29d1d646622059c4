//! `dataflag.Window`: memory to peek at, poke, inspect, or open a link in.

use crate::error::{exception, usage};
use crate::{guarded::Guarded, parse};
use dataflag::inspect::{self, Inspector};
use dataflag::window::{AnyWindow, OpenOptions, Width, Window as _};
use dataflag::{Error, ErrorKind};
use pyo3::prelude::*;
use std::time::Duration;

/// The longest that `inspect` watches. It cannot be interrupted meanwhile.
const LONGEST_INTERVAL: f64 = 10.0;

#[pyclass(frozen, module = "dataflag")]
pub(crate) struct Window {
    memory: Guarded<AnyWindow>,
    #[pyo3(get)]
    pub(crate) name: String,
    #[pyo3(get)]
    size: usize,
    /// Whether the user has said where the link starts.
    has_offset: bool,
}

impl Window {
    pub(crate) fn memory(&self, py: Python<'_>) -> PyResult<AnyWindow> {
        Ok(self.memory.turn(py)?.get()?.clone())
    }
}

fn width_of(bits: u32) -> PyResult<Width> {
    let widths = [Width::Byte, Width::Half, Width::Word, Width::Double];
    let width = widths.into_iter().find(|&width| 8 * width as u32 == bits);
    width.ok_or_else(|| usage(format!("an access has 8, 16, 32 or 64 bits, not {bits}")))
}

#[pymethods]
impl Window {
    #[new]
    #[pyo3(signature = (name, *, offset=None, size=None, read_only=false, probe=None, ap=None, speed_khz=None, beside=None))]
    #[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn new(
        name: &Bound<'_, PyAny>,
        offset: Option<u64>,
        size: Option<usize>,
        read_only: bool,
        probe: Option<String>,
        ap: Option<u64>,
        speed_khz: Option<u32>,
        beside: Option<&Self>,
    ) -> PyResult<Self> {
        let py = name.py();
        let spec = parse::spec(name)?;
        let mut options = OpenOptions::new().offset(offset.unwrap_or(0));
        options.size = size;
        options.read_only = read_only;
        options.probe = probe;
        options.access_port = ap;
        options.speed_khz = speed_khz;
        let beside = beside.map(|window| window.memory(py)).transpose()?;
        let open = || match beside {
            Some(first) => first.open_beside(&spec, &options),
            None => AnyWindow::open(&spec, &options),
        };
        let memory = py.detach(open).map_err(exception)?;
        Ok(Self {
            name: spec.to_string(),
            size: memory.size(),
            has_offset: offset.is_some(),
            memory: Guarded::new("window", memory),
        })
    }

    #[pyo3(signature = (at=0, *, width=32))]
    fn peek(&self, py: Python<'_>, at: usize, width: u32) -> PyResult<u64> {
        let width = width_of(width)?;
        self.memory.run(py, |memory| memory.peek(at, width))
    }

    #[pyo3(signature = (at, value, *, width=32))]
    fn poke(&self, py: Python<'_>, at: usize, value: u64, width: u32) -> PyResult<()> {
        let access = width_of(width)?;
        if value.unbounded_shr(width) != 0 {
            return Err(usage(format!("{value:#x} does not fit in {width} bits")));
        }
        self.memory.run(py, |memory| memory.poke(at, access, value))
    }

    #[pyo3(signature = (*, peer_window=None, interval=0.25))]
    fn inspect<'py>(
        &self,
        py: Python<'py>,
        peer_window: Option<&Self>,
        interval: f64,
    ) -> PyResult<Bound<'py, PyAny>> {
        if !(0.001..=LONGEST_INTERVAL).contains(&interval) {
            return Err(usage(format!(
                "the interval must be from 0.001 to {LONGEST_INTERVAL} s, not {interval}"
            )));
        }
        let memory = self.memory(py)?;
        let second = peer_window.map(|window| window.memory(py)).transpose()?;
        let interval = Duration::from_secs_f64(interval);
        let json =
            py.detach(|| report(memory, second, !self.has_offset, interval)).map_err(exception)?;
        py.import("json")?.call_method1("loads", (json,))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.memory.discard(py)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_details))]
    fn __exit__(&self, _details: &Bound<'_, pyo3::types::PyTuple>) -> PyResult<()> {
        self.close(_details.py())
    }

    fn __repr__(&self) -> String {
        format!("<dataflag.Window {:?} of {} B>", self.name, self.size)
    }
}

/// What `dataflag inspect --json` prints. With `search`, a file's header may lie anywhere in it.
fn report(
    mut memory: AnyWindow,
    second: Option<AnyWindow>,
    search: bool,
    interval: Duration,
) -> dataflag::Result<String> {
    let is_file = matches!(memory, AnyWindow::File(_));
    if is_file && search && second.is_none() {
        let found = inspect::find_header(&memory)?;
        memory = found.and_then(|at| memory.part(at, memory.size() - at)).unwrap_or(memory);
    }
    let inspector = match second {
        Some(second) => Inspector::split(memory, second),
        None => Inspector::new(memory),
    };
    // A device's last bytes, where a dump has its mark, may be registers.
    let is_dump = is_file && inspector.is_dump()?;
    let report = if is_dump { inspector.image() } else { inspector.observe(interval) }?;
    serde_json::to_string(&report).map_err(|error| Error::new(ErrorKind::Io, error))
}
