// Which blocks of a cooperative launch share a cloud.
#pragma once

#include "rules.h"

namespace sampling {

constexpr int kPointsPerBlock = 128;  // with fewer, more blocks only add communication

struct Team {
    int cloud, first_block, size, member;
};

// Divides the grid among the clouds in proportion to their lengths, which for a ragged batch only the device
// knows. A block that is not needed gets cloud -1. Every block does the same calculation, so all agree on the
// teams even if the bounds are invalid.
__device__ __forceinline__ Team find_team(const int64_t* offsets, const int32_t* counts, int size, int clouds,
                                          int largest, int* wanted) {
    if (clouds == 1 || (!offsets && !counts)) {
        const int blocks = gridDim.x / clouds, cloud = blockIdx.x / blocks;
        return {cloud, cloud * blocks, blocks, int(blockIdx.x) - cloud * blocks};
    }
#pragma unroll 1
    for (int cloud = threadIdx.x; cloud < clouds; cloud += blockDim.x) {
        const int length = cloud_span(offsets, counts, size, cloud).length;
        const int share = 1 + int(float(length) / size * (gridDim.x - clouds));
        wanted[cloud] = min(min(share, largest), 1 + length / kPointsPerBlock);
    }
    __syncthreads();
    Team team = {-1, 0, 0, 0};
#pragma unroll 1
    for (int cloud = 0, first = 0; cloud < clouds && first <= int(blockIdx.x); ++cloud) {
        const int blocks = min(wanted[cloud], int(gridDim.x) - first - (clouds - 1 - cloud));
        if (int(blockIdx.x) < first + blocks) team = {cloud, first, blocks, int(blockIdx.x) - first};
        first += blocks;
    }
    return team;
}

}  // namespace sampling
