//! The errors of a port.

/// Why the fabric refused an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PortError {
    /// The access is not aligned to its width.
    #[error("misaligned access at {0:#x}")]
    Misaligned(usize),
    /// The memory does not accept an access of this many bytes.
    #[error("the memory does not accept an access of {0} B")]
    Width(usize),
    /// The access reaches past the window's end.
    #[error("access past the window's end at {0:#x}")]
    OutOfRange(usize),
    /// The window is write-only.
    #[error("read of a write-only window at {0:#x}")]
    WriteOnly(usize),
    /// The port was [reset](super::Mishap::Reset).
    #[error("this end was reset")]
    Reset,
}

impl From<PortError> for crate::Error {
    fn from(error: PortError) -> Self {
        crate::AccessError::new(error).into()
    }
}
