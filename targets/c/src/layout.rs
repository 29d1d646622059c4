//! Protocols and geometry.

use crate::built::Built;
use crate::pointer::{self, Settings};
use crate::status::*;
use dataflag_core::{block::Shape, protocol::Protocol, ring::Layout};

/// The fastest sound choice for each message's size.
pub const DATAFLAG_PROTOCOL_AUTO: u32 = 1;
/// 16 B lines with two flags.
pub const DATAFLAG_PROTOCOL_LL: u32 = 2;
/// One flag in each 64 B.
pub const DATAFLAG_PROTOCOL_LINE: u32 = 3;
/// One flag in each 128 B.
pub const DATAFLAG_PROTOCOL_LL128: u32 = 4;
/// One flag in each 512 B.
pub const DATAFLAG_PROTOCOL_TFF: u32 = 5;
/// Blocks of your own shape: see `block_size` and `flag_size`.
pub const DATAFLAG_PROTOCOL_FLAGGED: u32 = 6;
/// Raw payload, and a checksum of every byte.
pub const DATAFLAG_PROTOCOL_CHECKSUM: u32 = 7;
/// Raw payload, and a checksum of one marker a block.
pub const DATAFLAG_PROTOCOL_CHECKSUM_MARKERS: u32 = 8;
/// Raw payload over memory that the receiver preset to a sentinel.
pub const DATAFLAG_PROTOCOL_SENTINEL: u32 = 9;
/// Payload, a fence, and a separate flag that also carries an immediate value.
pub const DATAFLAG_PROTOCOL_SIGNAL: u32 = 10;

/// The protocol and geometry of a ring of slots. A link has one such ring each way.
#[repr(C)]
pub struct dataflag_layout {
    /// `sizeof(dataflag_layout)`.
    pub struct_size: usize,
    /// One of `DATAFLAG_PROTOCOL_*`. By default `auto`, or else one that the library was built with.
    pub protocol: u32,
    /// How many messages can be in flight: 1 to 4096.
    pub slots: u32,
    /// The longest message, in bytes: 1 to 64 MiB.
    pub slot_size: u32,
    /// The cache line size: 32, 64 (the default) or 128.
    pub cache_line: u32,
    /// For `DATAFLAG_PROTOCOL_FLAGGED`: the size of a block, a power of two from 16 to 512.
    pub block_size: u32,
    /// For `DATAFLAG_PROTOCOL_FLAGGED`: the size of its flag, a multiple of 4 from 8 to half that.
    pub flag_size: u32,
}

impl Settings for dataflag_layout {}

impl dataflag_layout {
    /// The protocol that it names, if it names one.
    #[inline(always)]
    pub(crate) fn named_protocol(&self) -> Result<Option<Protocol>> {
        if self.protocol == DATAFLAG_PROTOCOL_FLAGGED {
            ensure(cfg!(feature = "flagged"), DATAFLAG_ERROR_NOT_BUILT)?;
            let shape = Shape::new(self.block_size as usize, self.flag_size as usize)?;
            return Built::find(Protocol::Flagged(shape)).map(Some).ok_or(NOT_BUILT);
        }
        ensure(self.block_size == 0 && self.flag_size == 0, DATAFLAG_ERROR_INVALID)?;
        let named = match self.protocol {
            0 => return Ok(None),
            DATAFLAG_PROTOCOL_AUTO => Built::find(Protocol::Auto),
            DATAFLAG_PROTOCOL_LL => Built::find(Protocol::LL),
            DATAFLAG_PROTOCOL_LINE => Built::find(Protocol::LINE),
            DATAFLAG_PROTOCOL_LL128 => Built::find(Protocol::LL128),
            DATAFLAG_PROTOCOL_TFF => Built::find(Protocol::TFF),
            DATAFLAG_PROTOCOL_CHECKSUM => Built::find(Protocol::Checksum),
            DATAFLAG_PROTOCOL_CHECKSUM_MARKERS => Built::find(Protocol::ChecksumMarkers),
            DATAFLAG_PROTOCOL_SENTINEL => Built::find(Protocol::Sentinel),
            DATAFLAG_PROTOCOL_SIGNAL => Built::find(Protocol::Signal),
            _ => return Err(INVALID),
        };
        if named.is_some() { Ok(named) } else { Err(NOT_BUILT) }
    }
}

pub(crate) fn protocol_code(protocol: Protocol) -> u32 {
    match protocol {
        Protocol::Auto => DATAFLAG_PROTOCOL_AUTO,
        Protocol::LL => DATAFLAG_PROTOCOL_LL,
        Protocol::LINE => DATAFLAG_PROTOCOL_LINE,
        Protocol::LL128 => DATAFLAG_PROTOCOL_LL128,
        Protocol::TFF => DATAFLAG_PROTOCOL_TFF,
        Protocol::Checksum => DATAFLAG_PROTOCOL_CHECKSUM,
        Protocol::ChecksumMarkers => DATAFLAG_PROTOCOL_CHECKSUM_MARKERS,
        Protocol::Sentinel => DATAFLAG_PROTOCOL_SENTINEL,
        Protocol::Signal => DATAFLAG_PROTOCOL_SIGNAL,
        _ => DATAFLAG_PROTOCOL_FLAGGED,
    }
}

/// The caller's layout, whose geometry is still to be checked.
#[inline(always)]
pub(crate) unsafe fn given(layout: *const dataflag_layout) -> Result<Layout> {
    // SAFETY: the caller keeps the header's rules.
    let given = unsafe { pointer::settings(layout) }?;
    let protocol = given.named_protocol()?.unwrap_or(Built::DEFAULT);
    let layout = Layout::new(protocol, given.slots as usize, given.slot_size as usize);
    Ok(match given.cache_line {
        0 => layout,
        bytes => layout.with_cache_line(bytes as usize),
    })
}

pub(crate) unsafe fn checked(layout: *const dataflag_layout) -> Result<Layout> {
    // SAFETY: the caller keeps the header's rules.
    let layout = unsafe { given(layout) }?;
    layout.check()?;
    Ok(layout)
}

/// Gives the bytes of one inbox of a link. A window that holds both needs twice as many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_inbox_size(
    layout: *const dataflag_layout,
    size: *mut usize,
) -> dataflag_status {
    status(|| {
        // SAFETY: the caller keeps the header's rules.
        let (layout, size) = unsafe { (checked(layout)?, pointer::output(size)?) };
        size.write(layout.inbox_size());
        Ok(())
    })
}

/// Gives the bytes of a ring that is used without a link.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_ring_size(
    layout: *const dataflag_layout,
    size: *mut usize,
) -> dataflag_status {
    status(|| {
        // SAFETY: the caller keeps the header's rules.
        let (layout, size) = unsafe { (checked(layout)?, pointer::output(size)?) };
        size.write(layout.ring_size());
        Ok(())
    })
}
