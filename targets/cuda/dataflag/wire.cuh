// The wire format's numbers, generated from core/src/wire, which explains them. Do not edit:
//     DATAFLAG_REGENERATE=1 cargo test -p dataflag-core --test wire

#pragma once

namespace dataflag::detail::wire {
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
inline constexpr unsigned CREDIT = 384;
inline constexpr unsigned RING = 512;
inline constexpr unsigned MARK_SHIFT = 30;
}  // namespace link
namespace terms {
inline constexpr unsigned INBOUND_SHIFT = 8;
inline constexpr unsigned ATOMIC_MASK = 7;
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
}  // namespace slot
namespace gpu {
inline constexpr unsigned KIND = 3;
inline constexpr unsigned MAX_RANKS = 16;
inline constexpr unsigned MAX_CHANNELS = 128;
inline constexpr unsigned RECORD_SIZE = 512;
inline constexpr unsigned RECORD_LIFE = 0;
inline constexpr unsigned RECORD_VOTE = 8;
inline constexpr unsigned RECORD_STAGE = 16;
inline constexpr unsigned RECORD_PID = 24;
inline constexpr unsigned RECORD_PROCESS = 32;
inline constexpr unsigned RECORD_OPTIONS = 40;
inline constexpr unsigned RECORD_GPU = 48;
inline constexpr unsigned RECORD_MULTIPROCESSORS = 56;
inline constexpr unsigned RECORD_HANDLE = 64;
inline constexpr unsigned RECORD_REPORT = 256;
inline constexpr unsigned STAGE_ARRIVED = 1;
inline constexpr unsigned STAGE_ALLOCATED = 2;
inline constexpr unsigned STAGE_JOINED = 3;
inline constexpr unsigned STAGE_LEFT = 4;
inline constexpr unsigned STAGE_ABORTED = 5;
inline constexpr unsigned REPORT_GONE = 0;
inline constexpr unsigned REPORT_TIME = 64;
inline constexpr unsigned REPORT_AWAITED = 72;
inline constexpr unsigned REPORT_COMPLETED = 80;
inline constexpr unsigned REPORT_CALL = 88;
inline constexpr unsigned REPORT_FAILURE = 128;
inline constexpr unsigned REPORT_SIZE = 160;
inline constexpr unsigned FAILURE_VERDICT = 0;
inline constexpr unsigned FAILURE_COMPLETED = 8;
inline constexpr unsigned FAILURE_CALL = 16;
inline constexpr unsigned FAILURE_THEIRS = 24;
inline constexpr unsigned FAILURE_SIZE = 32;
inline constexpr unsigned CAUSE_GONE = 1;
inline constexpr unsigned CAUSE_TIMEOUT = 2;
inline constexpr unsigned CAUSE_DISAGREES = 3;
inline constexpr unsigned CAUSE_OVERFLOW = 4;
inline constexpr unsigned CAUSE_ROUTING = 5;
inline constexpr unsigned PRIVATE_CLAIM = 256;
inline constexpr unsigned PRIVATE_GONE = 264;
inline constexpr unsigned PRIVATE_NEXT_LOOK = 272;
inline constexpr unsigned PRIVATE_STATES = 512;
inline constexpr unsigned STATE_SIZE = 128;
inline constexpr unsigned INBOX_FAILED = 0;
inline constexpr unsigned INBOX_FAILURES = 512;
inline constexpr unsigned INBOX_CONTROL_SIZE = 1024;
inline constexpr unsigned CALL_SIZE = 32;
inline constexpr unsigned CALLS_SIZE = 512;
inline constexpr unsigned FLAGGED_SLOT_SIZE = 16384;
inline constexpr unsigned CALL_TYPE_SHIFT = 4;
inline constexpr unsigned CALL_DETAIL_SHIFT = 8;
inline constexpr unsigned CALL_PATH_SHIFT = 12;
inline constexpr unsigned CALL_REFUSED_SHIFT = 16;
inline constexpr unsigned CALL_COUNT_SHIFT = 24;
inline constexpr unsigned OP_BARRIER = 1;
inline constexpr unsigned OP_ALL_REDUCE = 2;
inline constexpr unsigned OP_ALL_GATHER = 3;
inline constexpr unsigned OP_REDUCE_SCATTER = 4;
inline constexpr unsigned OP_ALLTOALL = 5;
inline constexpr unsigned OP_BROADCAST = 6;
inline constexpr unsigned OP_DISPATCH = 7;
inline constexpr unsigned OP_COMBINE = 8;
inline constexpr unsigned PATH_FENCED = 1;
inline constexpr unsigned PATH_TWO_HOPS = 2;
inline constexpr unsigned PATH_ONE_CHANNEL = 4;
inline constexpr unsigned PIECE_SIZE = 512;
inline constexpr unsigned SUMMED_PIECE_SIZE = 640;
inline constexpr unsigned MAX_CHOICES = 16384;
inline constexpr unsigned MAX_EXPERT_TOKENS = 0x10000u;
}  // namespace gpu
}  // namespace dataflag::detail::wire
