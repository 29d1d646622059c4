// Makes the calls that a test lists, and notes how each ended.

#include "dataflag.cuh"

using namespace dataflag;

enum Call : u32 { STOP, RECV, SEND, FLUSH, CLOSE, ABORT, RECV_IMMEDIATE, SEND_IMMEDIATE, COUNT };

static_assert(!session_ended(Status::Ok) && !session_ended(Status::TooLong) &&
              session_ended(Status::Unusable) && session_ended(Status::Corrupt));

struct Step {
    u32 call, argument, milliseconds;
    // The results.
    u32 status, value;
};

struct Script {
    Port port;
    Step* steps;
};

template <class Protocol>
__global__ void follow(Script script) {
    __shared__ __align__(16) char buffer[4096];
    Sender<Protocol> tx(script.port);
    Receiver<Protocol> rx(script.port);
    for (Step* step = script.steps; step->call != STOP; step++) {
        const Timeout timeout{step->milliseconds * 1000000ull};
        Status status = Status::Ok;
        u32 value = 0;
        if (step->call == RECV) status = rx.recv(buffer, step->argument, value, timeout);
        if (step->call == SEND) status = tx.send(buffer, step->argument, timeout);
        if (step->call == FLUSH) status = tx.flush(timeout);
        if (step->call == CLOSE) tx.close();
        if (step->call == ABORT) tx.abort(step->argument);
        if (step->call == COUNT) value = u32(tx.sent() * 100 + rx.consumed());
        if constexpr (Protocol::WORD == Signal::WORD) {
            if (step->call == SEND_IMMEDIATE) status = tx.send_immediate(buffer, 0, step->argument, timeout);
            if (step->call == RECV_IMMEDIATE) {
                status = rx.recv_held(buffer, step->argument, value, timeout);
                value = rx.immediate();
                rx.release();
            }
        }
        if (threadIdx.x == 0) {
            step->status = u32(status);
            step->value = value;
        }
    }
}

struct Meeting {
    char* memory;
    // How each rank's two exchanges ended.
    u32* statuses;
    // The rank that leaves after the first exchange, and whether it says so.
    u32 leaver, aborts;
};

// Three ranks exchange twice, and one of them leaves in between.
__global__ void meet(Meeting meeting) {
    __shared__ __align__(16) char from[3 * 16], to[3 * 16];
    AllToAll<> group({meeting.memory, 3, 16}, blockIdx.x);
    for (u32 round = 0; round < 2; round++) {
        // Nobody leaves until every rank has noted its first exchange.
        for (u32 rank = 0; round == 1 && rank < 3; rank++) {
            while (!detail::all_lanes(System::load((char*)&meeting.statuses[2 * rank]) != ~0u)) {}
        }
        if (round == 1 && blockIdx.x == meeting.leaver) {
            if (!meeting.aborts) return;
            group.abort();
        }
        const Timeout timeout = seconds(round == 1 && !meeting.aborts ? 0.05 : 30);
        const Status status = group.exchange(from, to, 16, 16, timeout);
        if (threadIdx.x == 0) System::store((char*)&meeting.statuses[2 * blockIdx.x + round], u32(status));
    }
}
