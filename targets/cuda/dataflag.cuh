// dataflag for CUDA: links between a host and a running kernel, and between thread blocks.
//
// Add this directory to the include path. The header needs C++17 and compute capability 7.0,
// includes nothing of the toolkit's, and builds with nvcc and with NVRTC.
//
//     #include "dataflag.cuh"
//     using namespace dataflag;
//
//     // Launch with one warp. The host library makes the port.
//     extern "C" __global__ void echo(Port port) {
//         __shared__ __align__(16) char buffer[512];
//         Sender<Auto> tx(port);
//         Receiver<Auto> rx(port);
//         u32 len;
//         while (rx.recv(buffer, sizeof buffer, len, seconds(10)) == Status::Ok &&
//                tx.send(buffer, len, seconds(10)) == Status::Ok) {}
//         tx.close();
//     }
//
// Every thread of the team (a warp, unless you ask for the block) makes every call, with the same
// arguments. Buffers are 16 B aligned and a multiple of 16 B long: the bytes between a message's
// end and the next such multiple may be sent as padding, and overwritten on receipt.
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
