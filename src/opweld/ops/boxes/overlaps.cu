// Overlaps of boxes. A block owns a tile of the matrix, and first computes the footprints of its rows' and
// columns' boxes. Most pairs are far apart, and cost only a test of two discs and a store. The others are
// queued, so that full warps compute their areas. The slow pairs, for which OpenPCDet's margin matters, are
// deferred to a second round.
#include "areas.h"

using namespace boxes;

constexpr int kThreads = 256, kSide = 128, kMostPairs = 8192, kMostDeferred = 2048;

// A tile is `height` rows of 2^`width_bits` columns: at most kSide each way, and kMostPairs in all.
template <typename T, int Rule>
__global__ __launch_bounds__(kThreads) void overlap_tiles(const T* a, int64_t n, int a_columns, const T* b,
                                                          int64_t m, int b_columns, int measure, T* out,
                                                          int height, int width_bits) {
    __shared__ Footprint footprints[2 * kSide];
    __shared__ Height heights[2 * kSide];
    __shared__ Disc discs[2 * kSide];
    __shared__ uint16_t queue[kMostPairs + (Rule == kMargin ? kMostDeferred : 0)];
    __shared__ int queued, deferred;

    const int width = 1 << width_bits, thread = threadIdx.x;
    const unsigned across = (m + width - 1) >> width_bits, down = (n + height - 1) / height;
    const int64_t left = int64_t(blockIdx.x % across) << width_bits;
    const int64_t top = int64_t(blockIdx.x / across % down) * height, matrix = blockIdx.x / across / down;
    const int rows = lower<int64_t>(n - top, height), columns = lower<int64_t>(m - left, width);
    out += (matrix * n + top) * m + left;

    if (thread < kSide ? thread < rows : thread - kSide < columns) {
        const T* row = thread < kSide ? a + (matrix * n + top + thread) * a_columns
                                      : b + (matrix * m + left + thread - kSide) * b_columns;
        const Footprint box = footprint_of<Rule>(row);
        footprints[thread] = box;
        heights[thread] = height_of(row);
        discs[thread] = disc_of<Rule>(box, 0, 0);
    }
    if (thread == 0) queued = deferred = 0;
    __syncthreads();

    if (const int column = thread & (width - 1); column < columns) {
        const Disc own = discs[kSide + column];
        const int first = thread >> width_bits, step = kThreads >> width_bits;
        unsigned meeting = 0, bit = 1;  // a thread has at most 32 pairs
        T* to = out + first * m + column;
#pragma unroll 4
        for (int row = first; row < rows; row += step, to += step * m, bit <<= 1) {
            meeting |= meet(discs[row], own) ? bit : 0;
            *to = 0;
        }
        for (int at = meeting ? atomicAdd(&queued, __popc(meeting)) : 0; meeting; meeting &= meeting - 1)
            queue[at++] = (first + (__ffs(meeting) - 1) * step) * kSide + column;
    }
    __syncthreads();

#pragma unroll 1
    for (int round = 0; round < (Rule == kMargin ? 2 : 1); ++round) {
        if (round) __syncthreads();
        const int pairs = round ? lower(deferred, kMostDeferred) : queued;
        for (int at = thread; at < pairs; at += kThreads) {
            const int pair = queue[round * kMostPairs + at], row = pair / kSide, column = pair % kSide;
            const Footprint &p = footprints[row], &q = footprints[kSide + column];
            const bool is_slow = Rule == kMargin && !round && margin_matters(p, seen_from(p, q));
            if (const int slot = is_slow ? atomicAdd(&deferred, 1) : kMostDeferred; slot < kMostDeferred) {
                queue[kMostPairs + slot] = pair;
            } else {
                out[row * m + column] =
                    measure_pair<Rule>(measure, p, q, heights[row], heights[kSide + column]);
            }
        }
    }
}

// Each box of `a` with the one in the same row of `b`.
template <typename T, int Rule>
__global__ void overlap_pairs(const T* a, const T* b, int64_t n, int measure, T* out) {
    const int64_t row = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (row < n) out[row] = measure_rows<Rule>(measure, a + 7 * row, b + 7 * row);
}
