//! One message of a log.

/// One message. Its text comes from the firmware, so escape it before it goes to a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Entry {
    /// From `trace` to `error`, none for a `println!` or plain text, or `lost` for a gap in the log.
    pub level: Option<&'static str>,
    /// The firmware's timestamp, if it defines one.
    pub timestamp: Option<String>,
    /// The message.
    pub text: String,
    /// The source file that logged it, if the ELF file has debug information.
    pub file: Option<String>,
    /// Its line there.
    pub line: Option<u64>,
}

impl Entry {
    pub(super) fn plain(text: &str) -> Self {
        Self { level: None, timestamp: None, text: text.into(), file: None, line: None }
    }

    pub(super) fn lost(text: &str) -> Self {
        Self { level: Some("lost"), ..Self::plain(text) }
    }
}
