//! Single accesses of a chosen width, for `peek` and `poke`.

#![allow(unsafe_code)]

use super::{Device, Window};
use crate::{Error, ErrorKind, Result};

/// The width of one access. Its value is its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Width {
    /// 8 bits.
    Byte = 1,
    /// 16 bits.
    Half = 2,
    /// 32 bits, which every window takes.
    Word = 4,
    /// 64 bits, which a 32-bit host splits in two.
    Double = 8,
}

impl Device {
    /// Reads the little-endian number at `offset` in one access.
    ///
    /// ```
    /// use dataflag::window::{Device, Mapped, Width};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("memory");
    /// # std::fs::write(&path, [0; 16])?;
    /// let memory = Device::File(Mapped::open(path)?);
    /// memory.poke(9, Width::Byte, 0xAB)?;
    /// assert_eq!(memory.peek(8, Width::Half)?, 0xAB00);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn peek(&self, offset: usize, width: Width) -> Result<u64> {
        let Some(at) = self.address(offset, width)? else { return Ok(self.load(offset)?.into()) };
        // SAFETY: the address is aligned and inside a mapping that no reference points into.
        Ok(unsafe {
            match width {
                Width::Byte => at.read_volatile().into(),
                Width::Half => u16::from_le(at.cast::<u16>().read_volatile()).into(),
                _ => u64::from_le(at.cast::<u64>().read_volatile()),
            }
        })
    }

    /// Writes as much of `value` as fits `width` at `offset`, in one access, and sends it on.
    pub fn poke(&self, offset: usize, width: Width, value: u64) -> Result<()> {
        if let Self::Memory(memory) = self {
            memory.check_writable()?;
        }
        match (self.address(offset, width)?, width) {
            (None, _) => self.store(offset, value as u32)?,
            // SAFETY: as in `peek`, and the mapping is writable: a file's always is.
            (Some(at), _) => unsafe {
                match width {
                    Width::Byte => at.write_volatile(value as u8),
                    Width::Half => at.cast::<u16>().write_volatile((value as u16).to_le()),
                    _ => at.cast::<u64>().write_volatile(value.to_le()),
                }
            },
        }
        Ok(self.fence()?)
    }

    /// The checked address of an access, unless it is a word, which the window moves itself.
    fn address(&self, offset: usize, width: Width) -> Result<Option<*mut u8>> {
        let (bytes, size) = (width as usize, self.size());
        if offset.checked_add(bytes).is_none_or(|end| end > size) {
            let message = format!("the window has {size} B, so {offset:#x} is past its end");
            return Err(Error::new(ErrorKind::Io, message));
        }
        let base = match self {
            Self::File(file) => file.as_ptr(),
            Self::Memory(memory) => memory.as_ptr(),
            #[cfg(feature = "probe")]
            Self::Probe(_) if width == Width::Word => std::ptr::null_mut(),
            #[cfg(feature = "probe")]
            Self::Probe(_) => {
                return Err(Error::new(ErrorKind::Usage, "a probe makes 32-bit accesses only"));
            }
        };
        let at = base.wrapping_add(offset);
        if !at.addr().is_multiple_of(bytes) {
            let message = format!("a {}-bit access must be aligned to {bytes} B", 8 * bytes);
            return Err(Error::new(ErrorKind::Usage, message));
        }
        Ok((width != Width::Word).then_some(at))
    }
}
