// Exact farthest point sampling, hundreds of samples a round.
//
// A point's key is its distance to the nearest sample so far, then its tie rank. Keys only fall, and the
// samples are the points in the order of the keys that they have when picked. A point blocks any point of a
// lower key that lies within its own distance. Take a point p that none blocks: nothing picked before p can
// lower it, and p lowers nothing that is picked before it. It is a sample already, though its place in the
// order is not known yet. A round finds all such points among the highest keys:
//
//   update     each thread applies the last round's samples to its points; many are looked up by grid cell
//   shortlist  each block lists its highest few dozen keys
//   judge      those that no higher key blocks are accepted
//   emit       now and then, accepted samples above the highest key left get their places, by counting
//
// A block or a team of blocks owns a cloud, and keeps its points in shared memory if they fit. A team takes
// about 35 rounds for 2,048 samples. A round costs latency, not arithmetic: keep its chains of dependent
// instructions short, and its code small enough for the instruction cache.

#include "judges.h"
#include "serial.h"
#include "team.h"

namespace sampling {

// The caller's `nearest` must end as all samples but the last leave it, yet the final rounds apply samples
// that turn out to come too late. So the distances are saved before those rounds, and brought up to date
// afterwards.
struct Saved {
    int done = -1;  // negative until then
    int top_distance = 0;
};

template <bool NEAREST, typename Block, typename Judge>
__device__ __forceinline__ void run_rounds(Block& block, Judge& judge) {
    const Job& job = block.job;
    const int batch = 96 * __fsqrt_rn(block.size);  // counting is quadratic, and shared by the team
    int emit_at = batch;
    Saved saved;
    // Every round accepts a sample; the bound is for clouds that overlap because their counts are wrong.
#pragma unroll 1
    for (int round = 0; round <= job.length; ++round) {
        const int own_top = block.update();
        const int top_distance = judge.open(own_top, round);
        // This round's samples all come before place `known + contenders`. The last place is never applied.
        const int known = block.done + block.waiting;
        const bool unsaved = NEAREST && saved.done < 0;
        const bool save =
            unsaved && known + judge.slots() >= job.samples && known + judge.contenders() >= job.samples;
        Key least = 0;
        if (save || known >= job.samples || top_distance == 0 ||
            block.waiting >= min(emit_at, Block::kWaiting - judge.slots())) {
            const Key top = judge.top();
            block.template emit<Judge::kCountingLanes>(top);
            const bool finished = block.done >= job.samples || !block.pickable(top);
            if (save || (finished && unsaved)) block.save_distances(), saved = {block.done, top_distance};
            if (finished) {
                block.fill_rest(top);
                break;
            }
            // The top leaves the waiting list at the next count, so there is always room for it.
            if (block.waiting >= Block::kWaiting - judge.slots()) least = top;
            emit_at = block.waiting + batch;
        }
        block.prepare_cells(top_distance);
        judge.close(least);
        block.end_round(top_distance);
    }

    const int applied = min(block.done, job.samples - 1);
    if (saved.done < 0 || saved.done >= applied) return;
    block.restore_distances();
    judge.meet();
    block.replay(saved.done, applied, saved.top_distance);
    block.save_distances();
}

}  // namespace sampling

// With no NOMINEES each block has a cloud to itself. Otherwise the launch is cooperative, `board` is zeroed,
// and dense clouds share the grid evenly, at most SLOTS / NOMINEES blocks each. A block with more than
// `capacity` points keeps them in `spill`. `places`, `quotas` and `m` address the result as `offsets`,
// `counts` and `size` do the points. One warp takes a cloud of up to ONE_WARP points, as in `sample_small`:
// only the device knows which of a ragged batch's are that short. NEAREST says whether `nearest` is given.
template <int THREADS, int SLOTS, int COLUMNS, int NOMINEES, int ONE_WARP, bool NEAREST>
__global__ void __launch_bounds__(THREADS, NOMINEES ? 1 : (ONE_WARP ? 512 : 1024) / THREADS)
    sample(const float* points, const int64_t* offsets, const int32_t* counts, int size, int clouds,
           int32_t* idx, const int64_t* places, const int32_t* quotas, int m, const int64_t* starts,
           int lanes, int rules, float ceiling, float* nearest, int64_t* board, float* spill, int capacity) {
    using namespace sampling;
    using Own = Block<THREADS, SLOTS, COLUMNS>;
    using Judge = Together<Own, NOMINEES ? NOMINEES : 1>;
    struct Workspace {
        typename Own::Shared block;
        typename Judge::Shared judge;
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
    const int64_t spilled = cloud.begin + team.first_block + int64_t(team.member) * block.seats;
    block.load(block.seats <= capacity ? memory + sizeof(Workspace) / sizeof(float4)
                                       : reinterpret_cast<float4*>(spill) + spilled);
    if constexpr (NOMINEES > 0) {
        Judge judge = {block, shared.judge,
                       reinterpret_cast<uint64_t*>(board) + team.first_block * Judge::kBoardWords};
        run_rounds<NEAREST>(block, judge);
    } else {
        Alone<Own> judge = {block};
        run_rounds<NEAREST>(block, judge);
    }
}

// A block a cloud, for clouds of at most 32 * WARPS * EACH points; each takes 16 bytes of shared memory.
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

// A thread a cloud. An assertion in the sampling kernels themselves costs them a tenth of their speed.
__global__ void check_starts(const int64_t* offsets, const int32_t* counts, int size, int clouds,
                             const int64_t* starts) {
    const int cloud = blockIdx.x * blockDim.x + threadIdx.x;
    if (cloud >= clouds) return;
    const int length = sampling::cloud_span(offsets, counts, size, cloud).length;
    const bool in_range = length == 0 || (starts[cloud] >= 0 && starts[cloud] < length);
    assert(in_range && "farthest_point_sample: start is out of range");
}
