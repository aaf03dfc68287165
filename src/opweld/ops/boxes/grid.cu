// Sorts discs into the lists of grid.h. Between `choose_lists` and `fill_lists` the host sorts by list,
// stably, so each list is in the order of the discs.
#include "grid.h"

using namespace boxes;

// A block has a thread for each octave. `histogram` starts as zeros.
__global__ void count_radii(const float* discs, int rows, int* histogram) {
    __shared__ RadiusHistogram own;
    own.counts[threadIdx.x] = own.largest[threadIdx.x] = 0;
    __syncthreads();
    for (int row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += gridDim.x * blockDim.x) {
        const Disc disc = reinterpret_cast<const Disc*>(discs)[row];
        if (disc.is_empty()) continue;
        const int bits = __float_as_int(disc.radius);
        atomicAdd(&own.counts[RadiusHistogram::octave_of(bits)], 1);
        atomicMax(&own.largest[RadiusHistogram::octave_of(bits)], bits);
    }
    __syncthreads();
    if (own.counts[threadIdx.x] == 0) return;
    atomicAdd(histogram + threadIdx.x, own.counts[threadIdx.x]);
    atomicMax(histogram + RadiusHistogram::kOctaves + threadIdx.x, own.largest[threadIdx.x]);
}

// Empty discs go to an extra list after the last one.
__global__ void choose_lists(const float* discs, const int64_t* offsets, int size, int count, int rows,
                             const int* histogram, int buckets, float* usual_radius, int* lists) {
    __shared__ RadiusHistogram all;
    __shared__ float usual;
    all.counts[threadIdx.x] = histogram[threadIdx.x];
    all.largest[threadIdx.x] = histogram[RadiusHistogram::kOctaves + threadIdx.x];
    __syncthreads();
    if (threadIdx.x == 0) usual = __int_as_float(all.usual_radius());
    __syncthreads();
    if (blockIdx.x == 0 && threadIdx.x == 0) *usual_radius = usual;
    for (int row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += gridDim.x * blockDim.x) {
        const Disc disc = reinterpret_cast<const Disc*>(discs)[row];
        const Grid grid(usual, buckets, clouds::cloud_of(offsets, size, count, row));
        lists[row] = disc.is_empty() ? buckets + count : grid.list_of(disc);
    }
}

// `spans` starts as zeros, and gets each list's beginning and end in `listed`.
__global__ void fill_lists(const float* discs, const int* lists, const int64_t* order, int rows,
                           float* listed, int* spans) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= rows) return;
    reinterpret_cast<Disc*>(listed)[at] = reinterpret_cast<const Disc*>(discs)[order[at]];
    const int64_t list = lists[at];
    if (at == 0 || lists[at - 1] != list) spans[2 * list] = at;
    if (at == rows - 1 || lists[at + 1] != list) spans[2 * list + 1] = at + 1;
}
