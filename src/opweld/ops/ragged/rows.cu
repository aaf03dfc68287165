// Reductions and maps over ragged rows on a GPU, at memory speed whatever their lengths. See rules.h.
//
// A block owns one tile of the path, and up to 32 packs of V columns. It does either the tile's whole rows or
// its pieces of cut rows. A warp takes the whole rows that start in its part of the tile, and leaves a long
// one to the block. A thread owns a run of neighbouring items if they are narrow (runs.h), and one pack of
// columns if they are wide (strides.h). It is fast because tiles hold equal work and all loads are coalesced.
// Only cut rows need more launches, which merge their pieces in a fixed order. No atomics touch a value, so
// results are deterministic.
#include "runs.h"
#include "strides.h"

namespace ragged {

// What a launch does to cut rows, as _Stage in rows.py. kUncut is the only launch of a call whose rows the
// host expects to be short. It cuts no row, so it is still correct for long ones, but slower.
enum Stage { kReduce, kMerge, kApply, kMergeAndApply, kUncut };

// A warp finds the first row that starts at `step` or later. The first 32 probes cluster around where that
// row would be if all rows were equally long. Later probes split the remaining range 32 ways.
__device__ __forceinline__ int64_t first_row_from(const Path& path, int64_t step, float rows_a_step) {
    const int lane = threadIdx.x % 32;
    int64_t low = 0, high = path.rows;  // the answer is in [low, high]
    int64_t probe = int64_t(step * rows_a_step) + (lane < 16 ? 1 - (1 << (15 - lane)) : 1 << (lane - 16));
    while (low < high) {
        probe = min(max(probe, low), high - 1);
        const int before = __popc(__ballot_sync(kAll, path.start(probe) < step));
        const int64_t below = __shfl_sync(kAll, probe, before - 1), above = __shfl_sync(kAll, probe, before);
        if (before > 0) low = below + 1;
        if (before < 32) high = above;
        probe = low + (high - low) * lane / 32;
    }
    return low;
}

template <typename C>
__device__ __forceinline__ void whole_rows(const C& columns, const Path& path, int64_t t, Team<true> block,
                                           int stage, float rows_a_step) {
    __shared__ int64_t long_rows[kWarps];
    const int warp =
        __shfl_sync(kAll, threadIdx.x / 32, 0);  // tells the compiler that all lanes have the same value
    const int share = path.tile / kWarps, longest = max(share, LONGEST >> block.column_bits);
    const int64_t step = t * path.tile + warp * share, row = first_row_from(path, step, rows_a_step);
    const int64_t long_row = columns.warp_rows(path, row, step + share, longest, block.column_bits);
    if (threadIdx.x % 32 == 0) long_rows[warp] = long_row;
    __syncthreads();
#pragma unroll 1
    for (const int64_t its : long_rows) {
        if (its < 0) continue;
        if (const int64_t length = path.length(its); stage == kUncut || !path.is_cut(length))
            whole(columns, {its, path.offsets[its], length, 0, int(length)}, block);
    }
}

// A warp finds the cut row that continues into tile t from an earlier tile or, with `begins`, that begins in
// tile t. Returns -1 if there is none.
__device__ __forceinline__ int64_t find_cut(const Path& path, int64_t t, bool begins, float rows_a_step) {
    const int64_t step = t * path.tile,
                  row = first_row_from(path, step + begins * path.tile, rows_a_step) - 1;
    if (row < 0 || !path.is_cut(path.length(row))) return -1;
    return (begins ? path.start(row) >= step : path.start(row + 1) - 1 > step) ? row : -1;
}

// kReduce stores the row of each slot, or -1, in `cut`, and the later stages read it.
template <typename C>
__device__ __forceinline__ void cut_rows(const C& columns, const Path& path, int64_t t, Team<true> block,
                                         int stage, float rows_a_step, int64_t* cut, bool writes_cut) {
    __shared__ int64_t rows[2];
    if (const int begins = threadIdx.x / 32; begins < 2) {
        const bool is_known = C::R::kReduces && stage != kReduce;
        const int64_t row = is_known ? cut[slot_of(t, begins)] : find_cut(path, t, begins, rows_a_step);
        if (threadIdx.x % 32 == 0) rows[begins] = row;
        if (threadIdx.x % 32 == 0 && stage == kReduce && writes_cut) cut[slot_of(t, begins)] = row;
    }
    __syncthreads();
#pragma unroll 1
    for (int begins = stage == kMerge; begins < 2; ++begins) {
        const int64_t row = rows[begins];
        if (row < 0) continue;
        typename C::State state = columns.fresh(row, true);
        if constexpr (C::R::kReduces) {
            const auto slot = [&](int64_t its_tile, bool its_first) ->
                typename C::State& { return columns.partial[slot_of(its_tile, its_first) * columns.width]; };
            if (stage == kReduce) {
                typename C::Batch batch;
                reduce(columns, piece_of(path, row, t), block, state, batch);
            } else if (stage != kApply) {
                state = columns.merge(path, row, block);
            } else if (columns.active) {
                state = slot(path.first_tile(row), true);
            }
            if (stage == kReduce || (C::R::kMaps && stage == kMerge)) {
                if (block.rank == 0 && columns.active) slot(t, begins) = state;
                continue;
            }
        }
        if constexpr (C::R::kMaps) {
            apply(columns, piece_of(path, row, t), block, state);
        } else if (block.rank == 0) {
            columns.finalize(state, row, path.length(row));
            columns.write_row(state, row);
        }
    }
}

template <typename T, int K, int V, bool IsNarrow, int InFlight>
struct Layout {
    using type = Strides<T, K, V, InFlight>;
};
template <typename T, int K, int V, int InFlight>
struct Layout<T, K, V, true, InFlight> {
    using type = Runs<T, K, V>;
};

}  // namespace ragged

// The first `whole_tiles` tiles of the grid do whole rows, and the rest do `stage`. Pieces of cut rows take
// less time, so they go last and fill the tail of the launch. `scratch` holds each slot's row, then each
// slot's states.
template <typename T, int K, int V, bool IsNarrow, int InFlight, int Resident>
__global__ void __launch_bounds__(THREADS, Resident)
    over_rows(int stage, int64_t whole_tiles, const T* x, const T* y, const T* peaks, const T* given,
              typename ragged::Result<T, K>::type* out, const int64_t* offsets, int64_t* scratch, bool mean,
              int64_t rows, int64_t items, int width, int column_bits, unsigned chunks, int64_t tile,
              int64_t tiles, float rows_a_step) {
    using namespace ragged;
    using C = typename Layout<T, K, V, IsNarrow, InFlight>::type;
    using Item = typename C::Item;
    if constexpr (IsNarrow) width = 1, column_bits = 0, chunks = 1;  // as compile-time constants
    const int64_t t = blockIdx.x / chunks;
    const int chunk = blockIdx.x % chunks,
              column = (chunk << column_bits) + (threadIdx.x & ((1 << column_bits) - 1));
    const Path path = {offsets, rows, tile};
    const C columns = {{reinterpret_cast<const Item*>(x) + column, reinterpret_cast<const Item*>(y) + column,
                        reinterpret_cast<const Item*>(peaks) + column,
                        reinterpret_cast<const Item*>(given) + column,
                        reinterpret_cast<Pack<typename C::Out, V>*>(out) + column,
                        reinterpret_cast<typename C::State*>(scratch + 2 * tiles) + column, items, width,
                        mean, column < width}};
    const Team<true> block = {int(threadIdx.x >> column_bits), THREADS >> column_bits, column_bits};
    // Later stages go backwards, for what was read last may still be in cache.
    if (t < whole_tiles)
        whole_rows(columns, path, t, block, stage, rows_a_step);
    else
        cut_rows(columns, path, stage == kReduce ? t - whole_tiles : whole_tiles + tiles - 1 - t, block,
                 stage, rows_a_step, scratch, chunk == 0);
}
