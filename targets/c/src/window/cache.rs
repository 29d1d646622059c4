//! The caller's cache maintenance.

use super::dataflag_window;
use core::ffi::c_void;
use dataflag_core::window::{Cache, Mmio};

type Maintain = Option<unsafe extern "C" fn(*mut c_void, *mut c_void, usize)>;

/// Without a cache, `line` is zero and there are no hooks.
#[derive(Clone, Copy)]
pub(super) struct Hooks {
    context: *mut c_void,
    line: u8,
    clean: Maintain,
    invalidate: Maintain,
}

impl Hooks {
    pub(super) fn new(window: &dataflag_window) -> Self {
        let &dataflag_window { context, cache_line, clean, invalidate, .. } = window;
        Self { context, line: cache_line as u8, clean, invalidate }
    }

    fn call(&self, hook: Maintain, window: &Mmio<'_>, offset: usize, len: usize) {
        if let Some(hook) = hook {
            // SAFETY: the caller gave the hook and its context for this purpose.
            unsafe { hook(self.context, window.as_ptr().wrapping_add(offset).cast(), len) };
        }
    }
}

impl Cache<Mmio<'_>> for Hooks {
    fn line_size(&self) -> usize {
        self.line.into()
    }

    fn clean(&self, window: &Mmio<'_>, offset: usize, len: usize) {
        self.call(self.clean, window, offset, len);
    }

    fn invalidate(&self, window: &Mmio<'_>, offset: usize, len: usize) {
        self.call(self.invalidate, window, offset, len);
    }
}
