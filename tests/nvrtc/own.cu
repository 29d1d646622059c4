// A user's kernel that takes part in a GPU group, with a block on each channel.

#include "dataflag.cuh"

namespace df = dataflag;
using df::collective::Reduction;
using df::collective::Type;

struct Layer {
    df::collective::Member member;
    // For each block, 8 results.
    float* results;
    // A token of 256 floats with its choices and weights, and room for its rows and for their sum.
    const float* token;
    const float* weights;
    float* sum;
    df::collective::Routing routing;
    df::collective::Rows rows;
};

template <unsigned RANKS>
__global__ void layer(Layer layer) {
    constexpr unsigned LONG = 7001;
    __shared__ float few[RANKS], gathered[RANKS];
    float* const many = layer.results + 16 + blockIdx.x * LONG;
    const unsigned rank = layer.member.rank;
    df::collective::Channel<RANKS> channel(layer.member, blockIdx.x);
    unsigned failures = 0;
    const auto expect = [&](df::Status seen, df::Status wanted = df::Status::Ok) { failures += seen != wanted; };

    for (unsigned index = threadIdx.x; index < LONG; index += blockDim.x) many[index] = index + rank + blockIdx.x;
    if (threadIdx.x < RANKS) few[threadIdx.x] = 10 * rank + threadIdx.x;
    expect(channel.all_reduce(many, many, LONG, Type::F32, Reduction::Sum));
    expect(channel.alltoall(few, few, 1, Type::F32));
    expect(channel.all_gather(few + 1, gathered, 1, Type::F32));
    expect(channel.reduce_scatter(few, few + rank, 1, Type::F32, Reduction::Max));
    expect(channel.broadcast(few + 2, few, 1, Type::F32, 2));
    expect(channel.barrier());
    expect(channel.broadcast(few, few, 1, Type::F32, RANKS), df::Status::Unusable);
    expect(df::collective::Channel<RANKS>(layer.member, layer.member.channels).barrier(), df::Status::Unusable);

    df::collective::Experts<RANKS, df::Sentinel> experts(layer.member, blockIdx.x);
    expect(experts.dispatch(layer.routing, layer.token, layer.rows));
    // Only channel 0 writes origins and counts, so the other blocks must wait for it.
    if (blockIdx.x == 0 && threadIdx.x == 0) df::System::store_release((char*)(layer.results + 6), 1);
    while (!df::detail::all_lanes(df::System::load_acquire((char*)(layer.results + 6)) == 1)) {}
    expect(experts.combine(layer.routing, layer.weights, layer.rows, Type::F32, layer.sum));

    if (threadIdx.x == 0) {
        float* const results = layer.results + 8 * blockIdx.x;
        results[0] = failures;
        results[1] = many[LONG - 1];
        results[2] = gathered[2];
        results[3] = few[0];
    }
}
