// The wire format's numbers, generated from core/src/wire, which explains them. Do not edit:
//     DATAFLAG_REGENERATE=1 cargo test -p dataflag-core --test wire

#pragma once

namespace wire {
namespace header {
inline constexpr unsigned MAGIC = 0;
inline constexpr unsigned IDENTITY = 4;
inline constexpr unsigned FEATURES = 8;
inline constexpr unsigned PROTOCOL = 12;
inline constexpr unsigned SLOTS = 16;
inline constexpr unsigned SLOT_SIZE = 20;
inline constexpr unsigned WIDTHS = 24;
inline constexpr unsigned START_EPOCH = 28;
inline constexpr unsigned INBOX_SIZE = 32;
inline constexpr unsigned RANKS = 36;
inline constexpr unsigned LLA2A_SIZE = 40;
inline constexpr unsigned CHECK = 60;
inline constexpr unsigned SIZE = 64;
inline constexpr unsigned MAGIC_WORD = 0x474C4644u;
inline constexpr unsigned FORMAT_VERSION = 1;
inline constexpr unsigned KIND_SHIFT = 16;
inline constexpr unsigned KIND_LINK = 1;
inline constexpr unsigned KIND_GROUP = 2;
inline constexpr unsigned OWNER_SHIFT = 24;
inline constexpr unsigned EPOCH_BITS_SHIFT = 16;
inline constexpr unsigned FOLD_FACTOR = 0x9E3779B1u;
}  // namespace header
namespace link {
inline constexpr unsigned SENDER = 128;
inline constexpr unsigned RECEIVER = 192;
inline constexpr unsigned SESSION = 0;
inline constexpr unsigned COUNT = 4;
inline constexpr unsigned COUNT_HIGH = 8;
inline constexpr unsigned HEARTBEAT = 12;
inline constexpr unsigned WAITING = 16;
inline constexpr unsigned STOP = 20;
inline constexpr unsigned FAULT = 24;
inline constexpr unsigned FAULT_COUNT = 28;
inline constexpr unsigned FAULT_SESSION = 32;
inline constexpr unsigned NONCE = 176;
inline constexpr unsigned OWN_TERMS = 180;
inline constexpr unsigned NEXT_HEAD = 184;
inline constexpr unsigned HELLO = 256;
inline constexpr unsigned TERMS = 260;
inline constexpr unsigned ECHO = 264;
inline constexpr unsigned AGREED = 268;
inline constexpr unsigned READY = 272;
inline constexpr unsigned CLOSE = 276;
inline constexpr unsigned ABORT = 280;
inline constexpr unsigned WAKE_FOR_DATA = 284;
inline constexpr unsigned WAKE_FOR_CREDIT = 288;
inline constexpr unsigned BELL = 292;
inline constexpr unsigned CLOSE_CHECK = 344;
inline constexpr unsigned ABORT_CHECK = 348;
inline constexpr unsigned PULSE = 352;
inline constexpr unsigned LEFT = 356;
inline constexpr unsigned CREDIT = 384;
inline constexpr unsigned RING = 512;
inline constexpr unsigned MARK_SHIFT = 30;
}  // namespace link
namespace terms {
inline constexpr unsigned INBOUND_SHIFT = 8;
inline constexpr unsigned ATOMIC_MASK = 7;
inline constexpr unsigned TEARS = 8;
inline constexpr unsigned ORDER_SHIFT = 4;
inline constexpr unsigned ORDER_MASK = 3;
inline constexpr unsigned ORDER_NONE = 0;
inline constexpr unsigned ORDER_FENCED = 1;
inline constexpr unsigned ORDER_ORDERED = 2;
inline constexpr unsigned FLAGS_SHIFT = 16;
inline constexpr unsigned HOLDS_LOCK = 1;
inline constexpr unsigned SLEEPS = 2;
inline constexpr unsigned EXTENDS_GROUPS = 4;
inline constexpr unsigned WAKES = 8;
}  // namespace terms
namespace fault {
inline constexpr unsigned PEER_GONE = 1;
inline constexpr unsigned RESTARTED = 2;
inline constexpr unsigned PEER_ABORTED = 3;
inline constexpr unsigned ABORTED = 4;
inline constexpr unsigned LINK_DOWN = 5;
inline constexpr unsigned WIPED = 6;
inline constexpr unsigned CORRUPT = 7;
inline constexpr unsigned ABANDONED = 8;
inline constexpr unsigned CODE_SHIFT = 8;
}  // namespace fault
namespace slot {
inline constexpr unsigned PROTOCOL_FLAGGED = 1;
inline constexpr unsigned FLAG_WORDS_SHIFT = 8;
inline constexpr unsigned BLOCK_SIZE_SHIFT = 16;
inline constexpr unsigned PROTOCOL_CHECKSUM = 2;
inline constexpr unsigned PROTOCOL_MARKERS = 3;
inline constexpr unsigned PROTOCOL_SENTINEL = 4;
inline constexpr unsigned PROTOCOL_SIGNAL = 5;
inline constexpr unsigned PROTOCOL_AUTO = 6;
inline constexpr unsigned MAX_SLOTS = 4096;
inline constexpr unsigned MAX_SLOT_SIZE = 0x4000000u;
inline constexpr unsigned MAX_RING_SIZE = 0x40000000u;
inline constexpr unsigned MAX_TEARING_SLOTS = 253;
inline constexpr unsigned SIGNAL_VALUE = 4;
inline constexpr unsigned SIGNAL_LEN = 8;
inline constexpr unsigned SIGNAL_EPOCH = 12;
inline constexpr unsigned SIGNAL_HEAD_SIZE = 16;
inline constexpr unsigned CHECKSUM_LEN = 8;
inline constexpr unsigned CHECKSUM_EPOCH = 12;
inline constexpr unsigned CHECKSUM_SUMS = 16;
inline constexpr unsigned CHECKSUM_BATCH = 2048;
inline constexpr unsigned CHECKSUM_SEED = 0x64666C67u;
inline constexpr unsigned CHECKSUM_KEY_STEP = 0x9E3779B1u;
inline constexpr unsigned CHECKSUM_MIX_1 = 0x85EBCA6Bu;
inline constexpr unsigned CHECKSUM_MIX_2 = 0xC2B2AE35u;
inline constexpr unsigned MARKER_SIZE = 32;
inline constexpr unsigned SENTINEL = 0xFFF7DA7Au;
inline constexpr unsigned SENTINEL_LEN_MARK = 0x40000000u;
inline constexpr unsigned SENTINEL_MASKS = 4;
inline constexpr unsigned SENTINEL_FIRST_MASK = 0x5A5A5A00u;
inline constexpr unsigned AUTO_HEAD_SIZE = 64;
inline constexpr unsigned AUTO_RAW = 0x40000000u;
inline constexpr unsigned AUTO_MAX_FLAGGED = 5120;
inline constexpr unsigned AUTO_MAX_SUMMED = 12288;
}  // namespace slot
namespace address {
inline constexpr unsigned LOW = 320;
inline constexpr unsigned HIGH = 324;
inline constexpr unsigned SIZE = 328;
inline constexpr unsigned NONCE = 332;
inline constexpr unsigned CHECK = 336;
inline constexpr unsigned ACK = 340;
inline constexpr unsigned SEEN = 240;
inline constexpr unsigned SEED = 0x52444441u;
inline constexpr unsigned ALIGNMENT = 512;
}  // namespace address
namespace qualify {
inline constexpr unsigned COMMAND = 260;
inline constexpr unsigned REPLY = 288;
inline constexpr unsigned AREA = 512;
inline constexpr unsigned MARK = 0xA5000000u;
inline constexpr unsigned SERIAL_SHIFT = 8;
inline constexpr unsigned READ = 64;
inline constexpr unsigned WRITE = 128;
inline constexpr unsigned NUMBER_MASK = 63;
inline constexpr unsigned COUNT_BITS = 26;
}  // namespace qualify
namespace refusal {
inline constexpr unsigned SPEAKS = 304;
inline constexpr unsigned SLOTS = 308;
inline constexpr unsigned SLOT_SIZE = 312;
inline constexpr unsigned CHECK = 316;
inline constexpr unsigned LL = 1;
inline constexpr unsigned LINE = 2;
inline constexpr unsigned LL128 = 4;
inline constexpr unsigned TFF = 8;
inline constexpr unsigned CHECKSUM = 16;
inline constexpr unsigned MARKERS = 32;
inline constexpr unsigned SENTINEL = 64;
inline constexpr unsigned SIGNAL = 128;
inline constexpr unsigned AUTO = 256;
inline constexpr unsigned OTHER_SHAPES = 512;
}  // namespace refusal
}  // namespace wire
