// Thread blocks as ranks: all-to-all in the GPU's own memory, without credits.
//
// Each rank has an inbox of two halves, chosen by the epoch's parity, with a slot for each peer. In
// every epoch a rank sends every peer at least one line, and reads all that they sent before it
// sends again. So a peer's line of one epoch proves that it has read the epoch before.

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
    // Epochs run from `first_epoch` to `last_epoch`, which is even, and then from 1.
    u32 first_epoch = 1, last_epoch = ~1u;
};

// One rank of a group, driven by a whole block in whole warps. A warp for each rank is fastest.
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

    DATAFLAG_FN AllToAll(const Group& group, u32 rank)
        : group_(group), rank_(rank), epochs_{group.first_epoch, group.last_epoch} {
        if (rank >= group.ranks || group.ranks > 4096 || group.capacity - 1 >= 64u << 20 ||
            size(group.ranks, group.capacity) >> 32 != 0 || epochs_.last % 2 != 0 ||
            epochs_.current - 1 >= epochs_.last || !Protocol::sound(slot(0), true)) {
            return;
        }
        stride_ = stride(group.capacity);
        // The shuffles keep these in registers. They are otherwise worked out in every exchange.
        const Peer own = Block::warp() < group.ranks ? peer(Block::warp() + 1) : Peer{NOBODY, 0, 0};
        own_ = {detail::from_lane(0, own.rank), detail::from_lane(0, own.outbox), detail::from_lane(0, own.inbox)};
        if (group.ranks <= Block::warps()) {
            brief_ = detail::least(Protocol::template brief<PerPeer>(slot(0)), group.capacity + 1);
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
        if (__builtin_expect((len < brief_) & !epochs_.wraps_within(2), 1)) {
            Block::sync();
            const u32 piece = own_.rank * pitch;
            if (own_.rank == rank_) {
                keep(source + piece, target + piece, len);
            } else if (own_.rank != NOBODY) {
                Protocol::template write_brief<PerPeer>(slot(own_.outbox), source + piece, len);
                Protocol::template publish<PerPeer>(slot(own_.outbox), len, 0);
                Pace pace;
                u32 word = len;
                if (!Protocol::template read_brief<PerPeer>(slot(own_.inbox), target + piece, len + 1, word, pace)) {
                    status = read(own_, target + piece, len, timeout);
                } else if (word != len) {
                    status = Status::Corrupt;
                }
            }
        } else {
            if (fault_ != Status::Ok) return fault_;
            if (len > group_.capacity) return Status::TooLong;
            Block::sync();
            status = exchange_any(source, target, len, pitch, timeout);
        }
        epochs_.advance();
        half_ ^= stride_;
        status = Block::worst(status);
        if (__builtin_expect(status != Status::Ok, 0)) fault_ = status, abort();
        return status;
    }

    // Ends the group. The other ranks' exchanges fail with PeerAborted.
    DATAFLAG_FN void abort() {
        Device::store(group_.memory, 1u);
        if (fault_ == Status::Ok) fault_ = Status::Aborted;
        brief_ = 0;
    }

private:
    // The bytes before the inboxes. Their first word is set once any rank has aborted.
    static constexpr u32 CONTROL = 512;
    static constexpr u32 LINE = 128, NOBODY = ~0u;

    struct Stopped {
        const char* word;
        DATAFLAG_FN Status operator()() const {
            return Device::load(word) == 0 ? Status::Ok : Status::PeerAborted;
        }
    };

    // A slot is its body and then its head, in whole lines.
    static __host__ __device__ constexpr u32 stride(u32 capacity) {
        const detail::Strides strides = Protocol::strides(capacity);
        return detail::align(strides.body, LINE) + detail::align(strides.head, LINE);
    }

    // A rank, and the offsets of the first halves that this rank writes to it and reads from it.
    struct Peer {
        u32 rank, outbox, inbox;
    };

    // The rank `step` after this one.
    DATAFLAG_FN Peer peer(u32 step) const {
        const u32 ranks = group_.ranks, rank = rank_ + step - (rank_ + step < ranks ? 0 : ranks);
        return {rank, CONTROL + 2 * (rank * ranks + rank_) * stride_, CONTROL + 2 * (rank_ * ranks + rank) * stride_};
    }

    // This epoch's slot of the two at `offset`.
    DATAFLAG_FN detail::Slot slot(u32 offset) const {
        char* const body = group_.memory + (offset + half_);
        char* const head = body + detail::align(Protocol::strides(group_.capacity).body, LINE);
        return {head, body, group_.capacity, epochs_.current, group_.atomic, false};
    }

    DATAFLAG_FN Status read(const Peer& peer, char* out, u32 len, Timeout timeout) const {
        const auto [status, word] =
            detail::read_any<Protocol, PerPeer>(slot(peer.inbox), out, len, len, Stopped{group_.memory}, timeout);
        return word == len ? status : Status::Corrupt;
    }

    // Copies the piece that a rank sends to itself.
    static DATAFLAG_FN void keep(const char* from, char* to, u32 len) {
        using namespace detail;
        for (u32 offset = lane() * CHUNK; offset < len; offset += ROW) at<Chunk>(to, offset) = at<Chunk>(from, offset);
    }

    // Calls `visit` with each of this warp's peers.
    template <class Visit>
    DATAFLAG_FN void each_peer(Visit visit) const {
#pragma unroll 1
        for (u32 step = 1 + detail::from_lane(0, Block::warp()); step < group_.ranks; step += Block::warps()) visit(peer(step));
    }

    // An exchange of any length among any number of ranks, in any epoch.
    DATAFLAG_FN Status exchange_any(const char* from, char* to, u32 len, u32 pitch, Timeout timeout) const {
        each_peer([&](Peer peer) {
            detail::write_any<Protocol, PerPeer>(slot(peer.outbox), from + peer.rank * pitch, len);
        });
        each_peer([&](Peer peer) { Protocol::template publish<PerPeer>(slot(peer.outbox), len, 0); });
        if (detail::from_lane(0, Block::warp()) == Block::warps() - 1) keep(from + rank_ * pitch, to + rank_ * pitch, len);
        Status status = Status::Ok;
        each_peer([&](Peer peer) {
            if (status == Status::Ok) status = read(peer, to + peer.rank * pitch, len, timeout);
            // A flag left untouched for a whole cycle of epochs would look fresh again.
            if (status == Status::Ok && epochs_.wraps_within(2)) {
                __syncwarp();
                Protocol::template scrub<PerPeer>(slot(peer.inbox));
                Device::fence();
            }
        });
        return status;
    }

    Group group_;
    u32 rank_;
    detail::Epochs epochs_;
    // The bytes of a slot, and the offset of this epoch's in each two.
    u32 stride_ = 0, half_ = 0;
    // Pieces shorter than this take the short way, on which this warp has one peer, or none.
    u32 brief_ = 0;
    Peer own_{};
    Status fault_ = Status::Unusable;
};

}  // namespace dataflag
