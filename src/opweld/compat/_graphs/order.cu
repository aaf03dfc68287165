// Rearranges clouds so that opweld's searches round and break ties as the originals' kernels do.
//
// The originals add up squares starting with the first axis, and opweld starts with the second, so those two
// axes are swapped. Some originals give point i to thread i % lanes, and a tie goes to the lowest thread,
// then to that thread's first point. So the points are sorted by thread, and opweld's rule that the lowest
// index wins gives the same result. A point's `place` is its index after that sorting.
//
// A thread owns one element of the result.
#include "../../ops/clouds.h"

struct LaneOrder {
    unsigned lanes, depth, deeper;  // the first `deeper` lanes have one point more than `depth`

    __device__ LaneOrder(int length, int lanes)
        : lanes(lanes), depth(length / lanes), deeper(length % lanes) {}

    __device__ int place(unsigned index) const {
        return index % lanes * depth + min(index % lanes, deeper) + index / lanes;
    }

    __device__ int index(unsigned place) const {
        const unsigned in_deeper = deeper * (depth + 1);
        if (place < in_deeper) return place % (depth + 1) * lanes + place / (depth + 1);
        return (place - in_deeper) % depth * lanes + deeper + (place - in_deeper) / depth;
    }
};

template <typename T>
__global__ void arrange(const T* points, const int64_t* offsets, int size, int count, int64_t dims, int lanes,
                        int64_t total, T* out) {
    const int64_t at = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (at >= total) return;
    int64_t row = at / dims;
    const int64_t axis = at - row * dims;
    if (lanes > 1) {
        const clouds::Span cloud =
            clouds::span_of(offsets, size, clouds::cloud_of(offsets, size, count, row));
        row = cloud.begin + LaneOrder(cloud.length, lanes).index(row - cloud.begin);
    }
    out[at] = points[row * dims + (axis < 2 && dims > 1 ? 1 - axis : axis)];
}

// Finds the place of each cloud's first sample, from random `draws` in [0, 1).
template <typename T>
__global__ void draw_starts(const T* draws, const int64_t* offsets, int size, int count, int lanes,
                            int64_t* starts) {
    const int cloud = blockIdx.x * blockDim.x + threadIdx.x;
    if (cloud >= count) return;
    const int length = clouds::span_of(offsets, size, cloud).length;
    starts[cloud] =
        LaneOrder(length, lanes).place(max(min(int(draws[cloud] * float(length)), length - 1), 0));
}

// Converts places back to rows of the original batch. `own_offsets` and `own_size` say which cloud each place
// belongs to. -1 becomes its cloud's first row.
__global__ void restore(const int32_t* places, const int64_t* own_offsets, int own_size, int count,
                        const int64_t* offsets, int size, int lanes, int64_t total, int64_t* rows) {
    const int64_t at = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (at >= total) return;
    const clouds::Span cloud =
        clouds::span_of(offsets, size, clouds::cloud_of(own_offsets, own_size, count, at));
    rows[at] = cloud.begin + LaneOrder(cloud.length, lanes).index(max(places[at], 0));
}
