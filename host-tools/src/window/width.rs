//! Single accesses of a chosen width, for `peek` and `poke`.

#![allow(unsafe_code)]

use super::{AnyWindow, Window};
use crate::{Error, ErrorKind, Result};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The width of one access. Its value is the number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Width {
    /// 8 bits.
    Byte = 1,
    /// 16 bits.
    Half = 2,
    /// 32 bits, which every window accepts.
    Word = 4,
    /// 64 bits, which a 32-bit host splits in two.
    Double = 8,
}

impl Width {
    const fn mask(self) -> u64 {
        u64::MAX >> (64 - 8 * self as u32)
    }
}

impl AnyWindow {
    /// Reads the little-endian number at `offset`: on a device, in one access of `width`.
    ///
    /// # Errors
    ///
    /// If the access is misaligned, is outside the window, or is not 32 bits wide on a probe.
    ///
    /// ```
    /// use dataflag::window::{AnyWindow, Mapped, Width};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("memory");
    /// # std::fs::write(&path, [0; 16])?;
    /// let memory = AnyWindow::File(Mapped::open(path)?);
    /// memory.poke(9, Width::Byte, 0xAB)?;
    /// assert_eq!(memory.peek(8, Width::Half)?, 0xAB00);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn peek(&self, offset: usize, width: Width) -> Result<u64> {
        self.check(offset, width)?;
        if let (Self::Memory(memory), false) = (self, width == Width::Word) {
            let at = memory.as_ptr().wrapping_add(offset);
            // SAFETY: the address is aligned and inside device memory, which nothing refers to.
            return Ok(unsafe {
                match width {
                    Width::Byte => at.read_volatile().into(),
                    Width::Half => u16::from_le(at.cast::<u16>().read_volatile()).into(),
                    _ => u64::from_le(at.cast::<u64>().read_volatile()),
                }
            });
        }
        let mut bytes = [0; 8];
        self.read(offset & !3, &mut bytes[..(width as usize).max(4)])?;
        Ok(u64::from_le_bytes(bytes) >> (offset % 4 * 8) & width.mask())
    }

    /// Writes as much of `value` as fits `width` at `offset`: on a device, in one access.
    ///
    /// # Errors
    ///
    /// As for [`AnyWindow::peek`], and if the window is read-only.
    pub fn poke(&self, offset: usize, width: Width, value: u64) -> Result<()> {
        self.check(offset, width)?;
        match (self, width) {
            (Self::File(file), _) if file.is_read_only() => return Err(super::read_only().into()),
            (Self::File(file), Width::Byte | Width::Half) => {
                let at = file.as_ptr().wrapping_add(offset & !3);
                let shift = offset % 4 * 8;
                let mask = ((width.mask() as u32) << shift).to_le();
                let bits = ((value as u32) << shift).to_le() & mask;
                // SAFETY: the word is aligned and inside RAM that may be touched by 32-bit atomics.
                let word = unsafe { AtomicU32::from_ptr(at.cast()) };
                // The closure always returns `Some`, so this cannot fail.
                let _ = word.fetch_update(Relaxed, Relaxed, |old| Some(old & !mask | bits));
            }
            (Self::Memory(memory), Width::Byte | Width::Half | Width::Double) => {
                memory.check_writable()?;
                let at = memory.as_ptr().wrapping_add(offset);
                // SAFETY: as in `peek`, and the mapping is writable.
                unsafe {
                    match width {
                        Width::Byte => at.write_volatile(value as u8),
                        Width::Half => at.cast::<u16>().write_volatile((value as u16).to_le()),
                        _ => at.cast::<u64>().write_volatile(value.to_le()),
                    }
                }
            }
            _ => self.write(offset, &value.to_le_bytes()[..width as usize])?,
        }
        // Push the write out of any write-combining buffer or probe queue.
        Ok(self.fence()?)
    }

    /// Fails unless the access is inside the window, aligned, and of a width that it can make.
    fn check(&self, offset: usize, width: Width) -> Result<()> {
        let bytes = width as usize;
        let size = self.size();
        if offset.checked_add(bytes).is_none_or(|end| end > size) {
            let message = format!("the window has {size} B, so {offset:#x} is past its end");
            return Err(Error::new(ErrorKind::Io, message));
        }
        let base = match self {
            Self::Net(_) => return Err(Error::usage("a network takes puts only")),
            Self::File(file) => file.as_ptr().addr(),
            Self::Memory(memory) => memory.as_ptr().addr(),
            #[cfg(target_os = "linux")]
            Self::Relayed(_) => 0,
            #[cfg(feature = "probe")]
            Self::Probe(_) if width == Width::Word => 0,
            #[cfg(feature = "probe")]
            Self::Probe(_) => {
                return Err(Error::usage("a probe makes 32-bit accesses only"));
            }
        };
        if !(base + offset).is_multiple_of(bytes) {
            let message = format!("a {}-bit access must be aligned to {bytes} B", 8 * bytes);
            return Err(Error::usage(message));
        }
        Ok(())
    }
}
