//! A GPU group: the file where its ranks meet, and the memory that their kernels share.

constants! {
    /// The kind in the header of the file. Only the identity, the ranks and the check word are set.
    KIND: u8 = 3;
    MAX_RANKS: usize = 16;
    MAX_CHANNELS: usize = 128;

    /// The file holds a header and then a record for each rank, each in this many bytes.
    RECORD_SIZE: usize = 512;
    // Offsets in a record, which only its rank writes. Values are 8 B unless they say otherwise.
    RECORD_LIFE: usize = 0;
    /// A hash of every rank's life.
    RECORD_VOTE: usize = 8;
    RECORD_STAGE: usize = 16;
    RECORD_PID: usize = 24;
    /// A number that the ranks of one process share, whatever their namespace of process ids.
    RECORD_PROCESS: usize = 32;
    /// A hash of the options that all ranks must share.
    RECORD_OPTIONS: usize = 40;
    /// A hash of the GPU's UUID.
    RECORD_GPU: usize = 48;
    RECORD_MULTIPROCESSORS: usize = 56;
    /// The 64 B of the inbox's IPC handle.
    RECORD_HANDLE: usize = 64;
    /// A copy of the rank's report.
    RECORD_REPORT: usize = 256;
    // The stages of a life.
    STAGE_ARRIVED: u64 = 1;
    STAGE_ALLOCATED: u64 = 2;
    STAGE_JOINED: u64 = 3;
    STAGE_LEFT: u64 = 4;
    STAGE_ABORTED: u64 = 5;

    // A report is pinned memory through which a rank's host and its waiting kernels talk.
    /// Written by the host: a bit for each rank that has died, left or aborted.
    REPORT_GONE: usize = 0;
    /// Written by a kernel that has waited for long: the time, the ranks that it lacks, the
    /// operations that the rank has completed, and the call.
    REPORT_TIME: usize = 64;
    REPORT_AWAITED: usize = 72;
    REPORT_COMPLETED: usize = 80;
    REPORT_CALL: usize = 88;
    REPORT_FAILURE: usize = 128;
    REPORT_SIZE: usize = 160;

    // A failure. The first three bytes of its verdict are the cause, the rank to blame and the witness.
    FAILURE_VERDICT: usize = 0;
    FAILURE_COMPLETED: usize = 8;
    FAILURE_CALL: usize = 16;
    FAILURE_THEIRS: usize = 24;
    FAILURE_SIZE: usize = 32;
    CAUSE_GONE: u8 = 1;
    CAUSE_TIMEOUT: u8 = 2;
    CAUSE_DISAGREES: u8 = 3;
    CAUSE_OVERFLOW: u8 = 4;
    CAUSE_ROUTING: u8 = 5;

    // GPU memory that only its rank uses. It starts with the rank's `Member`.
    /// Set by the one thread that reports the rank's failure.
    PRIVATE_CLAIM: usize = 256;
    /// The last copy of `REPORT_GONE`, and when to make the next.
    PRIVATE_GONE: usize = 264;
    PRIVATE_NEXT_LOOK: usize = 272;
    /// For each channel, its next epoch less one, and the operations that it has completed.
    PRIVATE_STATES: usize = 512;
    STATE_SIZE: usize = 128;

    // An inbox. Two areas of proofs for each channel follow its control block, and then two raw ones.
    /// The witness of a failure, plus one.
    INBOX_FAILED: usize = 0;
    /// Room for a failure from each rank.
    INBOX_FAILURES: usize = 512;
    INBOX_CONTROL_SIZE: usize = 1024;
    // An area of proofs: each rank's call, each rank's flagged slot, and then experts' rows.
    CALL_SIZE: usize = 32;
    CALLS_SIZE: usize = 512;
    FLAGGED_SLOT_SIZE: usize = 16 << 10;

    // The fields of a call. `DETAIL` is the reduction or the root.
    CALL_TYPE_SHIFT: u32 = 4;
    CALL_DETAIL_SHIFT: u32 = 8;
    CALL_PATH_SHIFT: u32 = 12;
    /// How many calls the rank's host has refused, modulo 256.
    CALL_REFUSED_SHIFT: u32 = 16;
    CALL_COUNT_SHIFT: u32 = 24;
    OP_BARRIER: u8 = 1;
    OP_ALL_REDUCE: u8 = 2;
    OP_ALL_GATHER: u8 = 3;
    OP_REDUCE_SCATTER: u8 = 4;
    OP_ALLTOALL: u8 = 5;
    OP_BROADCAST: u8 = 6;
    OP_DISPATCH: u8 = 7;
    OP_COMBINE: u8 = 8;
    // The bits of a path. The last marks a call from a user's kernel, which covers one channel.
    PATH_FENCED: u8 = 1;
    PATH_TWO_HOPS: u8 = 2;
    PATH_ONE_CHANNEL: u8 = 4;

    // Experts' rows travel in pieces, each with a proof of its own.
    PIECE_SIZE: usize = 512;
    /// The bytes of a piece with its checksum.
    SUMMED_PIECE_SIZE: usize = 640;
    /// The most choices of all ranks together, and the most experts times tokens of a rank.
    MAX_CHOICES: usize = 16 << 10;
    MAX_EXPERT_TOKENS: usize = 64 << 10;
}
