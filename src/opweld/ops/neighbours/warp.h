// Steps that a whole warp takes together.
#pragma once

namespace warp {

constexpr unsigned kAll = 0xffffffffu;

__device__ __forceinline__ int lane() { return threadIdx.x % 32; }

// This warp's number in a one-dimensional launch.
__device__ __forceinline__ int64_t number() {
    return int64_t(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32;
}

__device__ __forceinline__ int inclusive_sum(int value) {
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const int below = __shfl_up_sync(kAll, value, step);
        if (lane() >= step) value += below;
    }
    return value;
}

__device__ __forceinline__ unsigned least(unsigned value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_min_sync(kAll, value);
#else
#pragma unroll
    for (int step = 1; step < 32; step *= 2) value = min(value, __shfl_xor_sync(kAll, value, step));
    return value;
#endif
}

// Each lane owns a run of items, and `ends` is the inclusive sum of their lengths: whose are these items?
// The compiler keeps shuffles in order, so the searches are interleaved here for their latencies to overlap.
template <int Count>
__device__ __forceinline__ void find_owners(const int (&items)[Count], int ends, int (&owners)[Count]) {
    const int middle = __shfl_sync(kAll, ends, 15);
#pragma unroll
    for (int i = 0; i < Count; ++i) owners[i] = middle <= items[i] ? 16 : 0;
#pragma unroll
    for (int step = 8; step > 0; step /= 2) {
        int seen[Count];
#pragma unroll
        for (int i = 0; i < Count; ++i) seen[i] = __shfl_sync(kAll, ends, owners[i] + step - 1);
#pragma unroll
        for (int i = 0; i < Count; ++i) owners[i] += seen[i] <= items[i] ? step : 0;
    }
}

__device__ __forceinline__ int owner_of(int item, int ends) {
    int owner[1];
    find_owners<1>({item}, ends, owner);
    return owner[0];
}

// A query's row of `k` indices, filled from the left. All lanes hold the same state.
struct Row {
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
        const int slot = found + __popc(hits & ((1u << lane()) - 1));
        if (hit && slot < k) slots[slot] = index;
        found += __popc(hits);
    }

    // Pads with the first hit; with no hit, writes -1 to the first `marks` slots.
    __device__ __forceinline__ void finish(int marks) const {
        const int end = found ? k : min(marks, k);
#pragma unroll 1
        for (int slot = found + lane(); slot < end; slot += 32) slots[slot] = first;
    }
};

}  // namespace warp
