// Thread blocks as ranks: all-to-all in the GPU's own memory, without credits.
//
// Each rank has two slots for each peer, and exchanges alternate between them. In every exchange a rank
// sends every peer a message, even an empty one, and reads all of theirs before it sends again. So a
// peer's message proves that it has read the previous exchange, whose slot can then be reused.

#pragma once

#include "protocols.cuh"

namespace dataflag {

// A group, as a kernel argument.
struct Group {
    // AllToAll::size bytes, 512 B aligned, which hold zeros when the kernel starts.
    char* memory;
    u32 ranks;
    // The most bytes that one rank sends another at a time.
    u32 capacity;
    // The size of a write that becomes visible whole: 8, unless you rely on more having been observed.
    u32 atomic = 8;
    // Each exchange's flags carry an epoch. Those run from `first_epoch` to `last_epoch`, which is
    // even, and then from 1.
    u32 first_epoch = 1, last_epoch = ~1u;
};

// One rank of a group, driven by a whole block in whole warps. It is fastest with a warp for each rank.
// All ranks must be resident at once.
//
// With Ll this is NCCL's LLA2A, and with Signal its fence-and-flag form.
template <class Protocol = Ll, u32 ROWS = 3>
class AllToAll {
    static_assert(Protocol::WORD != Sentinel::WORD && Protocol::WORD != Auto::WORD,
                  "a group takes a flagged protocol, Checksum or Signal");
    using PerPeer = Plan<Device, Warp, ROWS>;

public:
    // The bytes of memory that a group needs, which must be less than 4 GiB.
    static __host__ __device__ constexpr u64 size(u32 ranks, u32 capacity) {
        return CONTROL + 2 * u64(ranks) * ranks * stride(capacity);
    }

    // If `group` or `rank` is invalid, every exchange returns Unusable.
    DATAFLAG_FN AllToAll(const Group& group, u32 rank)
        : group_(group), rank_(rank), epochs_{group.first_epoch, group.last_epoch} {
        if (rank >= group.ranks || group.ranks > 4096 || group.capacity - 1 >= detail::wire::slot::MAX_SLOT_SIZE ||
            size(group.ranks, group.capacity) >> 32 != 0 || epochs_.last % 2 != 0 ||
            epochs_.current - 1 >= epochs_.last || !Protocol::sound(slot(0), true)) {
            return;
        }
        stride_ = stride(group.capacity);
        // The shuffles make the compiler keep these in registers, not recompute them in every exchange.
        const Peer mine = Block::warp() < group.ranks ? peer(Block::warp() + 1) : Peer{NOBODY, 0, 0};
        using detail::from_lane;
        warp_peer_ = {from_lane(0, mine.rank), from_lane(0, mine.outbox), from_lane(0, mine.inbox)};
        if (group.ranks <= Block::warps()) {
            fast_limit_ = detail::min_of(Protocol::template fast_limit<PerPeer>(slot(0)), group.capacity + 1);
        }
        fault_ = Status::Ok;
    }

    // Sends each rank r the `len` bytes at `from + r * pitch`, and leaves what it sent at
    // `to + r * pitch`. All ranks give the same `len`, and `pitch` is a multiple of 16.
    //
    // An exchange cannot be repeated, so a timeout ends the group too.
    DATAFLAG_FN Status exchange(const void* from, void* to, u32 len, u32 pitch, Timeout timeout) {
        using namespace detail;
        const char* const source = static_cast<const char*>(from);
        char* const target = static_cast<char*>(to);
        Status status = Status::Ok;
        if (__builtin_expect((len < fast_limit_) & !epochs_.wraps_within(2), 1)) {
            // The fast path: each warp has one peer at most. The barrier orders the caller's use of both
            // buffers, and the whole last exchange, before this one.
            Block::sync();
            const u32 piece = warp_peer_.rank * pitch;
            if (warp_peer_.rank == rank_) {
                copy_own_piece(source + piece, target + piece, len);
            } else if (warp_peer_.rank != NOBODY) {
                Protocol::template write_fast<PerPeer>(slot(warp_peer_.outbox), source + piece, len);
                Protocol::template publish<PerPeer>(slot(warp_peer_.outbox), len, 0);
                PollDelay delay;
                u32 len_word = len;
                if (!Protocol::template read_fast<PerPeer>(slot(warp_peer_.inbox), target + piece, len + 1,
                                                           len_word, delay)) {
                    status = read(warp_peer_, target + piece, len, timeout);
                } else if (len_word != len) {
                    status = Status::Corrupt;
                }
            }
        } else {
            if (fault_ != Status::Ok) return fault_;
            if (len > group_.capacity) return Status::TooLong;
            // Orders the same as the barrier above.
            Block::sync();
            status = exchange_slow(source, target, len, pitch, timeout);
        }
        epochs_.advance();
        slot_offset_ ^= stride_;
        // Also a barrier, which orders every warp's writes to `to` before the caller's reads.
        status = Block::any_failure(status);
        if (__builtin_expect(status != Status::Ok, 0)) {
            fault_ = status;
            abort();
        }
        return status;
    }

    // Ends the group. The other ranks' exchanges fail with PeerAborted.
    DATAFLAG_FN void abort() {
        Device::store(group_.memory, 1u);
        if (fault_ == Status::Ok) fault_ = Status::Aborted;
        fast_limit_ = 0;
    }

private:
    // The bytes before the inboxes. Their first word is set once any rank has aborted.
    static constexpr u32 CONTROL = 512;
    static constexpr u32 LINE = 128, NOBODY = ~0u;

    // Tells a waiting warp whether some rank has aborted.
    struct AbortCheck {
        const char* aborted;
        DATAFLAG_FN Status operator()() const {
            return Device::load(aborted) == 0 ? Status::Ok : Status::PeerAborted;
        }
    };

    // A slot is its body and then its head, in whole lines.
    static __host__ __device__ constexpr u32 stride(u32 capacity) {
        const detail::Strides strides = Protocol::strides(capacity);
        return detail::align(strides.body, LINE) + detail::align(strides.head, LINE);
    }

    // A rank, and the offsets of the two slots that this rank writes to it and the two that it reads.
    struct Peer {
        u32 rank, outbox, inbox;
    };

    // The rank `step` after this one.
    DATAFLAG_FN Peer peer(u32 step) const {
        const u32 ranks = group_.ranks;
        const u32 rank = rank_ + step - (rank_ + step < ranks ? 0 : ranks);
        return {rank, CONTROL + 2 * (rank * ranks + rank_) * stride_, CONTROL + 2 * (rank_ * ranks + rank) * stride_};
    }

    // This epoch's slot of the two at `offset`.
    DATAFLAG_FN detail::Slot slot(u32 offset) const {
        char* const body = group_.memory + (offset + slot_offset_);
        char* const head = body + detail::align(Protocol::strides(group_.capacity).body, LINE);
        return {head, body, group_.capacity, epochs_.current, group_.atomic, false};
    }

    // Waits for a peer's piece on the slow path. A length other than `len` is Corrupt.
    DATAFLAG_FN Status read(const Peer& peer, char* out, u32 len, Timeout timeout) const {
        const auto [status, len_word] =
            detail::read_slow<Protocol, PerPeer>(slot(peer.inbox), out, len, len, AbortCheck{group_.memory}, timeout);
        return len_word == len ? status : Status::Corrupt;
    }

    static DATAFLAG_FN void copy_own_piece(const char* from, char* to, u32 len) {
        using namespace detail;
        for (u32 offset = lane() * CHUNK; offset < len; offset += ROW) at<Chunk>(to, offset) = at<Chunk>(from, offset);
    }

    // Calls `visit` with each of this warp's peers.
    template <class Visit>
    DATAFLAG_FN void for_each_peer(Visit visit) const {
#pragma unroll 1
        for (u32 step = 1 + detail::from_lane(0, Block::warp()); step < group_.ranks; step += Block::warps()) {
            visit(peer(step));
        }
    }

    // The slow path, for long pieces, more ranks than warps, and the last epochs before they wrap.
    DATAFLAG_FN Status exchange_slow(const char* from, char* to, u32 len, u32 pitch, Timeout timeout) const {
        for_each_peer([&](Peer peer) {
            detail::write_slow<Protocol, PerPeer>(slot(peer.outbox), from + peer.rank * pitch, len);
        });
        for_each_peer([&](Peer peer) { Protocol::template publish<PerPeer>(slot(peer.outbox), len, 0); });
        if (detail::from_lane(0, Block::warp()) == Block::warps() - 1) {
            copy_own_piece(from + rank_ * pitch, to + rank_ * pitch, len);
        }
        Status status = Status::Ok;
        for_each_peer([&](Peer peer) {
            if (status == Status::Ok) status = read(peer, to + peer.rank * pitch, len, timeout);
            // Scrub the slot before the epochs wrap, or an old flag would look fresh in the next cycle.
            if (status == Status::Ok && epochs_.wraps_within(2)) {
                // Orders every lane's loads of the slot before the scrub.
                __syncwarp();
                Protocol::template scrub<PerPeer>(slot(peer.inbox));
                // Orders the scrub before this rank's next message, which tells the peer that the slot
                // is free. The peer writes to the slot only after its poll has seen that message.
                Device::fence();
            }
        });
        return status;
    }

    Group group_;
    u32 rank_;
    detail::Epochs epochs_;
    // The bytes of a slot, and which of each two is in use: 0 or `stride_`.
    u32 stride_ = 0, slot_offset_ = 0;
    // Pieces shorter than this take the fast path, on which this warp serves `warp_peer_` alone.
    u32 fast_limit_ = 0;
    Peer warp_peer_{};
    Status fault_ = Status::Unusable;
};

}  // namespace dataflag
