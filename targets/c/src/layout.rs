//! Protocols and geometry.

use crate::pointer;
use crate::status::{DATAFLAG_ERROR_INVALID, INVALID, Result, dataflag_status, ensure, status};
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

const NAMED: [(u32, Protocol); 9] = [
    (DATAFLAG_PROTOCOL_AUTO, Protocol::Auto),
    (DATAFLAG_PROTOCOL_LL, Protocol::LL),
    (DATAFLAG_PROTOCOL_LINE, Protocol::LINE),
    (DATAFLAG_PROTOCOL_LL128, Protocol::LL128),
    (DATAFLAG_PROTOCOL_TFF, Protocol::TFF),
    (DATAFLAG_PROTOCOL_CHECKSUM, Protocol::Checksum),
    (DATAFLAG_PROTOCOL_CHECKSUM_MARKERS, Protocol::ChecksumMarkers),
    (DATAFLAG_PROTOCOL_SENTINEL, Protocol::Sentinel),
    (DATAFLAG_PROTOCOL_SIGNAL, Protocol::Signal),
];

/// The protocol and geometry of a ring of slots. A link has one such ring each way.
#[repr(C)]
pub struct dataflag_layout {
    /// `sizeof(dataflag_layout)`.
    pub struct_size: usize,
    /// One of `DATAFLAG_PROTOCOL_*`. By default `auto`.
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

impl dataflag_layout {
    /// The protocol that it names, if it names one.
    pub(crate) fn named_protocol(&self) -> Result<Option<Protocol>> {
        if self.protocol == DATAFLAG_PROTOCOL_FLAGGED {
            let shape = Shape::new(self.block_size as usize, self.flag_size as usize)?;
            return Ok(Some(Protocol::Flagged(shape)));
        }
        ensure(self.block_size == 0 && self.flag_size == 0, DATAFLAG_ERROR_INVALID)?;
        let named = NAMED.iter().find(|(code, _)| *code == self.protocol);
        if named.is_none() && self.protocol != 0 { Err(INVALID) } else { Ok(named.map(|it| it.1)) }
    }
}

pub(crate) fn protocol_code(protocol: Protocol) -> u32 {
    NAMED.iter().find(|it| it.1 == protocol).map_or(DATAFLAG_PROTOCOL_FLAGGED, |it| it.0)
}

pub(crate) unsafe fn checked(layout: *const dataflag_layout) -> Result<Layout> {
    // SAFETY: the caller keeps the header's rules.
    let given = unsafe { pointer::settings(layout) }?;
    let protocol = given.named_protocol()?.unwrap_or_default();
    let layout = Layout::new(protocol, given.slots as usize, given.slot_size as usize);
    let layout = match given.cache_line {
        0 => layout,
        bytes => layout.with_cache_line(bytes as usize),
    };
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
