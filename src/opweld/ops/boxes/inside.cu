// The first box that holds each point. A thread owns a point, and tests a box only if the box's disc holds
// it. With a margin, as in OpenPCDet, a point in no box keeps what `idx` had.
#include "grid.h"
#include "solid.h"

using namespace boxes;

constexpr int kThreads = 256;

// For few boxes: a block loads them into shared memory. If its points span several clouds, it takes them in
// turn.
template <typename T>
__global__ __launch_bounds__(kThreads) void scan_boxes(const T* points, int point_columns,
                                                       const int64_t* point_offsets, int point_size,
                                                       int count, int64_t total, const T* rows, int columns,
                                                       const int64_t* offsets, int size, double margin,
                                                       int* idx) {
    __shared__ Solid solids[kThreads];
    __shared__ Disc discs[kThreads];
    const int64_t first = blockIdx.x * int64_t(kThreads), last = lower(first + kThreads, total) - 1;
    const int64_t own = lower(first + threadIdx.x, last);
    const T x = points[own * point_columns], y = points[own * point_columns + 1],
            z = points[own * point_columns + 2];
    const Disc disc = disc_of_point(x, y);
    int found = -1;
    for (int64_t next = first; next <= last;) {
        const int cloud = clouds::cloud_of(point_offsets, point_size, count, next);
        const clouds::Span mine = clouds::span_of(point_offsets, point_size, cloud);
        const clouds::Span span = clouds::span_of(offsets, size, cloud);
        next = higher(mine.begin + mine.length, next + 1);
        for (int begin = 0; begin < span.length; begin += kThreads) {
            const int length = lower(span.length - begin, kThreads);
            __syncthreads();
            if (threadIdx.x < length) {
                const Solid solid = Solid::of(rows + (span.begin + begin + threadIdx.x) * columns, margin);
                solids[threadIdx.x] = solid;
                discs[threadIdx.x] = solid.disc(0);
            } else {
                discs[threadIdx.x] = empty_disc(0);
            }
            __syncthreads();
            if (own < mine.begin || own >= next) continue;
            for (int group = 0; group < length && found < 0; group += 16) {
                unsigned meeting = 0;
#pragma unroll
                for (int i = 0; i < 16; ++i) meeting |= unsigned(meet(discs[group + i], disc)) << i;
                for (; meeting && found < 0; meeting &= meeting - 1)
                    if (const int i = group + __ffs(meeting) - 1; solids[i].holds(x, y, z, margin > 0))
                        found = begin + i;
            }
        }
    }
    if (first + threadIdx.x <= last && (found >= 0 || margin == 0)) idx[own] = found;
}

template <typename T>
__global__ void make_solids(const T* rows, int columns, int total, double margin, double* solids,
                            float* discs) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= total) return;
    const Solid solid = Solid::of(rows + int64_t(row) * columns, margin);
    reinterpret_cast<Solid*>(solids)[row] = solid;
    reinterpret_cast<Disc*>(discs)[row] = solid.disc(row);
}

// For many boxes: a point walks the grid's lists around it, each up to the first box that holds the point.
template <typename T>
__global__ void search_lists(const T* points, int point_columns, const int64_t* point_offsets, int point_size,
                             int count, int64_t total, const double* solids, const float* discs,
                             const int64_t* offsets, int size, double margin, int* idx, const float* listed,
                             const int* spans, const float* usual_radius, int buckets) {
    const int64_t own = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (own >= total) return;
    const T x = points[own * point_columns], y = points[own * point_columns + 1],
            z = points[own * point_columns + 2];
    const Disc disc = disc_of_point(x, y);
    const int cloud = clouds::cloud_of(point_offsets, point_size, count, own);
    const clouds::Span span = clouds::span_of(offsets, size, cloud);
    const int first = span.begin, none = first + span.length;
    int found = none;
    const auto walk = [&](const float* from, int begin, int end) {
        for (int at = begin; at < end; ++at) {
            const Disc other = reinterpret_cast<const Disc*>(from)[at];
            if (other.index >= found) return;
            if (other.index >= first && meet(other, disc) &&
                reinterpret_cast<const Solid*>(solids)[other.index].holds(x, y, z, margin > 0))
                found = other.index;
        }
    };
    if (const Grid grid(*usual_radius, buckets, cloud); grid.is_oversized(disc)) {
        walk(discs, first, none);
    } else if (!disc.is_empty()) {
        int lists[Grid::kAround];
        grid.lists_around(disc, lists);
#pragma unroll
        for (const int list : lists)
            if (list >= 0) walk(listed, spans[2 * list], spans[2 * list + 1]);
    }
    if (found < none || margin == 0) idx[own] = found < none ? found - first : -1;
}
