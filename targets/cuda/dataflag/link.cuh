// The two halves of a kernel's end of a link.
//
// The host formats the link and shakes hands on the kernel's behalf. A half then finds its geometry,
// session and count in its inbox, so a later kernel carries on where an earlier one stopped. The
// two halves are independent: different teams may drive them.
//
// Counters and credits are stored by all lanes of the first warp, which is one access. A branch for
// one lane would have the compiler guard every vote of the caller's loop against divergence.

#pragma once

#include "protocols.cuh"

namespace dataflag {

// An attached end, as a kernel argument. It matches the host library's `Port`.
struct Port {
    char* inbox;
    char* outbox;
    // The bytes of each.
    u64 size;
};

namespace detail {

// Where everything lies in an inbox.
namespace map {
constexpr u32 MAGIC = 0, IDENTITY = 4, FEATURES = 8, PROTOCOL = 12, SLOTS = 16, SLOT_SIZE = 20,
              WIDTHS = 24, START_EPOCH = 28;
// The control block has a line for each half, with these words.
constexpr u32 SENDER = 128, RECEIVER = 192;
constexpr u32 SEAL = 0, COUNT = 4, COUNT_HIGH = 8, HEARTBEAT = 12, WAITING = 16, STOP = 20,
              FAULT = 24, FAULT_COUNT = 28, FAULT_SESSION = 32;
constexpr u32 OWN_TERMS = SENDER + 52;
// What the peer writes.
constexpr u32 TERMS = 260, AGREED = 268, CLOSE = 276, ABORT = 280, CREDIT = 384, RING = 512;
}  // namespace map

// After polls that found nothing: looks for a reason, and shows debuggers that this half waits.
template <class Scope, u32 HALF>
struct Diagnosis {
    char* inbox;
    u32 session, count;

    DATAFLAG_FN Status operator()() const {
        char* const half = inbox + HALF;
        const u32 closed = Scope::load(inbox + map::CLOSE), aborted = Scope::load(inbox + map::ABORT),
                  agreed = Scope::load(inbox + map::AGREED), stopped = Scope::load(half + map::STOP),
                  beats = Scope::load(half + map::HEARTBEAT), seal = Scope::load(half + map::SEAL);
        if (seal != session) return Status::Wiped;
        if (HALF == map::RECEIVER && closed == session + (count & 0xFFFF)) return Status::Closed;
        if (lane() == 0) {
            Scope::store(half + map::HEARTBEAT, beats + 1);
            Scope::store(half + map::WAITING, count + 1);
        }
        if (stopped - session < 256) return Status::Aborted;
        if (aborted - session < 256) return Status::PeerAborted;
        return agreed == session ? Status::Ok : Status::Restarted;
    }
};

// What a sender and a receiver have in common. HALF is its line of the control block.
template <class Protocol, class Plan, u32 HALF>
class End {
public:
    // Ok, or what ended the session.
    DATAFLAG_FN Status fault() const { return fault_; }
    // The longest message.
    DATAFLAG_FN u32 capacity() const { return slot_.capacity; }
    // The next message's slot and epoch, for reporting a timeout.
    DATAFLAG_FN u32 slot() const { return index_; }
    DATAFLAG_FN u32 epoch() const { return epochs_.current; }

    // Ends the session in both directions. The peer's calls fail with `code`.
    DATAFLAG_FN void abort(unsigned char code) {
        if (!attached_ || fault_ == Status::Wiped) return;
        if (Team::warp() == 0 && Scope::load(inbox_ + HALF + map::SEAL) == session_) {
            Scope::store(inbox_ + map::SENDER + map::STOP, session_ + code);
            Scope::store(inbox_ + map::RECEIVER + map::STOP, session_ + code);
        }
        Team::sync();
        if (Team::warp() == 0) {
            Scope::fence();
            Scope::store(outbox_ + map::ABORT, session_ + code);
        }
        if (fault_ == Status::Ok) settle(Status::Aborted);
    }

protected:
    using Scope = typename Plan::Scope;
    using Team = typename Plan::Team;

    // Validates the geometry once, and keeps it.
    DATAFLAG_FN explicit End(const Port& port) : inbox_(port.inbox), outbox_(port.outbox) {
        if (port.size < map::RING || (u64(inbox_) | u64(outbox_)) % map::RING != 0) return;
        Team::sync();
        const auto word = [&](u32 at) { return Team::share(from_lane(0, Scope::load(inbox_ + at))); };
        session_ = word(HALF + map::SEAL);
        attached_ = word(map::MAGIC) == 0x474C4644u && (word(map::IDENTITY) & 0xFFFFFF) == 0x010001 &&
                    word(map::FEATURES) == 0 && session_ >> 30 == 1;

        // Each direction has the weaker of what its writer and its reader state.
        const u32 own = word(map::OWN_TERMS), peer = word(map::TERMS);
        const u32 writer = HALF == map::SENDER ? own : peer;
        const u32 reader = (HALF == map::SENDER ? peer : own) >> 8;
        const u32 order = least((writer >> 4 & 3) % 3, (reader >> 4 & 3) % 3);
        slot_.atomic = 4u << least(writer & 7, reader & 7);
        slot_.ordered = order == 2;

        const u32 widths = word(map::WIDTHS), line = widths & 0xFFFF, bits = widths >> 16 & 0xFF;
        const u32 capacity = word(map::SLOT_SIZE), start = word(map::START_EPOCH);
        slots_ = word(map::SLOTS);
        if (!attached_ || word(map::PROTOCOL) != Protocol::WORD || !Protocol::sound(slot_, order != 0) ||
            (line != 32 && line != 64 && line != 128) || bits < 2 || bits > 32 ||
            capacity - 1 >= 64u << 20 || slots_ - 1 >= 4096) {
            return;
        }
        const Strides strides = Protocol::strides(capacity);
        strides_ = {align(strides.head, line), align(strides.body, line)};
        const u64 size = u64(strides_.head + strides_.body) * slots_;
        epochs_.last = (~0u >> (32 - bits)) - 1;
        if (size > 1u << 30 || map::RING + size > port.size || start - 1 >= epochs_.last ||
            slots_ > epochs_.last) {
            return;
        }
        count_ = pair(word(HALF + map::COUNT), word(HALF + map::COUNT_HIGH));
        epochs_.current = u32((start - 1 + count_ % epochs_.last) % epochs_.last) + 1;
        index_ = u32(count_ % slots_);
        slot_.capacity = capacity;
        if (word(HALF + map::STOP) - session_ < 256) {
            fault_ = Status::Aborted;
            return;
        }
        if (Team::LONE) brief_ = least(Protocol::template brief<Plan>(slot_), capacity + 1);
        locate();
        fault_ = Status::Ok;
    }

    DATAFLAG_FN Diagnosis<Scope, HALF> diagnosis() const { return {inbox_, session_, u32(count_)}; }

    // A count that carries the session, and so is never zero or all ones.
    DATAFLAG_FN u32 stamp() const { return session_ + (u32(count_) & 0xFFFF); }

    // Counts a message, here and for debuggers, and moves on to the next.
    DATAFLAG_FN void advance() {
        count_++;
        if (Team::warp() == 0) {
            if (u32(count_) == 0) Scope::store(inbox_ + HALF + map::COUNT_HIGH, second(count_));
            Scope::store(inbox_ + HALF + map::COUNT, first(count_));
        }
        epochs_.advance();
        index_ = index_ + 1 == slots_ ? 0 : index_ + 1;
        locate();
    }

    // Latches a failure that ends the session, and leaves a record for a debugger.
    DATAFLAG_FN Status settle(Status status) {
        if (!session_ended(status)) return status;
        if (Team::warp() == 0 && status != Status::Wiped) {
            const u32 code_at = status == Status::Aborted ? HALF + map::STOP : map::ABORT;
            const u32 code = (Scope::load(inbox_ + code_at) - session_ & 0xFF) << 8;
            const u32 record = status == Status::Restarted     ? 2
                               : status == Status::PeerAborted ? 3 | code
                               : status == Status::Aborted     ? 4 | code
                                                               : 7;
            Scope::store(inbox_ + HALF + map::FAULT, record);
            Scope::store(inbox_ + HALF + map::FAULT_COUNT, u32(count_));
            Scope::store(inbox_ + HALF + map::FAULT_SESSION, session_);
        }
        brief_ = 0;
        return fault_ = status;
    }

    char* inbox_;
    char* outbox_;
    // The next message's slot.
    Slot slot_{};
    Epochs epochs_{};
    u32 slots_ = 0, session_ = 0;
    // Messages shorter than this may take the short way. None may after a fault or a close.
    u32 brief_ = 0;
    u64 count_ = 0;
    Status fault_ = Status::Unusable;

private:
    // All bodies come first, then all heads.
    DATAFLAG_FN void locate() {
        char* const ring = (HALF == map::SENDER ? outbox_ : inbox_) + map::RING;
        slot_.body = ring + index_ * strides_.body;
        slot_.head = ring + (slots_ * strides_.body + index_ * strides_.head);
        slot_.epoch = epochs_.current;
    }

    Strides strides_{};
    u32 index_ = 0;
    bool attached_ = false;
};

}  // namespace detail

// The sending half of an end.
template <class Protocol, class Plan = dataflag::Plan<>>
class Sender : public detail::End<Protocol, Plan, detail::map::SENDER> {
    using End = detail::End<Protocol, Plan, detail::map::SENDER>;
    using Scope = typename Plan::Scope;
    using Team = typename Plan::Team;

public:
    DATAFLAG_FN explicit Sender(const Port& port)
        : End(port), pending_(this->count_ < this->slots_ ? u32(this->count_) : this->slots_) {}

    // The messages sent, which is the number of the next.
    DATAFLAG_FN u64 sent() const { return this->count_; }

    // Sends `len` bytes as one message, once a slot is free. When it returns, `data` is free.
    DATAFLAG_FN Status send(const void* data, u32 len, Timeout timeout) { return transmit(data, len, 0, timeout); }

    // Like send, with a value in the flag.
    DATAFLAG_FN Status send_immediate(const void* data, u32 len, u32 immediate, Timeout timeout) {
        static_assert(Protocol::WORD == Signal::WORD, "only Signal carries an immediate value");
        return transmit(data, len, immediate, timeout);
    }

    // Waits until the peer has consumed every message.
    DATAFLAG_FN Status flush(Timeout timeout) {
        return this->fault_ == Status::Ok ? until_pending(0, timeout) : this->fault_;
    }

    // Ends this direction. The peer gets every message, then Closed, as later sends do.
    DATAFLAG_FN void close() {
        closed_ = true, this->brief_ = 0;
        if (this->fault_ == Status::Ok && Team::warp() == 0) {
            Scope::store(this->outbox_ + detail::map::CLOSE, this->stamp());
        }
    }

private:
    DATAFLAG_FN Status transmit(const void* data, u32 len, u32 immediate, Timeout timeout) {
        const char* const bytes = static_cast<const char*>(data);
        if (__builtin_expect((len < this->brief_) & (pending_ < this->slots_), 1)) {
            Team::sync();
            Protocol::template write_brief<Plan>(this->slot_, bytes, len);
        } else {
            if (this->fault_ != Status::Ok) return this->fault_;
            if (len > this->capacity()) return Status::TooLong;
            if (closed_) return Status::Closed;
            const Status status = pending_ < this->slots_ ? Status::Ok : until_pending(this->slots_ - 1, timeout);
            if (status != Status::Ok) return status;
            Team::sync();
            detail::write_any<Protocol, Plan>(this->slot_, bytes, len);
        }
        Protocol::template publish<Plan>(this->slot_, len, immediate);
        this->advance();
        // Fetch credit now, while the message travels, and not when the next one waits for it.
        if (++pending_ == this->slots_) {
            if (Team::warp() == 0) take_credit();
            pending_ = Team::share(pending_);
        }
        Team::sync();
        return Status::Ok;
    }

    // Reads the peer's credit. One from another session, or for messages never sent, is ignored.
    DATAFLAG_FN void take_credit() {
        const u32 word = detail::first(Scope::load_acquire(this->inbox_ + detail::map::CREDIT));
        const u32 consumed = detail::from_lane(0, word) - this->session_;
        if (consumed <= 0xFFFF) pending_ = detail::least(pending_, (u32(this->count_) - consumed) & 0xFFFF);
    }

    // Waits until no more than `most` messages lack their credit.
    DATAFLAG_FN Status until_pending(u32 most, Timeout timeout) {
        Status status = Status::Ok;
        if (Team::warp() == 0) {
            detail::Wait wait(this->diagnosis(), timeout);
            do {
                take_credit();
            } while (pending_ > most && (status = wait.pause()) == Status::Ok);
        }
        pending_ = Team::share(pending_);
        return this->settle(Team::share(status));
    }

    u32 pending_;
    bool closed_ = false;
};

// The receiving half of an end. A call that fails may still have written to its buffer.
template <class Protocol, class Plan = dataflag::Plan<>>
class Receiver : public detail::End<Protocol, Plan, detail::map::RECEIVER> {
    using End = detail::End<Protocol, Plan, detail::map::RECEIVER>;
    using Scope = typename Plan::Scope;
    using Team = typename Plan::Team;

public:
    DATAFLAG_FN explicit Receiver(const Port& port) : End(port) {}

    // The messages consumed, which is the number of the next. One that is held does not count yet.
    DATAFLAG_FN u64 consumed() const { return this->count_; }

    // Consumes the next message into `buffer`, which has `room` bytes, and sets `len`.
    DATAFLAG_FN Status recv(void* buffer, u32 room, u32& len, Timeout timeout) {
        const Status status = recv_held(buffer, room, len, timeout);
        release();
        return status;
    }

    // Like recv, but the message keeps its slot, and is the next message again, until release.
    // Replying in between takes the credit, and the fence that Sentinel needs before it, off the
    // round trip.
    DATAFLAG_FN Status recv_held(void* buffer, u32 room, u32& len, Timeout timeout) {
        char* const out = static_cast<char*>(buffer);
        const u32 bound = room < this->brief_ ? room + 1 : this->brief_;
        Team::sync();
        if (Team::LONE && bound != 0 && timeout.nanoseconds != 0) {
            pace_.begin();
            if (__builtin_expect(Protocol::template read_brief<Plan>(this->slot_, out, bound, word_, pace_), 1)) {
                Team::sync();
                len = word_, held_ = true;
                return Status::Ok;
            }
        }
        held_ = false;
        if (this->fault_ != Status::Ok) return this->fault_;
        const auto [status, word] =
            detail::read_any<Protocol, Plan>(this->slot_, out, room, word_, this->diagnosis(), timeout);
        word_ = word, len = Protocol::length(word), held_ = status == Status::Ok;
        return this->settle(status);
    }

    // The value in the flag of the message that is held.
    DATAFLAG_FN u32 immediate() const {
        static_assert(Protocol::WORD == Signal::WORD, "only Signal carries an immediate value");
        // Acquiring, so that the credit cannot overtake it.
        return held_ ? detail::second(Scope::load_acquire(this->slot_.head)) : 0;
    }

    // Gives back the slot of the message that is held, if one is.
    DATAFLAG_FN void release() {
        if (!held_) return;
        held_ = false;
        Team::sync();
        bool stored = Protocol::template restore<Plan>(this->slot_, word_);
        // A flag left untouched for a whole cycle of epochs would look fresh again.
        if (__builtin_expect(this->epochs_.wraps_within(this->slots_), 0)) {
            Protocol::template scrub<Plan>(this->slot_);
            stored = true;
        }
        if (stored) {
            Team::sync();
            if (Team::warp() == 0) Scope::fence();
        }
        this->advance();
        if (Team::warp() == 0) Scope::store(this->outbox_ + detail::map::CREDIT, this->stamp());
    }

private:
    // The last message's length word, which is the guess for the next.
    u32 word_ = 0;
    bool held_ = false;
    detail::Pace pace_;
};

}  // namespace dataflag
