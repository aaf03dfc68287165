// Rearranges clouds so that opweld's searches round and break ties as the originals' kernels do.
//
// Those add squares from the first axis on, and opweld starts with the second: so the two change places. Some
// deal a cloud out to `lanes` threads, and a tie goes to the lowest thread, then to its first point: so the
// points are put in that order, in which the lowest place wins. A thread owns an element of the result.
#include "../../ops/clouds.h"

struct Deal {
    unsigned lanes, depth, deeper;  // the first `deeper` lanes have one point more than `depth`

    __device__ Deal(int length, int lanes) : lanes(lanes), depth(length / lanes), deeper(length % lanes) {}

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
        row = cloud.begin + Deal(cloud.length, lanes).index(row - cloud.begin);
    }
    out[at] = points[row * dims + (axis < 2 && dims > 1 ? 1 - axis : axis)];
}

// The place of each cloud's first sample. `draws` are from 0 to below 1.
template <typename T>
__global__ void draw_starts(const T* draws, const int64_t* offsets, int size, int count, int lanes,
                            int64_t* starts) {
    const int cloud = blockIdx.x * blockDim.x + threadIdx.x;
    if (cloud >= count) return;
    const int length = clouds::span_of(offsets, size, cloud).length;
    starts[cloud] = Deal(length, lanes).place(max(min(int(draws[cloud] * float(length)), length - 1), 0));
}

// From places in clouds, which `own_offsets` and `own_size` divide among them, to the batch's rows. -1
// becomes its cloud's first.
__global__ void restore(const int32_t* places, const int64_t* own_offsets, int own_size, int count,
                        const int64_t* offsets, int size, int lanes, int64_t total, int64_t* rows) {
    const int64_t at = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (at >= total) return;
    const clouds::Span cloud =
        clouds::span_of(offsets, size, clouds::cloud_of(own_offsets, own_size, count, at));
    rows[at] = cloud.begin + Deal(cloud.length, lanes).index(max(places[at], 0));
}
