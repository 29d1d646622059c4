// The steps of one channel of a GPU group. A channel is one thread block of each rank.
//
// In every step each rank sends every rank its call, whatever data goes with it, and reads all of
// theirs. Steps alternate between two areas of the inbox. A rank sends its call only after it has read
// all of the step before, so a peer's call proves that the peer's other area is free: there are no credits.
// The count of steps is kept in GPU memory, so a captured kernel can be replayed.
//
// The block's last warp sends and checks the calls. The others, the workers, move the data.

#pragma once

#include "failure.cuh"

namespace dataflag::detail {

// Erases an area of proofs before the epochs wrap, or an old flag would look fresh in the next cycle.
inline __device__ __noinline__ void scrub_area(char* area, u32 size) {
    // Orders every thread's loads of the area before the scrub.
    __syncthreads();
    for (u32 offset = threadIdx.x * CHUNK; offset < size; offset += blockDim.x * CHUNK) {
        System::store_if(true, area + offset, {0, 0});
    }
    // Orders the scrub before this rank's next call, and the peers' calls before its next data. Pairs
    // with the same fence in the peers, one step later.
    System::fence();
    __syncthreads();
}

template <u32 RANK_COUNT, class ScopeType>
class Steps {
    static_assert(RANK_COUNT >= 1 && RANK_COUNT <= gpu::MAX_RANKS, "a GPU group has 1 to 16 ranks");

public:
    static constexpr u32 RANKS = RANK_COUNT;
    using Scope = ScopeType;

    // Starts an operation. Nothing here branches on the state, so the caller's first loads overlap its load.
    DATAFLAG_FN Steps(const Member& member, u32 channel, Call call) : member(member), call(call), channel_(channel) {
        const u64 state = Device::load_wide(state_word());
        epoch = low_word(state) + 1;
        completed_ = high_word(state);
        gave_up = epoch == 0;
    }

    // Whether a block with this plan can serve `channel` of `member`.
    static DATAFLAG_FN bool suits(const Member& member, u32 channel) {
        const bool reaches = Scope::WIDEST == System::WIDEST || member.local;
        return member.ranks == RANKS && channel < member.channels && reaches && blockDim.x >= 2 * LANES &&
               blockDim.x % LANES == 0;
    }

    static DATAFLAG_FN u32 workers() { return blockDim.x - LANES; }
    static DATAFLAG_FN bool is_worker() { return threadIdx.x < workers(); }

    DATAFLAG_FN u32 next_epoch() const { return epoch == member.last_epoch ? 1 : epoch + 1; }

    // The offsets in an inbox of the two areas of the step with epoch `of`.
    DATAFLAG_FN u32 proofs(u32 of) const {
        return gpu::INBOX_CONTROL_SIZE + (2 * channel_ + (of & 1)) * member.proofs_size;
    }
    DATAFLAG_FN u32 raw(u32 of) const { return member.raw_start + (2 * channel_ + (of & 1)) * member.raw_size; }

    DATAFLAG_FN u32 flagged_slot(u32 of, u32 sender) const {
        return proofs(of) + gpu::CALLS_SIZE + sender * gpu::FLAGGED_SLOT_SIZE;
    }

    // Selects rather than indexes, which would move the whole argument to local memory.
    DATAFLAG_FN char* inbox_of(u32 rank) const {
        char* inbox = member.inboxes[0];
#pragma unroll
        for (u32 other = 1; other < RANKS; other++) inbox = rank == other ? member.inboxes[other] : inbox;
        return inbox;
    }

    // Sends every rank the call. With FENCED it also proves that the block's data has arrived, if a
    // barrier lies between the two.
    template <bool FENCED>
    DATAFLAG_FN void send_call() const {
        if (is_worker()) return;
        // Orders every worker's data before the call. Pairs with the acquire in await_calls.
        if (FENCED) Scope::fence();
        char* const to = inbox_of(lane()) + (proofs(epoch) + member.rank * gpu::CALL_SIZE);
        Scope::store_if((lane() < RANKS) & !gave_up, to, with_flags(call.word, epoch));
    }

    // Waits for every rank's call, and fails the group if they differ.
    template <bool FENCED>
    DATAFLAG_FN void await_calls() {
        if (is_worker()) return;
        const char* const calls = member.inbox + proofs(epoch);
        const char* const from = calls + lane() % RANKS * gpu::CALL_SIZE;
        Chunk theirs{};
        wait_together([&](u32) {
            // Acquiring orders the call before the workers' loads, which follow a barrier.
            theirs = FENCED ? Chunk{Scope::load_wide(from), Scope::load_acquire(from + 8)} : Scope::load_or_zero(true, from);
            return u32(!has_flags(theirs, epoch)) << lane() % RANKS;
        });
        if (__builtin_expect(!all_lanes(gave_up | (without_flags(theirs) == call.word)), 0)) {
            if (lane() == 0) fail_disagreeing(member.own, calls);
            gave_up = true;
        }
    }

    // Repeats `poll`, which returns a bit for each rank whose data it lacks, until it returns none or
    // this thread gives up. Returns whether the data came.
    template <class Poll>
    DATAFLAG_FN bool wait(Poll poll) {
        Outlook outlook{0, 0};
#pragma unroll 1
        for (u32 polls = 1; !gave_up; polls++) {
            const u32 missing = poll(polls);
            if (__builtin_expect(missing == 0, 1)) return true;
            relax();
            if (__builtin_expect(polls % PERIOD == 0, 0)) gave_up = should_give_up(outlook, missing);
        }
        return false;
    }

    // The same for a warp whose lanes wait for each other, and give up together.
    template <class Poll>
    DATAFLAG_FN bool wait_together(Poll poll) {
        Outlook outlook{0, 0};
        gave_up = !all_lanes(!gave_up);
#pragma unroll 1
        for (u32 polls = 1; !gave_up; polls++) {
            const u32 missing = poll(polls);
            if (__builtin_expect(all_lanes(missing == 0), 1)) return true;
            if (__builtin_expect(polls % PERIOD == 0, 0)) {
                gave_up = !all_lanes(!should_give_up(outlook, or_of_lanes(missing)));
            }
        }
        return false;
    }

    // Fails the group for a `cause` that this thread has found in the data.
    DATAFLAG_FN void give_up(u32 cause, u32 blamed, u64 detail = 0) {
        if (!gave_up) fail(member.own, cause, blamed, call.word, detail);
        gave_up = true;
    }

    // A barrier. If any thread has given up, all do, and it returns false.
    DATAFLAG_FN bool sync() {
        gave_up = __syncthreads_or(gave_up);
        return !gave_up;
    }

    // Moves to the next step. No thread may have given up since the last `sync`.
    DATAFLAG_FN void advance() {
        if (gave_up) return;
        // The last two epochs scrub their areas. Epoch 1 needs only the fence.
        if (__builtin_expect(epoch - 2 >= member.last_epoch - 3, 0)) {
            scrub_area(member.inbox + proofs(epoch), epoch == 1 ? 0 : member.proofs_size);
        }
        epoch = next_epoch();
    }

    // Ends the operation. A channel that has failed keeps the epoch 0, and never sends again.
    DATAFLAG_FN Status finish() const {
        if (threadIdx.x == 0) Device::store(state_word(), pack(gave_up ? ~0u : epoch - 1, completed_ + !gave_up));
        return gave_up ? Status::GroupFailed : Status::Ok;
    }

    const Member& member;
    const Call call;
    u32 epoch;
    bool gave_up;

private:
    // The polls between two looks.
    static constexpr u32 PERIOD = 128;

    DATAFLAG_FN char* state_word() const { return member.own + gpu::PRIVATE_STATES + channel_ * gpu::STATE_SIZE; }

    DATAFLAG_FN bool should_give_up(Outlook& outlook, u32 missing) const {
        outlook = look(outlook, member.own, member.inbox + proofs(epoch), epoch, call.word, missing);
        return outlook.reasons == Outlook::GAVE_UP;
    }

    const u32 channel_;
    u32 completed_;
};

}  // namespace dataflag::detail
