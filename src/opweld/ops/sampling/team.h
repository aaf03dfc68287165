// Which blocks of a cooperative launch share a cloud.
#pragma once

#include "rules.h"

namespace sampling {

constexpr int kPointsABlock = 128;  // with fewer, more blocks only add talk

struct Team {
    int cloud, first_block, size, member;
};

// Shares the grid out among ragged clouds by their lengths, which only the device knows. A block that is not
// needed gets a cloud of -1. Every block runs the same sums, so teams are whole whatever the bounds hold.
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
        wanted[cloud] = min(min(share, largest), 1 + length / kPointsABlock);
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
