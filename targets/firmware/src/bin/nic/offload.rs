//! The IPv4, UDP and TCP checksums of an Ethernet frame.

const ETHERTYPE_IPV4: usize = 0x0800;
/// 802.1Q and 802.1ad.
const ETHERTYPE_TAGS: [usize; 2] = [0x8100, 0x88A8];
const TCP: u8 = 6;
const UDP: u8 = 17;

/// What became of a frame.
#[derive(Clone, Copy, defmt::Format)]
pub enum Status {
    /// The IPv4 checksum, and the UDP or TCP one, are filled in.
    Filled = 0,
    /// Only the IPv4 checksum is: the packet is a fragment, or of another protocol.
    IpOnly = 1,
    /// It is not IPv4, and is unchanged.
    NotIpv4 = 2,
    /// It ends before its headers, or before the length that they give.
    Truncated = 3,
    /// The IPv4 header has an impossible version, length or option.
    BadIp = 4,
    /// The UDP or TCP header does not fit the packet.
    BadTransport = 5,
    /// It would not fit in a reply, which therefore has the status alone.
    TooLong = 6,
}

impl Status {
    pub fn is_bad(self) -> bool {
        !matches!(self, Self::Filled | Self::IpOnly | Self::NotIpv4)
    }
}

/// Fills in the checksums of `frame`, unless it is bad.
pub fn fill_in(frame: &mut [u8]) -> Status {
    match ipv4_packet(frame).and_then(fill_in_packet) {
        Ok(status) | Err(status) => status,
    }
}

fn field(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?).into())
}

fn ipv4_packet(frame: &mut [u8]) -> Result<&mut [u8], Status> {
    let mut at = 12;
    loop {
        match field(frame, at).ok_or(Status::Truncated)? {
            ETHERTYPE_IPV4 => return Ok(&mut frame[at + 2..]),
            tag if ETHERTYPE_TAGS.contains(&tag) => at += 4,
            _ => return Err(Status::NotIpv4),
        }
    }
}

fn fill_in_packet(packet: &mut [u8]) -> Result<Status, Status> {
    let fixed: [u8; 20] = *packet.first_chunk().ok_or(Status::Truncated)?;
    let header_len = usize::from(fixed[0] & 0xF) * 4;
    let total_len = usize::from(u16::from_be_bytes([fixed[2], fixed[3]]));
    if fixed[0] >> 4 != 4 || header_len < fixed.len() || total_len < header_len {
        return Err(Status::BadIp);
    }
    // What follows the packet is Ethernet's padding.
    let (header, payload) =
        packet.get_mut(..total_len).ok_or(Status::Truncated)?.split_at_mut(header_len);
    let addresses = sum(&header[12..16]) + sum(destination(header).ok_or(Status::BadIp)?);
    let is_fragment = u16::from_be_bytes([fixed[6], fixed[7]]) & 0x3FFF != 0;

    let status = match fixed[9] {
        protocol @ (TCP | UDP) if !is_fragment => {
            fill_in_segment(payload, protocol, addresses).ok_or(Status::BadTransport)?;
            Status::Filled
        }
        _ => Status::IpOnly,
    };
    store_checksum(header, 10, 0);
    Ok(status)
}

/// The final destination, which a source route that is not finished keeps in its option.
fn destination(header: &[u8]) -> Option<&[u8]> {
    let mut options = &header[20..];
    loop {
        match *options {
            [] | [0, ..] => return Some(&header[16..20]),
            [1, ..] => options = &options[1..],
            [131 | 137, len @ 7..=40, next, ..] if next <= len => {
                return options.get(usize::from(len) - 4..len.into());
            }
            [_, len @ 2..=40, ..] => options = options.get(len.into()..)?,
            _ => return None,
        }
    }
}

fn fill_in_segment(payload: &mut [u8], protocol: u8, addresses: u32) -> Option<()> {
    let (len, at) = if protocol == UDP {
        (field(payload, 4).filter(|len| (8..=payload.len()).contains(len))?, 6)
    } else {
        let header_len = usize::from(payload.get(12)? >> 4) * 4;
        ((20..=payload.len()).contains(&header_len).then_some(payload.len())?, 16)
    };
    let pseudo_header = addresses + u32::from(protocol) + len as u32;
    // In UDP, zero would mean that there is no checksum.
    if store_checksum(&mut payload[..len], at, pseudo_header) == 0 && protocol == UDP {
        payload[at..at + 2].fill(0xFF);
    }
    Some(())
}

/// The sum of big-endian 16-bit words, which cannot overflow within one packet.
fn sum(bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let last = rest.first().map_or(0, |&byte| u32::from(byte) << 8);
    words.iter().fold(last, |sum, &word| sum + u32::from(u16::from_be_bytes(word)))
}

/// Stores the Internet checksum of `bytes` and `extra` at `at`, and returns it.
fn store_checksum(bytes: &mut [u8], at: usize, extra: u32) -> u16 {
    bytes[at..at + 2].fill(0);
    let mut total = sum(bytes) + extra;
    while total > 0xFFFF {
        total = (total & 0xFFFF) + (total >> 16);
    }
    let checksum = !(total as u16);
    bytes[at..at + 2].copy_from_slice(&checksum.to_be_bytes());
    checksum
}
