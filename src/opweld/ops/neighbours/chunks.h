// Numbers the chunks of a batch whose clouds are each cut into chunks of 2^bits rows, without a prefix sum
// over the clouds: a cloud's first chunk has the number (first row >> bits) + cloud. That leaves at most one
// unused number after each cloud.
#pragma once

#include "../clouds.h"

__device__ __forceinline__ int first_chunk_of(clouds::Span span, int cloud, int bits) {
    return int(span.begin >> bits) + cloud;
}

// Which of `count` clouds a chunk belongs to.
template <typename Bound>
__device__ __forceinline__ int cloud_of_chunk(const Bound* bounds, int size, int count, int chunk, int bits) {
    int cloud = 0;
    for (int step = 1 << (31 - __clz(count)); step > 0; step /= 2) {
        const int next = cloud + step;
        if (next < count && first_chunk_of(clouds::span_of(bounds, size, next), next, bits) <= chunk)
            cloud = next;
    }
    return cloud;
}
