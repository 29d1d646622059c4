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

// One rank of a group, driven by a whole block in whole warps. A warp for each peer is fastest.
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
        : group_(group), rank_(rank), stride_(stride(group.capacity)),
          epochs_{group.first_epoch, group.last_epoch} {
        const bool valid = rank < group.ranks && group.ranks <= 4096 && group.capacity - 1 < 64u << 20 &&
                           size(group.ranks, group.capacity) >> 32 == 0 && epochs_.last % 2 == 0 &&
                           epochs_.current - 1 < epochs_.last && Protocol::sound(slot(0, 0), true);
        brief_ = Protocol::template brief<PerPeer>(slot(0, 0));
        fault_ = valid ? Status::Ok : Status::Unusable;
    }

    // Sends each rank r the `len` bytes at `from + r * pitch`, and leaves what it sent at
    // `to + r * pitch`. All ranks give the same `len`, and `pitch` is a multiple of 16.
    //
    // An exchange cannot be repeated, so a timeout ends the group too.
    DATAFLAG_FN Status exchange(const void* from, void* to, u32 len, u32 pitch, Timeout timeout) {
        using namespace detail;
        if (fault_ != Status::Ok) return fault_;
        if (len > group_.capacity) return Status::TooLong;
        const char* const source = static_cast<const char*>(from);
        char* const target = static_cast<char*>(to);
        Block::sync();
        each_peer([&](u32 peer) {
            if (len < brief_) {
                Protocol::template write_brief<PerPeer>(slot(peer, rank_), source + peer * pitch, len);
            } else {
                write_any<Protocol, PerPeer>(slot(peer, rank_), source + peer * pitch, len);
            }
        });
        each_peer([&](u32 peer) { Protocol::template publish<PerPeer>(slot(peer, rank_), len, 0); });
        if (Block::warp() == Block::warps() - 1) {
            for (u32 offset = rank_ * pitch + lane() * CHUNK; offset < rank_ * pitch + len; offset += ROW) {
                at<Chunk>(target, offset) = at<Chunk>(source, offset);
            }
        }

        Status status = Status::Ok;
        each_peer([&](u32 peer) {
            if (status != Status::Ok) return;
            const Slot inbox = slot(rank_, peer);
            u32 word = len;
            char* const out = target + peer * pitch;
            if (!Protocol::template read_brief<PerPeer>(inbox, out, least(brief_, len + 1), word)) {
                const auto outcome =
                    read_any<Protocol, PerPeer>(inbox, out, len, word, Stopped{group_.memory}, timeout);
                status = outcome.status, word = outcome.word;
            }
            if (word != len) status = Status::Corrupt;
            if (__builtin_expect(epochs_.wraps_within(2), 0)) {
                Protocol::template scrub<PerPeer>(inbox);
                Device::fence();
            }
        });
        epochs_.advance();
        status = Block::worst(status);
        if (status != Status::Ok) abort(), fault_ = status;
        return status;
    }

    // Ends the group. The other ranks' exchanges fail with PeerAborted.
    DATAFLAG_FN void abort() {
        if (Block::thread() == 0) Device::store(group_.memory, 1u);
        if (fault_ == Status::Ok) fault_ = Status::Aborted;
    }

private:
    // The bytes before the inboxes. Their first word is set once any rank has aborted.
    static constexpr u32 CONTROL = 512;
    static constexpr u32 LINE = 128;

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

    // The slot of this epoch in which `reader` finds what `writer` sent.
    DATAFLAG_FN detail::Slot slot(u32 reader, u32 writer) const {
        const u32 index = 2 * (reader * group_.ranks + writer) + (epochs_.current - group_.first_epoch) % 2;
        char* const body = group_.memory + (CONTROL + index * stride_);
        char* const head = body + detail::align(Protocol::strides(group_.capacity).body, LINE);
        return {head, body, group_.capacity, epochs_.current, group_.atomic, false};
    }

    // Calls `visit` with each of this warp's peers.
    template <class Visit>
    DATAFLAG_FN void each_peer(Visit visit) const {
#pragma unroll 1
        for (u32 step = 1 + Block::warp(); step < group_.ranks; step += Block::warps()) {
            visit(rank_ + step - (rank_ + step < group_.ranks ? 0 : group_.ranks));
        }
    }

    Group group_;
    u32 rank_, stride_, brief_;
    detail::Epochs epochs_;
    Status fault_;
};

}  // namespace dataflag
