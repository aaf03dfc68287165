// Samples a small cloud one point at a time, which is faster than rounds for few points or few samples. The
// cloud stays in registers: thread t holds ranks t, t + threads, and so on. With one warp, a sample costs two
// warp reductions and no barrier; with several, four reductions and one barrier.
#pragma once

#include "exchange.h"
#include "job.h"

namespace sampling {

// Once only duplicates are left they follow in index order. `by_rank` holds each point's index, or -1.
__device__ __forceinline__ int append_duplicates(const Job& job, float4* by_rank, int done) {
    const int lane = threadIdx.x;
#pragma unroll 1
    for (int place = lane; place < done; place += 32)
        by_rank[job.idx[place] - job.first_index].w = __int_as_float(-1);
    __syncwarp();
#pragma unroll 1
    for (int first = 0; first < job.length && done < job.samples; first += 32) {
        const int index = __float_as_int(by_rank[first + lane].w);
        const unsigned left = __ballot_sync(kAll, index >= 0);
        const int place = done + __popc(left & ((1u << lane) - 1));
        if (index >= 0 && place < job.samples) job.idx[place] = job.first_index + index;
        done += __popc(left);
    }
    return done;
}

template <int WARPS>
__device__ __forceinline__ void sync_warps() {
    if constexpr (WARPS > 1) {
        __syncthreads();
    } else {
        __syncwarp();
    }
}

template <int WARPS, int EACH>
__device__ __forceinline__ void sample_serially(const Job& job, float4* by_rank,
                                                uint64_t (*warp_best)[WARPS]) {
    constexpr int kThreads = 32 * WARPS;
    const TieOrder order(job.length, job.lanes);
    const int tid = threadIdx.x;
    Point sample = job.first_point();
    int indices[EACH];
    float4 own[EACH];  // `w` is the distance
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        const int rank = kThreads * i + tid;
        indices[i] = rank < order.ranks() ? order.index(rank) : job.length;
    }
#pragma unroll
    for (int i = 0; i < EACH; ++i) own[i] = job.load(indices[i]);
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        const int index = own[i].w >= 0 ? indices[i] : -1;
        by_rank[kThreads * i + tid] = make_float4(own[i].x, own[i].y, own[i].z, __int_as_float(index));
    }
    sync_warps<WARPS>();

    int done = clouds::is_finite(sample), filler = job.filler;
    if (done && tid == 0) job.idx[0] = job.first_index + job.start;
#pragma unroll 1
    for (; done < job.samples; ++done) {
        int best[4] = {-1, -1, -1, -1};  // the bits of distances order as they do
#pragma unroll
        for (int i = 0; i < EACH; ++i) {
            own[i].w = fminf(own[i].w, clouds::squared_distance(point_of(own[i]), sample));
            best[i % 4] = max(best[i % 4], __float_as_int(own[i].w));
        }
        const int own_top = max(max(best[0], best[1]), max(best[2], best[3]));
        int top = warp_max(own_top), row[2] = {EACH, EACH};
#pragma unroll
        for (int i = EACH - 1; i >= 0; --i) row[i % 2] = __float_as_int(own[i].w) == own_top ? i : row[i % 2];
        int rank = ~warp_max(~(own_top == top ? kThreads * min(row[0], row[1]) + tid : kThreads * EACH));
        if (WARPS > 1) {
            if (tid % 32 == 0) warp_best[done & 1][tid / 32] = uint64_t(top + 1) << 32 | ~unsigned(rank);
            __syncthreads();
            const uint64_t key = warp_max(warp_best[done & 1][tid % WARPS]);
            top = int(key >> 32) - 1, rank = ~int(key);
        }
        const float4 winner = by_rank[top < 0 ? 0 : rank];
        const int index = job.first_index + __float_as_int(winner.w);
        sample = point_of(winner);
        if (top <= 0) {
            filler = top == 0 && job.rules & kRepeat ? index : filler;
            break;
        }
        if (tid == 0) job.idx[done] = index;
    }

#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        if (job.nearest && own[i].w >= 0)
            job.nearest[__float_as_int(by_rank[kThreads * i + tid].w)] = own[i].w;
    }
    sync_warps<WARPS>();
    if (done == job.samples || tid >= 32) return;
    if (!(job.rules & kRepeat) && job.length) done = append_duplicates(job, by_rank, done);
#pragma unroll 1
    for (int64_t place = done + tid; place < job.samples; place += 32) job.idx[place] = filler;
}

}  // namespace sampling
