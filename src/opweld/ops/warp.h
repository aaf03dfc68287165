// Warp-wide sums, scans and searches. All 32 lanes must call each of them together.
#pragma once

constexpr unsigned kAll = ~0u;

__device__ __forceinline__ int lane_id() { return threadIdx.x % 32; }

// This warp's index in a one-dimensional launch.
__device__ __forceinline__ int64_t global_warp_id() {
    return int64_t(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32;
}

template <typename Integer>
__device__ __forceinline__ Integer warp_sum(Integer value) {
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(Integer) == 4) return __reduce_add_sync(kAll, value);
#endif
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(kAll, value, step);
    return value;
}

__device__ __forceinline__ unsigned warp_min(unsigned value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_min_sync(kAll, value);
#else
#pragma unroll
    for (int step = 1; step < 32; step *= 2) value = min(value, __shfl_xor_sync(kAll, value, step));
    return value;
#endif
}

// The inclusive prefix sum: over this lane and those below it.
template <typename Integer>
__device__ __forceinline__ Integer warp_scan(Integer value) {
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const Integer below = __shfl_up_sync(kAll, value, step);
        if (lane_id() >= step) value += below;
    }
    return value;
}

// Each lane owns a run of consecutive items, and `ends` is the scan of the runs' lengths. Finds the lane that
// owns each of `items`, by binary search. The compiler keeps shuffles in order, so the searches are
// interleaved here to overlap their latencies.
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

// As find_owners, for one item.
__device__ __forceinline__ int owner_of(int item, int ends) {
    int owner[1];
    find_owners<1>({item}, ends, owner);
    return owner[0];
}
