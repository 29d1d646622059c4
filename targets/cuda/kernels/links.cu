// The kernels behind `dataflag ping`, `bench` and `soak`. The host picks their template arguments.

#include "dataflag.cuh"

using namespace dataflag;

// The longest message that a one-warp team keeps in shared memory.
constexpr u32 WARP_BUFFER = 16 << 10;

// The threads of an echoing block.
template <class Team>
constexpr u32 THREADS = 512;
template <>
constexpr u32 THREADS<Warp> = 32;

// The argument of every kernel here. Each uses what it needs.
struct Job {
    Port ports[2];
    Timeout timeout;
    // `depth` buffers in the GPU's memory, each `pitch` bytes.
    char* buffers;
    struct Outcome* outcome;
    // The clock at the start of each timed round, and after the last.
    u32* samples;
    // Messages have `len` bytes or, if `mixed` is set, any number up to that.
    u32 pitch, depth, len, warmup, rounds, mixed;
    Group group;
};

// A kernel's result over all its blocks: the first failure, the wrong bytes, and the run's length.
struct Outcome {
    u64 status, wrong, nanoseconds, cycles;
};

// A team's message buffer: in the GPU's memory for a block, and in shared memory for a warp.
template <class Team>
__device__ __forceinline__ char* buffer_of(const Job& job, u32 index) {
    return job.buffers + u64(index) * job.pitch;
}

// Returns `shared`. The shuffle makes the compiler keep it in a register, not recompute it at each access.
__device__ __forceinline__ char* in_register(char* shared) {
    return static_cast<char*>(__cvta_shared_to_generic(detail::from_lane(0, u32(__cvta_generic_to_shared(shared)))));
}

template <>
__device__ __forceinline__ char* buffer_of<Warp>(const Job&, u32) {
    __shared__ __align__(16) char buffer[WARP_BUFFER];
    return in_register(buffer);
}

// Closes the link if the work ended well. Otherwise aborts it, with `status` as the code.
template <class Sender>
__device__ __forceinline__ void finish(Sender& tx, Status status) {
    if (status <= Status::Closed) {
        tx.close();
    } else if (status != Status::PeerAborted) {
        tx.abort(static_cast<unsigned char>(status));
    }
}

// Sends back each message that arrives on port `index`, until the peer closes.
template <class Protocol, class Plan>
__device__ __forceinline__ void echo_messages(const Job& job, u32 index) {
    Sender<Protocol, Plan> tx(job.ports[index]);
    Receiver<Protocol, Plan> rx(job.ports[index]);
    char* const buffer = buffer_of<typename Plan::Team>(job, index);
    Status status;
    u32 len;
    while ((status = rx.recv_held(buffer, job.pitch, len, job.timeout)) == Status::Ok) {
        if ((status = tx.send(buffer, len, job.timeout)) != Status::Ok) break;
        rx.release();
    }
    finish(tx, status);
}

// The far end of a host's ping-pong.
template <class Protocol, class Plan>
__global__ void __launch_bounds__(THREADS<typename Plan::Team>) echo(Job job) {
    echo_messages<Protocol, Plan>(job, 0);
}

// Receives `rounds` messages into `depth` buffers in turn, and then sends as many from them.
template <class Protocol, class Plan>
__global__ void __launch_bounds__(1024) stream(Job job) {
    Sender<Protocol, Plan> tx(job.ports[0]);
    Receiver<Protocol, Plan> rx(job.ports[0]);
    Status status = Status::Ok;
    u32 len;
    while (status == Status::Ok) {
        for (u32 round = 0; round < job.rounds && status == Status::Ok; round++) {
            status = rx.recv(buffer_of<Block>(job, round % job.depth), job.pitch, len, job.timeout);
        }
        // Wait for the host's empty message, so that it can time the two directions separately.
        if (status == Status::Ok) status = rx.recv(nullptr, 0, len, job.timeout);
        for (u32 round = 0; round < job.rounds && status == Status::Ok; round++) {
            status = tx.send(buffer_of<Block>(job, round % job.depth), job.len, job.timeout);
        }
    }
    finish(tx, status);
}

// The baseline of one launch for each message: copies `len` bytes from inbox to outbox.
extern "C" __global__ void copy_once(Job job) {
    for (u32 index = blockIdx.x * blockDim.x + threadIdx.x; index * detail::CHUNK < job.len;
         index += gridDim.x * blockDim.x) {
        reinterpret_cast<uint4*>(job.ports[0].outbox)[index] =
            reinterpret_cast<const uint4*>(job.ports[0].inbox)[index];
    }
}

__device__ __forceinline__ u32 scramble(u32 x) {
    x = (x ^ x >> 16) * 0x85EBCA6Bu;
    x = (x ^ x >> 13) * 0xC2B2AE35u;
    return x ^ x >> 16;
}

// Word `index` of the message that `key` names. One word in four imitates what a receiver polls for:
// the sentinel, blank memory or a small epoch, perhaps under a sentinel's mask.
__device__ __forceinline__ u32 pattern(u32 key, u32 index) {
    const u32 word = scramble(key + index * 0x9E3779B1u);
    if (word & 3) return word;
    const u32 special = word & 4 ? detail::SENTINEL : word & 8 ? 0 : word & 16 ? ~0u : word >> 24;
    return special ^ (word & 32 ? detail::wire::slot::SENTINEL_FIRST_MASK : 0);
}

// Writes the message that `key` names, XORed with `flip`.
template <class Team>
__device__ __forceinline__ void fill(char* buffer, u32 len, u32 key, u32 flip = 0) {
    // Orders every thread's check of the old contents before they are overwritten.
    Team::sync();
    for (u32 word = Team::thread(); word * 4 < len; word += Team::warps() * 32) {
        reinterpret_cast<u32*>(buffer)[word] = pattern(key, word) ^ flip;
    }
}

// This thread's share of the bytes that are not what `fill` wrote.
template <class Team>
__device__ __forceinline__ u64 wrong_bytes(const char* buffer, u32 len, u32 key) {
    u64 wrong = 0;
    for (u32 word = Team::thread(); word * 4 < len; word += Team::warps() * 32) {
        const u32 difference = reinterpret_cast<const u32*>(buffer)[word] ^ pattern(key, word);
        for (u32 byte = 0; difference != 0 && byte < 4 && word * 4 + byte < len; byte++) {
            wrong += (difference >> 8 * byte & 0xFF) != 0;
        }
    }
    return wrong;
}

// The length of round `key`: with `mixed`, any up to `len`, and short ones most often.
__device__ __forceinline__ u32 length_of(const Job& job, u32 key) {
    return job.mixed ? scramble(key) % (job.len + 1) >> key % 8 : job.len;
}

// Times the rounds after the warm-up, on one warp.
class Stopwatch {
public:
    __device__ __forceinline__ explicit Stopwatch(const Job& job)
        : job_(job), is_timer_(blockIdx.x == 0 && detail::from_lane(0, Block::warp()) == 0) {
        // Not in the initialiser list: nvcc also compiles that for the host, which has no such clocks.
        start_time_ = detail::now();
        start_cycle_ = clock64();
    }

    // Records the clock. Call it at the same point in each round, and once more after the last.
    __device__ __forceinline__ void lap(u32 round) {
        if (is_timer_ && round >= job_.warmup) job_.samples[round - job_.warmup] = u32(clock());
    }

    // Records the run in both nanoseconds and cycles, so that the host can convert the samples.
    __device__ __forceinline__ void stop() {
        if (!is_timer_) return;
        job_.outcome->nanoseconds = detail::now() - start_time_;
        job_.outcome->cycles = clock64() - start_cycle_;
    }

private:
    const Job& job_;
    bool is_timer_;
    u64 start_time_, start_cycle_;
};

__device__ __forceinline__ void report(const Job& job, Status status, u64 wrong) {
    if (wrong != 0) atomicAdd(&job.outcome->wrong, wrong);
    // The first failure is the cause of the others.
    if (status != Status::Ok) atomicCAS(&job.outcome->status, 0, u64(status));
}

// Ping-pong between two blocks. With CHECK every round has bytes of its own, and none is timed.
template <class Protocol, class Plan, bool CHECK>
__global__ void __launch_bounds__(THREADS<typename Plan::Team>) bounce(Job job) {
    if (blockIdx.x == 1) return echo_messages<Protocol, Plan>(job, 1);
    using Team = typename Plan::Team;
    Sender<Protocol, Plan> tx(job.ports[0]);
    Receiver<Protocol, Plan> rx(job.ports[0]);
    char* const buffer = buffer_of<Team>(job, 0);
    Stopwatch watch(job);
    Status status = Status::Ok;
    u64 wrong = 0;
    u32 len = job.len;
    u32 key = 0;
    fill<Team>(buffer, len, key);
    // A timed run has one extra round, because the clock is read mid-round, while the message travels.
    for (u32 round = 0; round < job.warmup + job.rounds + !CHECK; round++) {
        if (CHECK) {
            key = scramble(round);
            len = length_of(job, key);
            fill<Team>(buffer, len, key);
        }
        const u32 sent = len;
        if ((status = tx.send(buffer, len, job.timeout)) != Status::Ok) break;
        rx.release();
        // Invert the buffer, so that a byte that the reply fails to overwrite counts as wrong.
        if (CHECK) fill<Team>(buffer, len, key, ~0u);
        if (!CHECK) watch.lap(round);
        if ((status = rx.recv_held(buffer, job.pitch, len, job.timeout)) != Status::Ok) break;
        if (CHECK) wrong += len == sent ? wrong_bytes<Team>(buffer, len, key) : 1;
    }
    rx.release();
    watch.stop();
    if (!CHECK) wrong += wrong_bytes<Team>(buffer, job.len, key);
    finish(tx, status);
    report(job, status, wrong);
}

// All-to-all among the grid's blocks, with the ranks' buffers in shared memory if SHARED.
template <class Protocol, u32 ROWS, bool SHARED, bool CHECK>
__global__ void __launch_bounds__(1024) all_to_all(Job job) {
    __shared__ __align__(16) char shared[SHARED ? 2 * WARP_BUFFER : 16];
    const u32 rank = blockIdx.x, ranks = gridDim.x;
    char* const from = SHARED ? in_register(shared) : buffer_of<Block>(job, 2 * rank * ranks);
    char* const to = from + (SHARED ? WARP_BUFFER : ranks * job.pitch);
    const auto key = [&](u32 round, u32 writer, u32 reader) {
        return scramble(round) + scramble(writer << 16 | reader);
    };
    AllToAll<Protocol, ROWS> group(job.group, rank);
    Stopwatch watch(job);
    Status status = Status::Ok;
    u64 wrong = 0;
    // Each batch is filled and verified once. With CHECK a batch is one round, and otherwise all of them.
    const u32 batches = CHECK ? job.rounds : 1, rounds = CHECK ? 1 : job.warmup + job.rounds;
    for (u32 round = 0; round < batches && status == Status::Ok; round++) {
        const u32 len = CHECK ? length_of(job, scramble(round)) : job.len;
        for (u32 peer = Block::warp(); peer < ranks; peer += Block::warps()) {
            fill<Warp>(from + peer * job.pitch, len, key(round, rank, peer));
        }
        for (u32 lap = 0; lap < rounds && status == Status::Ok; lap++) {
            if (!CHECK) watch.lap(lap);
            status = group.exchange(from, to, len, job.pitch, job.timeout);
        }
        if (!CHECK) watch.lap(rounds);
        if (!CHECK) watch.stop();
        for (u32 peer = Block::warp(); peer < ranks; peer += Block::warps()) {
            wrong += wrong_bytes<Warp>(to + peer * job.pitch, len, key(round, peer, rank));
        }
    }
    report(job, status, wrong);
}
