// dataflag for CUDA: links between a host and a running kernel, and between thread blocks.
//
// Add this directory to the include path. The header needs C++17 and compute capability 7.0,
// includes nothing of the toolkit's, and builds with nvcc and with NVRTC.
//
//     #include "dataflag.cuh"
//     namespace df = dataflag;
//
//     // Launch with one warp. The host library makes the port.
//     extern "C" __global__ void echo(df::Port port) {
//         __shared__ __align__(16) char buffer[512];
//         df::Sender<df::Auto> tx(port);
//         df::Receiver<df::Auto> rx(port);
//         unsigned len;
//         while (rx.recv(buffer, sizeof buffer, len, df::seconds(10)) == df::Status::Ok &&
//                tx.send(buffer, len, df::seconds(10)) == df::Status::Ok) {}
//         tx.close();
//     }
//
// Every thread of the team (a warp, unless you ask for the block) makes every call, with the same
// arguments. Buffers are 16 B aligned and a multiple of 16 B long: the bytes between a message's
// end and the next such multiple may be sent as padding, and overwritten on receipt.
//
// These names in `dataflag` are stable:
//
//     Sender     send, send_immediate, flush, close, sent
//     Receiver   recv, recv_held, immediate, release, consumed
//     each half  abort, fault, capacity, slot, epoch
//     AllToAll   size, exchange, abort
//     values     Port, Group, Timeout, seconds, Status, session_ended
//     integers   u32 (unsigned) and u64 (unsigned long long)
//     protocols  Ll, Line, Ll128, Tff, Flagged<SIZE, FLAG>, Checksum, Sentinel, Signal, Auto
//     plans      Plan<Scope, Team, ROWS>, the scopes System and Device, the teams Warp and Block
//
// Protocols, plans, scopes and teams are only tags to pass as template arguments. Their members are
// no promise, and neither are `detail` and the names of the files below.
//
// Each layer uses only those above it:
//
//     ptx.cuh        accesses, and their scope
//     warp.cuh       teams and deadlines
//     codecs.cuh     what one warp writes, loads and proves at a time
//     raw.cuh        the same for raw payload, with its checksums and sentinels
//     transfer.cuh   a whole message, tile by tile
//     protocols.cuh  Ll, Line, Ll128, Tff, Checksum, Sentinel, Signal and Auto on one slot
//     link.cuh       Sender and Receiver: the ring, credits, wrap, close and abort
//     group.cuh      AllToAll: thread blocks as ranks

#pragma once

#include "dataflag/group.cuh"
#include "dataflag/link.cuh"

#undef DATAFLAG_FN
