// What a warp's lanes do together in marching squares and marching cubes.
#pragma once

constexpr unsigned kAll = ~0u;

__device__ __forceinline__ int64_t own_word() { return blockIdx.x * int64_t(blockDim.x) + threadIdx.x; }

template <typename Number>
__device__ __forceinline__ Number warp_sum(Number own) {
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(Number) == 4) return __reduce_add_sync(kAll, own);
#endif
    for (int step = 16; step; step /= 2) own += __shfl_xor_sync(kAll, own, step);
    return own;
}

// The sum over this lane and those below it.
template <typename Number>
__device__ __forceinline__ Number warp_scan(Number own) {
    for (int step = 1; step < 32; step *= 2) {
        const Number lower = __shfl_up_sync(kAll, own, step);
        if (threadIdx.x % 32 >= step) own += lower;
    }
    return own;
}

// The lane that has item n, given the scan of the lanes' numbers of items.
__device__ __forceinline__ int owner_of(int n, int through) {
    int owner = 0;
    for (int step = 16; step; step /= 2)
        owner += __shfl_sync(kAll, through, owner + step - 1) <= n ? step : 0;
    return owner;
}

// Eight lanes transpose their 8 x 8 groups of four bits.
__device__ __forceinline__ unsigned transposed(unsigned bits) {
    for (int step = 4; step; step /= 2) {
        const unsigned low = step == 4 ? 0x0000ffff : step == 2 ? 0x00ff00ff : 0x0f0f0f0f;
        const unsigned other = __shfl_xor_sync(kAll, bits, step);
        bits = threadIdx.x & step ? (bits & ~low) | (other >> 4 * step & low)
                                  : (bits & low) | (other << 4 * step & ~low);
    }
    return bits;
}
