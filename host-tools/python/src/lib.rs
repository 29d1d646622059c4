//! The native part of the Python package. `dataflag/_native.pyi` documents it for Python.
//!
//! | module | job |
//! |---|---|
//! | `window`, `opening`, `link` | windows, and links in them |
//! | `group`, `collective`, `experts`, `gpu` | groups on the host and on a GPU |
//! | `buffer` | Python's buffers as slices |
//! | `guarded`, `interrupt` | threads, forks, closing and Ctrl-C |
//! | `error`, `parse` | exceptions, and arguments |

mod buffer;
mod collective;
mod error;
mod experts;
mod gpu;
mod group;
mod guarded;
mod halves;
mod interrupt;
mod link;
mod opening;
mod parse;
mod window;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        buffer::view,
        experts::Dispatched,
        gpu::GpuGroup,
        group::{Group, part},
        guarded::note_fork,
        link::{Link, Waker},
        opening::Opening,
        window::Window,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        dataflag::set_interrupt_check(crate::interrupt::check);
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
