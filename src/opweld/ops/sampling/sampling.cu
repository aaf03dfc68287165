// Exact farthest point sampling on a GPU, hundreds of samples at a time.
//
// A point's key is its distance to the nearest sample so far, then its tie rank. Keys only fall, and samples
// are picked in the order of their keys. A point "blocks" any point with a lower key that lies within its own
// distance. If nothing blocks a point p, then no earlier sample can lower p's key, and p lowers no earlier
// sample's. So p is certain to be a sample, even before its place in the order is known. Each round finds all
// such points among the highest keys:
//
//   update     each thread applies the last round's samples to its points; many are looked up by grid cell
//   shortlist  each block lists its few dozen highest keys
//   select     those that no higher key blocks are accepted
//   emit       every few rounds, accepted samples above the highest remaining key are ranked and written
//
// A block, or a team of blocks, owns a cloud and keeps its points in shared memory if they fit. A thread owns
// a few of the block's points. It is fast because a team needs only about 35 rounds for 2,048 samples. A
// round is limited by latency, so keep its chains of dependent instructions short, and its code small enough
// for the instruction cache.

#include "selection.h"
#include "serial.h"
#include "team.h"

namespace sampling {

// On return, `nearest` must reflect all samples but the last. The final rounds also apply samples that turn
// out to lie past the end of the result. So the distances are saved before those rounds, and brought up to
// date afterwards.
struct Saved {
    int done = -1;  // negative until they are saved
    int top_distance = 0;
};

template <bool NEAREST, typename Block, typename Selector>
__device__ __forceinline__ void run_rounds(Block& block, Selector& selector) {
    const Job& job = block.job;
    const int batch = 96 * __fsqrt_rn(block.size);  // counting is quadratic, and shared by the team
    int emit_at = batch;
    Saved saved;
    // Every round accepts a sample. The bound only guards against clouds that overlap because of wrong
    // counts.
#pragma unroll 1
    for (int round = 0; round <= job.length; ++round) {
        const int own_top = block.update();
        const int top_distance = selector.open(own_top, round);
        // This round's samples all come before place `known + contenders`. The last place is never applied.
        const int known = block.done + block.waiting;
        const bool unsaved = NEAREST && saved.done < 0;
        const bool save = unsaved && known + selector.slots() >= job.samples &&
                          known + selector.contenders() >= job.samples;
        Key least = 0;
        if (save || known >= job.samples || top_distance == 0 ||
            block.waiting >= min(emit_at, Block::kWaiting - selector.slots())) {
            const Key top = selector.top();
            block.template emit<Selector::kCountingLanes>(top);
            const bool finished = block.done >= job.samples || !block.pickable(top);
            if (save || (finished && unsaved)) block.save_distances(), saved = {block.done, top_distance};
            if (finished) {
                block.fill_rest(top);
                break;
            }
            // When the waiting list is full, accept only the top key: the next `emit` removes it again.
            if (block.waiting >= Block::kWaiting - selector.slots()) least = top;
            emit_at = block.waiting + batch;
        }
        block.prepare_cells(top_distance);
        selector.close(least);
        block.end_round(top_distance);
    }

    const int applied = min(block.done, job.samples - 1);
    if (saved.done < 0 || saved.done >= applied) return;
    block.restore_distances();
    selector.sync();
    block.replay(saved.done, applied, saved.top_distance);
    block.save_distances();
}

}  // namespace sampling

// With NOMINEES = 0 each block has a cloud to itself. Otherwise the launch is cooperative, `board` must be
// zeroed, and a cloud gets at most SLOTS / NOMINEES blocks. A block with more than `capacity` points keeps
// them in `spill`. `places`, `quotas` and `m` give each cloud's range of the result, as `offsets`, `counts`
// and `size` give its range of the points. A cloud of up to ONE_WARP points is sampled by one warp, as in
// `sample_small`; that choice is made here because the host does not know a ragged batch's lengths. NEAREST
// says whether `nearest` is given.
template <int THREADS, int SLOTS, int COLUMNS, int NOMINEES, int ONE_WARP, bool NEAREST>
__global__ void __launch_bounds__(THREADS, NOMINEES ? 1 : (ONE_WARP ? 512 : 1024) / THREADS)
    sample(const float* points, const int64_t* offsets, const int32_t* counts, int size, int clouds,
           int32_t* idx, const int64_t* places, const int32_t* quotas, int m, const int64_t* starts,
           int lanes, int rules, float ceiling, float* nearest, int64_t* board, float* spill, int capacity) {
    using namespace sampling;
    using Own = Block<THREADS, SLOTS, COLUMNS>;
    using Selector = TeamSelector<Own, NOMINEES ? NOMINEES : 1>;
    struct Workspace {
        typename Own::Shared block;
        typename Selector::Shared selector;
    };
    static_assert(sizeof(Workspace) <= 72 * SLOTS + 9216, "the Python side reserves this much");
    extern __shared__ float4 memory[];
    Workspace& shared = *reinterpret_cast<Workspace*>(memory);

    Team team = {int(blockIdx.x), int(blockIdx.x), 1, 0};
    if constexpr (NOMINEES > 0) {
        team = find_team(offsets, counts, size, clouds, SLOTS / NOMINEES,
                         reinterpret_cast<int*>(shared.block.head));
        if (team.cloud < 0) return;
    }
    const Span cloud = cloud_span(offsets, counts, size, team.cloud);
    const Job job(points, cloud, idx, cloud_span(places, quotas, m, team.cloud),
                  start_of(starts, team.cloud, cloud), lanes, rules, ceiling, nearest);
    if (job.samples == 0) return;
    if constexpr (ONE_WARP > 0) {
        if (job.length <= ONE_WARP) {
            if (threadIdx.x < 32) sample_serially<1, ONE_WARP / 32>(job, memory, nullptr);
            return;
        }
    }
    Own block(job, team.size, team.member, shared.block);
    const int64_t spilled = cloud.begin + team.first_block + int64_t(team.member) * block.local_count;
    block.load(block.local_count <= capacity ? memory + sizeof(Workspace) / sizeof(float4)
                                             : reinterpret_cast<float4*>(spill) + spilled);
    if constexpr (NOMINEES > 0) {
        Selector selector = {block, shared.selector,
                             reinterpret_cast<uint64_t*>(board) + team.first_block * Selector::kBoardWords};
        run_rounds<NEAREST>(block, selector);
    } else {
        BlockSelector<Own> selector = {block};
        run_rounds<NEAREST>(block, selector);
    }
}

// A block owns a cloud of at most 32 * WARPS * EACH points, and a thread keeps EACH of them in registers: see
// serial.h. It needs 16 bytes of shared memory per point.
template <int WARPS, int EACH>
__global__ void __launch_bounds__(32 * WARPS)
    sample_small(const float* points, const int64_t* offsets, const int32_t* counts, int size, int clouds,
                 int32_t* idx, const int64_t* places, const int32_t* quotas, int m, const int64_t* starts,
                 int lanes, int rules, float ceiling, float* nearest) {
    using namespace sampling;
    extern __shared__ float4 memory[];
    __shared__ uint64_t warp_best[2][WARPS];
    const Span cloud = cloud_span(offsets, counts, size, blockIdx.x);
    const Job job(points, cloud, idx, cloud_span(places, quotas, m, blockIdx.x),
                  start_of(starts, blockIdx.x, cloud), lanes, rules, ceiling, nearest);
    if (job.samples) sample_serially<WARPS, EACH>(job, memory, warp_best);
}

// One thread per cloud. This is a separate kernel because an assertion slows the sampling kernels by a tenth.
__global__ void check_starts(const int64_t* offsets, const int32_t* counts, int size, int clouds,
                             const int64_t* starts) {
    const int cloud = blockIdx.x * blockDim.x + threadIdx.x;
    if (cloud >= clouds) return;
    const int length = sampling::cloud_span(offsets, counts, size, cloud).length;
    const bool in_range = length == 0 || (starts[cloud] >= 0 && starts[cloud] < length);
    assert(in_range && "farthest_point_sample: start is out of range");
}
