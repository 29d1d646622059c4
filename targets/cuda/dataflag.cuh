// dataflag for CUDA: links between a host and a running kernel or between thread blocks, and collectives
// among the ranks of a GPU group.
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
// docs/gpu.md lists the names that are stable. Those in `detail`, the members of protocols, plans,
// scopes and teams, and the files below may change. Each file uses only those listed before it:
//
//     wire.cuh       the wire format's offsets and constants, generated from the Rust source
//     ptx.cuh        loads, stores and fences, at the scope of the system or of the GPU
//     warp.cuh       teams, statuses and waiting
//     codecs.cuh     how one warp writes, loads and checks a tile (a few rows of 512 B) with flags
//     raw.cuh        the same for raw payload, with checksums or sentinels
//     transfer.cuh   a whole message, tile by tile
//     protocols.cuh  Ll, Line, Ll128, Tff, Checksum, Sentinel, Signal and Auto on one slot
//     link.cuh       Sender and Receiver: the ring, credits, close and abort
//     group.cuh      AllToAll: thread blocks as ranks
//     member.cuh     a rank of a GPU group, its types and its calls
//     failure.cuh    how such a rank waits, gives up, and names the rank to blame
//     steps.cuh      the steps in which all ranks' blocks exchange data without credits
//     reduce.cuh     the arithmetic of reductions
//     rounds.cuh     the collectives, as rounds of one step or two
//     channel.cuh    collective::Channel: the collectives for a user's kernel
//     routing.cuh    tokens' choices and experts' rows
//     pieces.cuh     the proofs of experts' rows
//     experts.cuh    collective::Experts: dispatch and combine

#pragma once

#include "dataflag/channel.cuh"
#include "dataflag/experts.cuh"
#include "dataflag/group.cuh"
#include "dataflag/link.cuh"

#undef DATAFLAG_FN
