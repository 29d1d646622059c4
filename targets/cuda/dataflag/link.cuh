// The two halves of a kernel's end of a link: Sender and Receiver. Different teams may drive them.
//
// An end polls only its own inbox, and writes messages to a ring of slots in its outbox, which is the
// peer's inbox. A receiver gives a slot back by writing credit: its count of consumed messages. Control
// words are sent added to the session, a number agreed at the handshake, so stale ones do not match.
//
// The host formats the link and does the handshake for the kernel. A half then reads the geometry, the
// session and its count from its inbox, so a later kernel carries on where an earlier one stopped.
//
// All lanes of the first warp store each counter and credit, which is still one access. A branch for
// one lane would make the compiler guard every vote in the caller's loop against divergence.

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

// The offsets in an inbox. Its control block has a line for each half, at SENDER and at RECEIVER.
namespace map = wire::link;

// Run now and then while a half waits. Returns a reason to stop waiting, or Ok, and bumps the half's
// heartbeat for debuggers. LINE is the offset of the half's line in the inbox's control block.
template <class Scope, u32 LINE>
struct SessionCheck {
    char* inbox;
    u32 session, count;

    DATAFLAG_FN Status operator()() const {
        char* const line = inbox + LINE;
        const u32 closed = Scope::load(inbox + map::CLOSE);
        const u32 aborted = Scope::load(inbox + map::ABORT);
        const u32 agreed = Scope::load(inbox + map::AGREED);
        const u32 stopped = Scope::load(line + map::STOP);
        const u32 beats = Scope::load(line + map::HEARTBEAT);
        if (Scope::load(line + map::SESSION) != session) return Status::Wiped;
        if (LINE == map::RECEIVER && closed == session + (count & 0xFFFF)) return Status::Closed;
        if (lane() == 0) {
            Scope::store(line + map::HEARTBEAT, beats + 1);
            Scope::store(line + map::WAITING, count + 1);
        }
        // An abort is written as the session plus a code from 0 to 255.
        if (stopped - session < 256) return Status::Aborted;
        if (aborted - session < 256) return Status::PeerAborted;
        return agreed == session ? Status::Ok : Status::Restarted;
    }
};

// What a sender and a receiver have in common. LINE is the offset of its line in the control block.
template <class Protocol, class Plan, u32 LINE>
class Half {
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
        if (Team::warp() == 0 && Scope::load(inbox_ + LINE + map::SESSION) == session_) {
            Scope::store(inbox_ + map::SENDER + map::STOP, session_ + code);
            Scope::store(inbox_ + map::RECEIVER + map::STOP, session_ + code);
        }
        // Orders every warp's earlier messages before the abort, so that the peer still receives them.
        // Pairs with a host's acquire after it loads the abort. A kernel just polls again: see Wait.
        Team::sync();
        if (Team::warp() == 0) {
            Scope::fence();
            Scope::store(outbox_ + map::ABORT, session_ + code);
        }
        if (fault_ == Status::Ok) record_fault(Status::Aborted);
    }

protected:
    using Scope = typename Plan::Scope;
    using Team = typename Plan::Team;

    // Validates the geometry and keeps a private copy, which the peer cannot change. If anything is
    // wrong, `fault_` stays Unusable.
    DATAFLAG_FN explicit Half(const Port& port) : inbox_(port.inbox), outbox_(port.outbox) {
        using namespace wire;
        if (port.size < map::RING || (u64(inbox_) | u64(outbox_)) % map::RING != 0) return;
        // Orders the counts that an earlier half of this team stored before the loads below.
        Team::sync();
        const auto word = [&](u32 at) { return Team::broadcast(from_lane(0, Scope::load(inbox_ + at))); };
        session_ = word(LINE + map::SESSION);
        constexpr u32 LINK_IDENTITY = header::FORMAT_VERSION | header::KIND_LINK << header::KIND_SHIFT;
        attached_ = word(header::MAGIC) == header::MAGIC_WORD &&
                    (word(header::IDENTITY) & ((1u << header::OWNER_SHIFT) - 1)) == LINK_IDENTITY &&
                    word(header::FEATURES) == 0 && session_ >> map::MARK_SHIFT == 1;

        // A direction has the weaker of the guarantees that its writer and its reader state in their
        // terms. An unknown order, 3, counts as none.
        const u32 own = word(map::OWN_TERMS);
        const u32 peer = word(map::TERMS);
        const u32 writer = LINE == map::SENDER ? own : peer;
        const u32 reader = (LINE == map::SENDER ? peer : own) >> terms::INBOUND_SHIFT;
        const u32 order = min_of((writer >> terms::ORDER_SHIFT & terms::ORDER_MASK) % 3,
                                 (reader >> terms::ORDER_SHIFT & terms::ORDER_MASK) % 3);
        slot_.atomic = 4u << min_of(writer & terms::ATOMIC_MASK, reader & terms::ATOMIC_MASK);
        slot_.ordered = order == terms::ORDER_ORDERED;

        const u32 widths = word(header::WIDTHS);
        const u32 cache_line = widths & 0xFFFF;
        const u32 epoch_bits = widths >> header::EPOCH_BITS_SHIFT & 0xFF;
        const u32 capacity = word(header::SLOT_SIZE);
        const u32 start = word(header::START_EPOCH);
        slots_ = word(header::SLOTS);
        // Unsigned `x - 1 >= limit` refuses both 0 and anything over the limit.
        if (!attached_ || word(header::PROTOCOL) != Protocol::WORD ||
            !Protocol::sound(slot_, order != terms::ORDER_NONE) ||
            (cache_line != 32 && cache_line != 64 && cache_line != 128) || epoch_bits < 2 || epoch_bits > 32 ||
            capacity - 1 >= wire::slot::MAX_SLOT_SIZE || slots_ - 1 >= wire::slot::MAX_SLOTS) {
            return;
        }
        const Strides strides = Protocol::strides(capacity);
        strides_ = {align(strides.head, cache_line), align(strides.body, cache_line)};
        const u64 size = u64(strides_.head + strides_.body) * slots_;
        epochs_.last = (~0u >> (32 - epoch_bits)) - 1;
        if (size > wire::slot::MAX_RING_SIZE || map::RING + size > port.size || start - 1 >= epochs_.last ||
            slots_ > epochs_.last) {
            return;
        }
        count_ = pack(word(LINE + map::COUNT), word(LINE + map::COUNT_HIGH));
        epochs_.current = u32((start - 1 + count_ % epochs_.last) % epochs_.last) + 1;
        index_ = u32(count_ % slots_);
        slot_.capacity = capacity;
        if (word(LINE + map::STOP) - session_ < 256) {
            fault_ = Status::Aborted;
            return;
        }
        if (Team::ONE_WARP) fast_limit_ = min_of(Protocol::template fast_limit<Plan>(slot_), capacity + 1);
        locate_slot();
        fault_ = Status::Ok;
    }

    DATAFLAG_FN SessionCheck<Scope, LINE> session_check() const { return {inbox_, session_, u32(count_)}; }

    // How a credit or a close states the count. The session keeps it from looking stale or blank.
    DATAFLAG_FN u32 session_plus_count() const { return session_ + (u32(count_) & 0xFFFF); }

    // Counts a message and moves to the next slot. Debuggers and later kernels read the stored count.
    DATAFLAG_FN void advance() {
        count_++;
        if (Team::warp() == 0) {
            if (u32(count_) == 0) Scope::store(inbox_ + LINE + map::COUNT_HIGH, high_word(count_));
            Scope::store(inbox_ + LINE + map::COUNT, low_word(count_));
        }
        epochs_.advance();
        index_ = index_ + 1 == slots_ ? 0 : index_ + 1;
        locate_slot();
    }

    // Returns `status`. If it ends the session, keeps it for all later calls and records it for debuggers.
    DATAFLAG_FN Status record_fault(Status status) {
        if (!session_ended(status)) return status;
        if (Team::warp() == 0 && status != Status::Wiped) {
            const u32 code_at = status == Status::Aborted ? LINE + map::STOP : map::ABORT;
            const u32 code = (Scope::load(inbox_ + code_at) - session_ & 0xFF) << wire::fault::CODE_SHIFT;
            const u32 record = status == Status::Restarted     ? wire::fault::RESTARTED
                               : status == Status::PeerAborted ? wire::fault::PEER_ABORTED | code
                               : status == Status::Aborted     ? wire::fault::ABORTED | code
                                                               : wire::fault::CORRUPT;
            Scope::store(inbox_ + LINE + map::FAULT, record);
            Scope::store(inbox_ + LINE + map::FAULT_COUNT, u32(count_));
            Scope::store(inbox_ + LINE + map::FAULT_SESSION, session_);
        }
        fast_limit_ = 0;
        return fault_ = status;
    }

    char* inbox_;
    char* outbox_;
    // The next message's slot.
    Slot slot_{};
    Epochs epochs_{};
    u32 slots_ = 0, session_ = 0;
    // Messages shorter than this may take the inlined fast path. It is 0 after a fault or a close.
    u32 fast_limit_ = 0;
    u64 count_ = 0;
    Status fault_ = Status::Unusable;

private:
    // Points `slot_` at slot `index_`. A ring holds all the slots' bodies, then all their heads.
    DATAFLAG_FN void locate_slot() {
        char* const ring = (LINE == map::SENDER ? outbox_ : inbox_) + map::RING;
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
class Sender : public detail::Half<Protocol, Plan, detail::map::SENDER> {
    using Half = detail::Half<Protocol, Plan, detail::map::SENDER>;
    using Scope = typename Plan::Scope;
    using Team = typename Plan::Team;

public:
    // Until it has read the peer's credit, a new sender counts every slot ever used as pending.
    DATAFLAG_FN explicit Sender(const Port& port)
        : Half(port), pending_(this->count_ < this->slots_ ? u32(this->count_) : this->slots_) {}

    // The messages sent, which is the number of the next.
    DATAFLAG_FN u64 sent() const { return this->count_; }

    // Sends `len` bytes as one message, once a slot is free. When it returns, `data` is free.
    DATAFLAG_FN Status send(const void* data, u32 len, Timeout timeout) { return send_message(data, len, 0, timeout); }

    // Like send, with a value in the flag.
    DATAFLAG_FN Status send_immediate(const void* data, u32 len, u32 immediate, Timeout timeout) {
        static_assert(Protocol::WORD == Signal::WORD, "only Signal carries an immediate value");
        return send_message(data, len, immediate, timeout);
    }

    // Waits until the peer has consumed every message.
    DATAFLAG_FN Status flush(Timeout timeout) {
        return this->fault_ == Status::Ok ? wait_for_credit(0, timeout) : this->fault_;
    }

    // Ends this direction. The peer gets every message, then Closed, as later sends do.
    DATAFLAG_FN void close() {
        closed_ = true;
        this->fast_limit_ = 0;
        if (this->fault_ == Status::Ok && Team::warp() == 0) {
            Scope::store(this->outbox_ + detail::map::CLOSE, this->session_plus_count());
        }
    }

private:
    DATAFLAG_FN Status send_message(const void* data, u32 len, u32 immediate, Timeout timeout) {
        const char* const bytes = static_cast<const char*>(data);
        if (__builtin_expect((len < this->fast_limit_) & (pending_ < this->slots_) & !is_check_due(), 1)) {
            // Orders every thread's writes to `data`, and the last read of credit, before the send.
            Team::sync();
            Protocol::template write_fast<Plan>(this->slot_, bytes, len);
        } else {
            if (this->fault_ != Status::Ok) return this->fault_;
            if (len > this->capacity()) return Status::TooLong;
            if (closed_) return Status::Closed;
            Status status = pending_ < this->slots_ ? Status::Ok : wait_for_credit(this->slots_ - 1, timeout);
            if (status == Status::Ok) status = check_session();
            if (status != Status::Ok) return status;
            // Orders the same as the barrier above.
            Team::sync();
            detail::write_slow<Protocol, Plan>(this->slot_, bytes, len);
        }
        Protocol::template publish<Plan>(this->slot_, len, immediate);
        this->advance();
        // If the ring is now full, read credit while this message travels, not when the next waits.
        if (++pending_ == this->slots_) {
            if (Team::warp() == 0) read_credit();
            pending_ = Team::broadcast(pending_);
        }
        // Orders every thread's reads of `data` before the caller's next writes to it.
        Team::sync();
        return Status::Ok;
    }

    // Credit is not enough to send on: the peer may have restarted or reformatted the link since. A check
    // is a trip across the bus, so a busy sender makes one only every CHECK_CYCLES, about 0.1 ms. Nothing
    // can reformat a link between two blocks.
    DATAFLAG_FN bool is_check_due() const {
        return Scope::WIDEST == System::WIDEST && !detail::all_lanes(u64(clock64()) < next_check_);
    }

    DATAFLAG_FN Status check_session() {
        using namespace detail;
        if (Scope::WIDEST != System::WIDEST) return Status::Ok;
        Status status = Status::Ok;
        if (Team::warp() == 0 && is_check_due()) {
            const u32 session = Scope::load(this->inbox_ + map::SENDER + map::SESSION);
            const u32 agreed = Scope::load(this->inbox_ + map::AGREED);
            status = session != this->session_ ? Status::Wiped : agreed != session ? Status::Restarted : Status::Ok;
            next_check_ = clock64() + CHECK_CYCLES;
        }
        return this->record_fault(Team::broadcast(Status(from_lane(0, u32(status)))));
    }

    // Reads the peer's credit. One from another session, or for messages never sent, is ignored.
    DATAFLAG_FN void read_credit() {
        // Acquiring orders the credit before the stores that reuse the slot. Pairs with the fence
        // between a receiver's own stores to the slot and its credit, as in Receiver::release.
        const u32 word = detail::low_word(Scope::load_acquire(this->inbox_ + detail::map::CREDIT));
        const u32 consumed = detail::from_lane(0, word) - this->session_;
        if (consumed <= 0xFFFF) pending_ = detail::min_of(pending_, (u32(this->count_) - consumed) & 0xFFFF);
    }

    // Waits until at most `max_pending` messages are pending.
    DATAFLAG_FN Status wait_for_credit(u32 max_pending, Timeout timeout) {
        Status status = Status::Ok;
        if (Team::warp() == 0) {
            detail::Wait wait(this->session_check(), timeout);
            do {
                read_credit();
            } while (pending_ > max_pending && (status = wait.pause()) == Status::Ok);
        }
        pending_ = Team::broadcast(pending_);
        return this->record_fault(Team::broadcast(status));
    }

    static constexpr u64 CHECK_CYCLES = 200000;

    // The messages sent whose credit has not been seen.
    u32 pending_;
    u64 next_check_ = 0;
    bool closed_ = false;
};

// The receiving half of an end. A call that fails may still have written to its buffer.
template <class Protocol, class Plan = dataflag::Plan<>>
class Receiver : public detail::Half<Protocol, Plan, detail::map::RECEIVER> {
    using Half = detail::Half<Protocol, Plan, detail::map::RECEIVER>;
    using Scope = typename Plan::Scope;
    using Team = typename Plan::Team;

public:
    DATAFLAG_FN explicit Receiver(const Port& port) : Half(port) {}

    // The messages consumed, which is the number of the next. One that is held does not count yet.
    DATAFLAG_FN u64 consumed() const { return this->count_; }

    // Consumes the next message into `buffer`, which has `room` bytes, and sets `len`.
    DATAFLAG_FN Status recv(void* buffer, u32 room, u32& len, Timeout timeout) {
        const Status status = recv_held(buffer, room, len, timeout);
        release();
        return status;
    }

    // Like recv, but does not consume the message: until release, the next call returns it again.
    // Replying before release keeps the credit, and Sentinel's fence before it, out of the round trip.
    DATAFLAG_FN Status recv_held(void* buffer, u32 room, u32& len, Timeout timeout) {
        char* const out = static_cast<char*>(buffer);
        const u32 limit = room < this->fast_limit_ ? room + 1 : this->fast_limit_;
        // Orders every thread's use of the buffer's old contents before the copy into it.
        Team::sync();
        if (Team::ONE_WARP && limit != 0 && timeout.nanoseconds != 0) {
            // Within the GPU a wasted poll costs less than a late one.
            if (Scope::WIDEST == System::WIDEST) {
                delay_.hold_back();
            } else {
                delay_ = {};
            }
            if (__builtin_expect(Protocol::template read_fast<Plan>(this->slot_, out, limit, len_word_, delay_), 1)) {
                // Orders every lane's part of the copy before the caller's reads.
                Team::sync();
                len = len_word_;
                held_ = true;
                return Status::Ok;
            }
        }
        held_ = false;
        if (this->fault_ != Status::Ok) return this->fault_;
        const auto [status, word] =
            detail::read_slow<Protocol, Plan>(this->slot_, out, room, len_word_, this->session_check(), timeout);
        len_word_ = word;
        len = Protocol::length(word);
        held_ = status == Status::Ok;
        return this->record_fault(status);
    }

    // The value in the flag of the message that is held.
    DATAFLAG_FN u32 immediate() const {
        static_assert(Protocol::WORD == Signal::WORD, "only Signal carries an immediate value");
        // Acquiring orders this load before the credit, after which the sender may overwrite the value.
        return held_ ? detail::high_word(Scope::load_acquire(this->slot_.head)) : 0;
    }

    // Gives back the slot of the message that is held, if one is.
    DATAFLAG_FN void release() {
        if (!held_) return;
        held_ = false;
        // Orders every thread's loads of the slot before the stores below. The credit needs no fence for
        // them: they have returned, as their payload was copied out. That is observed, not documented.
        Team::sync();
        bool stored = Protocol::template restore<Plan>(this->slot_, len_word_);
        // Scrub the slot before the epochs wrap, or an old flag would look fresh in the next cycle.
        if (__builtin_expect(this->epochs_.wraps_within(this->slots_), 0)) {
            Protocol::template scrub<Plan>(this->slot_);
            stored = true;
        }
        if (stored) {
            // Orders every warp's stores to the slot before the credit, or they could overwrite the next
            // message. Pairs with the sender's acquire of the credit, as in Sender::read_credit.
            Team::sync();
            if (Team::warp() == 0) Scope::fence();
        }
        this->advance();
        if (Team::warp() == 0) Scope::store(this->outbox_ + detail::map::CREDIT, this->session_plus_count());
    }

private:
    // The last message's length word. A poll guesses that the next is the same, and loads that much.
    u32 len_word_ = 0;
    bool held_ = false;
    detail::PollDelay delay_;
};

}  // namespace dataflag
