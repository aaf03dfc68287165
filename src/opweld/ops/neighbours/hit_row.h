// How a warp writes the result of a ball query or a voxel query.
#pragma once

#include "../warp.h"

// A query's row of `k` indices, filled from the left. All lanes hold the same state.
struct HitRow {
    int* slots;
    int k;
    int found = 0;
    int first = -1;

    __device__ __forceinline__ bool full() const { return found >= k; }

    // Appends `index` from the lanes with a hit, in lane order.
    __device__ __forceinline__ void append(bool hit, int index) {
        const unsigned hits = __ballot_sync(kAll, hit);
        if (!hits) return;
        if (found == 0) first = __shfl_sync(kAll, index, __ffs(hits) - 1);
        const int slot = found + __popc(hits & ((1u << lane_id()) - 1));
        if (hit && slot < k) slots[slot] = index;
        found += __popc(hits);
    }

    // Pads with the first hit; with no hit, writes -1 to the first `marks` slots.
    __device__ __forceinline__ void finish(int marks) const {
        const int end = found ? k : min(marks, k);
#pragma unroll 1
        for (int slot = found + lane_id(); slot < end; slot += 32) slots[slot] = first;
    }
};
