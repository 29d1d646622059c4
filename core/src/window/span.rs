//! A range of addresses, and the bounds checks that raw windows share.

/// `size` bytes at `base`. Both are multiples of 4.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    base: *mut u8,
    size: usize,
}

impl Span {
    /// The whole words of `size` bytes at `base`, or nothing if `base` is misaligned.
    #[inline]
    pub(super) fn new(base: *mut u8, size: usize) -> Self {
        Self { base, size: if base.addr().is_multiple_of(4) { size & !3 } else { 0 } }
    }

    #[inline]
    pub(super) fn base(self) -> *mut u8 {
        self.base
    }

    #[inline]
    pub(super) fn size(self) -> usize {
        self.size
    }

    /// The address of the word at `offset`, if it is aligned and inside.
    #[inline]
    pub(super) fn word(self, offset: usize) -> Option<*mut u32> {
        (offset.is_multiple_of(4) && offset < self.size)
            .then(|| self.base.wrapping_add(offset).cast())
    }

    /// The address of `len` bytes at `offset`, if they start a word and are inside.
    #[inline]
    pub(super) fn range(self, offset: usize, len: usize) -> Option<*mut u8> {
        let inside = offset.is_multiple_of(4) && len <= self.size.checked_sub(offset)?;
        inside.then(|| self.base.wrapping_add(offset))
    }

    #[inline]
    pub(super) fn part(self, offset: usize, size: usize) -> Option<Self> {
        Some(Self { base: self.range(offset, size)?, size: size & !3 })
    }

    /// Its consecutive parts of `size` bytes, a multiple of 4.
    #[inline]
    pub(super) fn chunks(self, size: usize) -> impl Iterator<Item = Self> {
        let size = size & !3;
        (0..self.size / size).map(move |n| Self { base: self.base.wrapping_add(n * size), size })
    }
}
