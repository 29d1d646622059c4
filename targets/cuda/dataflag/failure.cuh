// How a rank of a GPU group waits, gives up, and names the rank to blame.
//
// The thread that finds a failure writes it to every rank's inbox, so that all stop waiting, and to its
// rank's report, where the host reads it. None of this is inlined: it reads the copy of the rank's
// Member at the start of its private memory, `own`.

#pragma once

#include "member.cuh"

namespace dataflag::detail {

// A failure's words, in the order of the wire format.
struct Failure {
    u64 verdict, completed, call, theirs;
};

// Every operation uses channel 0, so that channel's count is the rank's.
DATAFLAG_FN u32 completed_operations(const char* own) {
    return high_word(Device::load_wide(own + gpu::PRIVATE_STATES));
}

DATAFLAG_FN void store_failure(char* to, const Failure& failure) {
    System::store(to + gpu::FAILURE_COMPLETED, failure.completed);
    System::store(to + gpu::FAILURE_CALL, failure.call);
    System::store(to + gpu::FAILURE_THEIRS, failure.theirs);
    // Orders the details before the verdict. Pairs with the host's acquire after it has seen one.
    System::store_release(to + gpu::FAILURE_VERDICT, failure.verdict);
}

// Ends the group, unless it has ended. If another rank found a failure first, that one is reported.
inline __device__ __noinline__ void fail(char* own, u32 cause, u32 blamed, u64 call, u64 theirs) {
    const Member& member = at<Member>(own, 0);
    if (atomicCAS(&at<u64>(own, gpu::PRIVATE_CLAIM), 0, 1) != 0) return;
    Failure failure{cause | blamed << 8 | member.rank << 16, completed_operations(own), call, theirs};
    // Acquiring orders the witness's number before its failure. Pairs with the release below.
    const u64 witness = System::load_acquire(member.inbox + gpu::INBOX_FAILED) - 1;
    if (witness < member.ranks) {
        const char* const found = member.inbox + gpu::INBOX_FAILURES + witness * gpu::FAILURE_SIZE;
        failure = {System::load_wide(found + gpu::FAILURE_VERDICT), System::load_wide(found + gpu::FAILURE_COMPLETED),
                   System::load_wide(found + gpu::FAILURE_CALL), System::load_wide(found + gpu::FAILURE_THEIRS)};
    } else {
#pragma unroll 1
        for (u32 rank = 0; rank < member.ranks; rank++) {
            store_failure(member.inboxes[rank] + gpu::INBOX_FAILURES + member.rank * gpu::FAILURE_SIZE, failure);
            System::store_release(member.inboxes[rank] + gpu::INBOX_FAILED, member.rank + 1);
        }
    }
    // An inbox that was overwritten may hold no verdict, and the host must still learn of a failure.
    if (failure.verdict == 0) failure.verdict = gpu::CAUSE_GONE | witness << 8 | member.rank << 16;
    store_failure(member.report + gpu::REPORT_FAILURE, failure);
}

// Ends the group because the `calls` of a step, which have all arrived, differ. It blames the first rank
// that did not make the commonest call, so that every rank blames the same one.
inline __device__ __noinline__ void fail_disagreeing(char* own, const char* calls) {
    const u32 ranks = at<Member>(own, 0).ranks;
    const auto call_of = [&](u32 rank) { return without_flags(System::load_or_zero(true, calls + rank * gpu::CALL_SIZE)); };
    u64 commonest = 0;
    u32 most = 0, blamed = 0;
#pragma unroll 1
    for (u32 rank = 0; rank < ranks; rank++) {
        u32 same = 0;
#pragma unroll 1
        for (u32 other = 0; other < ranks; other++) same += call_of(other) == call_of(rank);
        if (same > most) {
            most = same;
            commonest = call_of(rank);
        }
    }
    while (blamed + 1 < ranks && call_of(blamed) == commonest) blamed++;
    fail(own, gpu::CAUSE_DISAGREES, blamed, commonest, call_of(blamed));
}

// What a waiting thread knows from its last look. It acts only on that, and not on what it sees now, so
// that it has polled again in between: data that was sent before a rank left is still delivered.
struct Outlook {
    // Beside these, the low bits are the ranks that are gone.
    static constexpr u32 LATE = 1 << 29, FAILED = 1 << 30, GAVE_UP = 1u << 31;
    u64 start;
    u32 reasons;
};

// Looks for a reason to stop waiting for the ranks in `missing`, in the step whose `calls` carry `epoch`.
inline __device__ __noinline__ Outlook look(Outlook last, char* own, const char* calls, u32 epoch, u64 call, u32 missing) {
    // A wait is reported to the host, across the bus, only after this many nanoseconds, and this often.
    constexpr u64 LONG = 1000000;
    const Member& member = at<Member>(own, 0);
    const u64 time = now();
    if (last.start == 0) return {time, 0};
    const bool reports = time - last.start > LONG && time > Device::load_wide(own + gpu::PRIVATE_NEXT_LOOK);
    if (reports || last.reasons != 0) {
        // A rank that has not even begun this step holds up those that have.
        u32 absent = 0;
#pragma unroll 1
        for (u32 rank = 0; rank < member.ranks; rank++) {
            absent |= u32(!has_flags(System::load_or_zero(true, calls + rank * gpu::CALL_SIZE), epoch)) << rank;
        }
        const u32 gone = last.reasons & (missing | absent | 1 << member.rank);
        const u32 awaited = absent != 0 ? absent : missing;
        if (gone != 0 || last.reasons & (Outlook::LATE | Outlook::FAILED)) {
            fail(own, gone != 0 ? gpu::CAUSE_GONE : gpu::CAUSE_TIMEOUT, __ffs(gone != 0 ? gone : awaited) - 1, call, 0);
            return {last.start, Outlook::GAVE_UP};
        }
        if (reports) {
            Device::store(own + gpu::PRIVATE_NEXT_LOOK, time + LONG);
            Device::store(own + gpu::PRIVATE_GONE, System::load(member.report + gpu::REPORT_GONE));
            System::store(member.report + gpu::REPORT_AWAITED, awaited);
            System::store(member.report + gpu::REPORT_COMPLETED, completed_operations(own));
            System::store(member.report + gpu::REPORT_CALL, call);
            System::store(member.report + gpu::REPORT_TIME, time);
        }
    }
    const u32 failed = System::load(member.inbox + gpu::INBOX_FAILED) != 0 ? Outlook::FAILED : 0;
    const u32 late = time - last.start >= member.timeout.nanoseconds ? Outlook::LATE : 0;
    return {last.start, Device::load(own + gpu::PRIVATE_GONE) | failed | late};
}

}  // namespace dataflag::detail
