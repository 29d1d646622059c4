// Times NCCL as `dataflag bench OP --window cuda:0 -g RANKS` times a GPU group: ranks as streams of one
// GPU, a graph of 200 operations (20 above 1 MiB) for each, and the mean of nine replays.
//
//     nccl RANKS SIZE...
//
// It prints the operation, the size, the µs and the wrong elements. Several ranks on a GPU need NCCL 2.30
// or later, and the environment that tests/gpu/run sets.

#include <cuda_runtime.h>
#include <nccl.h>

#include <algorithm>
#include <barrier>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#define CHECK(call)                                                 \
    if (const int status = (call)) {                                \
        fprintf(stderr, "%s failed with %d\n", #call, status);      \
        _Exit(1);                                                   \
    }

constexpr int SAMPLES = 9;

static float input(int rank, size_t index) { return (index % 1021 + 5 * rank) % 16; }

struct Rank {
    int rank, ranks;
    ncclComm_t communicator;
    cudaStream_t stream;
    cudaEvent_t start, end;
    float *in, *out;
    float micros[SAMPLES];
    size_t wrong;

    void allocate(size_t size) {
        std::vector<float> data(size / 4);
        for (size_t index = 0; index < data.size(); index++) data[index] = input(rank, index);
        CHECK(cudaMalloc(&in, size));
        CHECK(cudaMalloc(&out, size));
        CHECK(cudaMemcpy(in, data.data(), size, cudaMemcpyHostToDevice));
        CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        CHECK(cudaEventCreate(&start));
        CHECK(cudaEventCreate(&end));
    }

    void enqueue(bool reduces, size_t count) {
        CHECK(reduces ? ncclAllReduce(in, out, count, ncclFloat, ncclSum, communicator, stream)
                      : ncclAlltoAll(in, out, count / ranks, ncclFloat, communicator, stream));
    }

    void measure(bool reduces, size_t size, std::barrier<>& together) {
        const int operations = size > 1 << 20 ? 20 : 200;
        // NCCL connects at the first call, which a graph cannot hold.
        together.arrive_and_wait();
        enqueue(reduces, size / 4);
        CHECK(cudaStreamSynchronize(stream));
        // Work that is queued behind a waiting kernel can hold up another rank's, in the same hardware queue.
        together.arrive_and_wait();
        CHECK(cudaMemsetAsync(out, 0xFF, size, stream));
        CHECK(cudaStreamSynchronize(stream));
        together.arrive_and_wait();
        cudaGraph_t captured;
        cudaGraphExec_t graph;
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        for (int index = 0; index < operations; index++) enqueue(reduces, size / 4);
        CHECK(cudaStreamEndCapture(stream, &captured));
        CHECK(cudaGraphInstantiate(&graph, captured, 0));
        CHECK(cudaGraphUpload(graph, stream));
        CHECK(cudaStreamSynchronize(stream));
        for (float& sample : micros) {
            together.arrive_and_wait();
            CHECK(cudaGraphLaunch(graph, stream));
            CHECK(cudaEventRecord(start, stream));
            CHECK(cudaGraphLaunch(graph, stream));
            CHECK(cudaEventRecord(end, stream));
            CHECK(cudaStreamSynchronize(stream));
            CHECK(cudaEventElapsedTime(&sample, start, end));
            sample *= 1000.0f / operations;
        }
        together.arrive_and_wait();
        check(reduces, size / 4);
    }

    void check(bool reduces, size_t count) {
        std::vector<float> seen(count);
        CHECK(cudaMemcpy(seen.data(), out, 4 * count, cudaMemcpyDeviceToHost));
        const size_t part = count / ranks;
        wrong = 0;
        for (size_t index = 0; index < (reduces ? count : part * ranks); index++) {
            float expected = reduces ? 0 : input(index / part, rank * part + index % part);
            for (int other = 0; reduces && other < ranks; other++) expected += input(other, index);
            wrong += seen[index] != expected;
        }
    }
};

int main(int count, char** arguments) {
    if (count < 3) return fprintf(stderr, "usage: %s RANKS SIZE...\n", arguments[0]), 2;
    std::vector<Rank> ranks(atoi(arguments[1]));
    std::vector<size_t> sizes;
    for (int index = 2; index < count; index++) sizes.push_back(atoll(arguments[index]));
    int version;
    CHECK(ncclGetVersion(&version));
    fprintf(stderr, "# NCCL %d.%d.%d\n", version / 10000, version / 100 % 100, version % 100);
    std::vector<ncclComm_t> communicators(ranks.size());
    CHECK(ncclCommInitAll(communicators.data(), ranks.size(), std::vector<int>(ranks.size(), 0).data()));
    for (size_t rank = 0; rank < ranks.size(); rank++) {
        ranks[rank] = {int(rank), int(ranks.size()), communicators[rank]};
        ranks[rank].allocate(*std::max_element(sizes.begin(), sizes.end()));
    }
    CHECK(cudaDeviceSynchronize());

    for (const bool reduces : {true, false}) {
        for (const size_t size : sizes) {
            std::barrier together(ranks.size());
            std::vector<std::thread> threads;
            for (Rank& rank : ranks) threads.emplace_back([&] { rank.measure(reduces, size, together); });
            for (std::thread& thread : threads) thread.join();
            float slowest[SAMPLES] = {}, mean = 0;
            size_t wrong = 0;
            for (const Rank& rank : ranks) {
                for (int index = 0; index < SAMPLES; index++) slowest[index] = std::max(slowest[index], rank.micros[index]);
                wrong += rank.wrong;
            }
            for (const float sample : slowest) mean += sample / SAMPLES;
            printf("%s %zu %.3f %zu\n", reduces ? "all_reduce" : "alltoall", size, mean, wrong);
            fflush(stdout);
        }
    }
    // The graphs still hold the communicators, which could not be destroyed before them.
    _Exit(0);
}
