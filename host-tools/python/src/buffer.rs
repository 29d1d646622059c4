//! Python's buffers as slices, with no copy.
//!
//! PyO3's own type refuses buffers that give no shape or no strides, as those of `ctypes` do.

#![allow(unsafe_code)]

use crate::error::usage;
use dataflag::group::{Element, Type};
use pyo3::buffer::ElementType::{self, Float, SignedInteger, UnsignedInteger};
use pyo3::{exceptions::PyTypeError, ffi, prelude::*};
use std::{ffi::CStr, ops::Range, slice};

/// A contiguous buffer that its object has lent, and will neither move nor free meanwhile.
///
/// Another Python thread can still write to it, as during `socket.send`. That spoils only the data.
pub(crate) struct Buffer<'py> {
    /// Boxed, because an exporter may point into it.
    view: Box<ffi::Py_buffer>,
    _attached: Python<'py>,
}

impl<'py> Buffer<'py> {
    pub(crate) fn new(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        let mut view = Box::new(ffi::Py_buffer::new());
        // SAFETY: the thread is attached, and both pointers are valid.
        if unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &mut *view, ffi::PyBUF_FULL_RO) } != 0
        {
            return Err(PyErr::fetch(object.py()));
        }
        let buffer = Self { view, _attached: object.py() };
        // SAFETY: the view has been filled.
        if unsafe { ffi::PyBuffer_IsContiguous(&*buffer.view, b'C' as _) } == 0 {
            return Err(usage("the buffer is strided: it must be contiguous, in C order"));
        }
        // A format has the names of its fields between colons.
        let mut codes = buffer.format().to_bytes().split(|&byte| byte == b':').step_by(2);
        if codes.any(|codes| codes.contains(&b'O')) {
            return Err(PyTypeError::new_err("the buffer holds Python objects, not data"));
        }
        Ok(buffer)
    }

    pub(crate) fn format(&self) -> &CStr {
        // SAFETY: a format is a C string that lives as long as the view.
        if self.view.format.is_null() { c"B" } else { unsafe { CStr::from_ptr(self.view.format) } }
    }

    pub(crate) fn item_size(&self) -> usize {
        self.view.itemsize as usize
    }

    /// The type of its items, if the library can do arithmetic on them.
    pub(crate) fn element(&self) -> Option<Type> {
        if matches!(self.format().to_bytes(), [b'>' | b'!', ..]) {
            return None;
        }
        Some(match (ElementType::from_format(self.format()), self.item_size()) {
            (SignedInteger { .. }, 1) => Type::I8,
            (SignedInteger { .. }, 4) => Type::I32,
            (SignedInteger { .. }, 8) => Type::I64,
            (UnsignedInteger { .. }, 1) => Type::U8,
            (UnsignedInteger { .. }, 4) => Type::U32,
            (UnsignedInteger { .. }, 8) => Type::U64,
            (Float { .. }, 2) => Type::F16,
            (Float { .. }, 4) => Type::F32,
            (Float { .. }, 8) => Type::F64,
            _ => return None,
        })
    }

    /// Its rows and columns. `name` is the argument's, for the error if it has other dimensions.
    pub(crate) fn matrix(&self, name: &str) -> PyResult<[usize; 2]> {
        if self.view.ndim != 2 || self.view.shape.is_null() {
            return Err(usage(format!("{name} must have 2 dimensions, not {}", self.view.ndim)));
        }
        // SAFETY: the shape has one length for each dimension.
        Ok(unsafe { *self.view.shape.cast::<[usize; 2]>() })
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        self.view.buf.addr()..self.view.buf.addr() + self.view.len as usize
    }

    /// Fails if a slice of this buffer would alias one of `other`.
    pub(crate) fn check_apart(&self, other: &Self) -> PyResult<()> {
        let (ours, theirs) = (self.addresses(), other.addresses());
        if ours.start.max(theirs.start) < ours.end.min(theirs.end) {
            return Err(usage("the input and the output overlap"));
        }
        Ok(())
    }

    pub(crate) fn as_slice<T: Element>(&self) -> PyResult<&[T]> {
        let (start, len) = self.raw_parts()?;
        // SAFETY: the memory is lent and aligned, and any bytes are a value of an `Element`.
        Ok(unsafe { slice::from_raw_parts(start, len) })
    }

    /// The caller [checks](Self::check_apart) it against each other buffer that it has a slice of.
    pub(crate) fn as_mut_slice<T: Element>(&mut self) -> PyResult<&mut [T]> {
        if self.view.readonly != 0 {
            return Err(PyTypeError::new_err("the buffer is read-only"));
        }
        let (start, len) = self.raw_parts()?;
        // SAFETY: as in `as_slice`, and it is writable.
        Ok(unsafe { slice::from_raw_parts_mut(start, len) })
    }

    fn raw_parts<T: Element>(&self) -> PyResult<(*mut T, usize)> {
        let (start, bytes) = (self.view.buf.cast::<T>(), self.view.len as usize);
        if bytes == 0 {
            Ok((std::ptr::dangling_mut(), 0))
        } else if !bytes.is_multiple_of(size_of::<T>()) {
            Err(usage(format!("{bytes} B are no whole number of {}", T::TYPE)))
        } else if !start.is_aligned() {
            Err(usage(format!("a buffer of {} must be aligned to {} B", T::TYPE, align_of::<T>())))
        } else {
            Ok((start, bytes / size_of::<T>()))
        }
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        // SAFETY: the view has been filled, and the thread is attached.
        unsafe { ffi::PyBuffer_Release(&mut *self.view) }
    }
}

/// The `len` bytes at `address` as a writable `memoryview`, for a tensor, which lends no buffer.
#[pyfunction]
pub(crate) fn view(py: Python<'_>, address: usize, len: isize) -> PyResult<Bound<'_, PyAny>> {
    if len < 0 || address == 0 && len != 0 {
        return Err(usage("the tensor has no memory of its own"));
    }
    let start = std::ptr::with_exposed_provenance_mut(address.max(1));
    // SAFETY: the backend keeps the tensor alive for as long as the view.
    unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyMemoryView_FromMemory(start, len, ffi::PyBUF_WRITE))
    }
}
