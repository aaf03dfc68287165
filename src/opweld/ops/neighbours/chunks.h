// Numbers the chunks of a batch whose clouds are each cut into chunks of 2^bits rows, without a prefix sum
// over the clouds: a cloud's first chunk has the number (first row >> bits) + cloud. That leaves at most one
// unused number after each cloud.
#pragma once

#include "../clouds.h"

template <typename Bound>
__device__ __forceinline__ int first_chunk_of(const Bound* bounds, int size, int cloud, int bits) {
    return int(clouds::span_of(bounds, size, cloud).begin >> bits) + cloud;
}

// Which of `count` clouds a chunk belongs to.
template <typename Bound>
__device__ __forceinline__ int cloud_of_chunk(const Bound* bounds, int size, int count, int chunk, int bits) {
    int cloud = 0;
    for (int step = 1 << (31 - __clz(count)); step > 0; step /= 2) {
        if (cloud + step < count && first_chunk_of(bounds, size, cloud + step, bits) <= chunk) cloud += step;
    }
    return cloud;
}
