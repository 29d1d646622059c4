//! The C API's window, made from the struct that a C program fills in.
//!
//! Its crate is a static library, so this one compiles the window's source itself.

#![allow(unsafe_code)]

use crate::status::Failure;
use crate::window::{self as c, Checked, dataflag_window};
use dataflag::window::{Ram, Window};
use std::{ffi::c_void, fmt, ptr, slice};

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

fn settings(ram: Ram<'static>, memory: u32) -> dataflag_window {
    dataflag_window {
        struct_size: size_of::<dataflag_window>(),
        base: ram.as_ptr().cast(),
        size: ram.size(),
        memory,
        atomic: 0,
        order: 0,
        cache_line: 0,
        context: ptr::null_mut(),
        put: None,
        fence: None,
        notify: None,
        clean: None,
        invalidate: None,
        flush: None,
        reclaim: None,
        staging: ptr::null_mut(),
        staging_size: 0,
    }
}

fn checked(settings: &dataflag_window) -> Checked {
    // SAFETY: every caller describes memory that is never freed.
    unsafe { Checked::new(settings) }.unwrap()
}

pub(crate) fn coherent(ram: Ram<'static>) -> Checked {
    checked(&settings(ram, c::DATAFLAG_MEMORY_COHERENT))
}

pub(crate) fn device(ram: Ram<'static>) -> Checked {
    checked(&settings(ram, c::DATAFLAG_MEMORY_DEVICE))
}

/// A window that cannot be read, and whose writes reach `ram` through a callback.
pub(crate) fn callbacks(ram: Ram<'static>) -> Checked {
    unsafe extern "C" fn put(ram: *mut c_void, at: usize, data: *const c_void, len: usize) -> i32 {
        // SAFETY: the context is the leaked window below, and `data` has `len` bytes.
        let (ram, data) =
            unsafe { (&*ram.cast::<Ram<'_>>(), slice::from_raw_parts(data.cast(), len)) };
        i32::from(!(at | len).is_multiple_of(4) || ram.write(at, data).is_err())
    }
    checked(&dataflag_window {
        order: c::DATAFLAG_ORDER_ORDERED,
        context: Box::into_raw(Box::new(ram)).cast(),
        put: Some(put),
        ..settings(ram, c::DATAFLAG_MEMORY_CALLBACKS)
    })
}
