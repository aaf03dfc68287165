// What marching squares and marching cubes add to ../warp.h.
#pragma once

#include "../warp.h"

// This thread's index in a one-dimensional launch.
__device__ __forceinline__ int64_t own_word() { return blockIdx.x * int64_t(blockDim.x) + threadIdx.x; }

// Transposes an 8 x 8 matrix of 4-bit elements, of which each of eight lanes holds a row.
__device__ __forceinline__ unsigned transposed(unsigned bits) {
    for (int step = 4; step; step /= 2) {
        const unsigned low = step == 4 ? 0x0000ffff : step == 2 ? 0x00ff00ff : 0x0f0f0f0f;
        const unsigned other = __shfl_xor_sync(kAll, bits, step);
        bits = threadIdx.x & step ? (bits & ~low) | (other >> 4 * step & low)
                                  : (bits & low) | (other << 4 * step & ~low);
    }
    return bits;
}
