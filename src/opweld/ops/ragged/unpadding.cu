// A padded tensor into ragged rows, on a GPU.
//
// A block owns a tile of the padded tensor, whose kept items are contiguous in the result. A thread owns a
// few 16-byte vectors of the tile. The block reads whole vectors, closes the gaps in shared memory and writes
// whole vectors, however short the rows are. Values are only moved, so they are treated as units U of up to
// four bytes that divide an item.
#include <type_traits>

#include "../occupancy.h"

// 32-bit indices take half the instructions, and this kernel is close to being limited by them.
template <bool IsHuge>
using Count = std::conditional_t<IsHuge, uint64_t, uint32_t>;

// Sizes and indices are in units: `width` per item, and `span` per padded row.
template <typename Index>
struct Rows {
    const int64_t* offsets;
    Index count, width, span;

    __device__ __forceinline__ Index begin(Index row) const {
        return Index(offsets[min(row, count)]) * width;
    }

    // The index in the result of the first kept unit at or after `unit` of the padded tensor.
    __device__ __forceinline__ Index place(Index unit) const {
        const Index row = unit / span;
        return min(begin(row) + (unit - row * span), begin(row + 1));
    }
};

// Calls put(place, unit) for the items in the vector at `first`, one by one, whichever rows they are in.
template <typename U, typename Index, typename Put>
__device__ __forceinline__ void each_item(const Rows<Index>& rows, const U* padded, Index first, Put put) {
    Index row = first / rows.span, at = first - row * rows.span;
    Index begin = rows.begin(row), end = rows.begin(row + 1);
#pragma unroll 1
    for (int i = 0; i < 16 / sizeof(U); ++i, ++at) {
        if (at == rows.span) at = 0, ++row, begin = end, end = rows.begin(row + 1);
        if (begin + at < end) put(begin + at, padded[first + i]);
    }
}

// Zeroes what lies past the padded length, in the rows that end in this block's tile. Inlined, it would make
// `unpad` spill registers.
template <int Threads, int TileBytes, typename U, typename Index>
__device__ __noinline__ void clear_tails(const int64_t* offsets, Index count, Index width, Index span,
                                         U* to) {
    constexpr Index kTile = TileBytes / sizeof(U);
    const Rows<Index> rows = {offsets, count, width, span};
    const Index first = blockIdx.x * kTile;
#pragma unroll 1
    for (Index row = first / span; row < min((first + kTile) / span, count); ++row)
#pragma unroll 1
        for (Index at = rows.begin(row) + span + threadIdx.x; at < rows.begin(row + 1); at += Threads)
            to[at] = {};
}

template <typename U, bool IsHuge, int Threads, int TileBytes>
__global__ void __launch_bounds__(Threads, (IsHuge || sizeof(U) < 4 ? 1024 : kMostThreads) / Threads)
    unpad(const void* padded, const int64_t* offsets, Count<IsHuge> count, Count<IsHuge> width,
          Count<IsHuge> span, void* out, bool is_cleared) {
    using Index = Count<IsHuge>;
    constexpr unsigned kCount = 16 / sizeof(U), kTile = TileBytes / sizeof(U);
    constexpr int kVectors = TileBytes / 16 / Threads;  // for each thread
    __shared__ uint4 staged[TileBytes / 16 + 1];
    const Rows<Index> rows = {offsets, count, width, span};
    const Index first = blockIdx.x * Index(kTile), units = count * span;
    const auto own = [=](int v) { return first + (v * Threads + threadIdx.x) * kCount; };
    const U* from = static_cast<const U*>(padded);
    U* to = static_cast<U*>(out);

    // A short row is fetched whole anyway, so its loads need not wait for the offsets.
    const bool is_short = span * sizeof(U) <= 64;
    uint4 vectors[kVectors] = {};
    const auto load = [&](int v) {
        if (own(v) + kCount <= units) vectors[v] = *reinterpret_cast<const uint4*>(from + own(v));
    };
#pragma unroll
    for (int v = 0; v < kVectors; ++v)
        if (is_short) load(v);
    const Index begin = rows.place(first), end = rows.place(first + kTile);
    // For each vector, the low bits of its index in the result, times 32. The last five bits are 0 if it
    // spans several rows, and otherwise 1 + the number of units that are kept.
    unsigned notes[kVectors];
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
        const Index row = own(v) / span, at = own(v) - row * span;
        const Index place = rows.begin(row) + at, stop = max(rows.begin(row + 1), place);
        notes[v] = 32 * place + (at + kCount > span ? 0 : 1 + min(stop - place, Index(kCount)));
    }
#pragma unroll
    for (int v = 0; v < kVectors; ++v)
        if (!is_short && notes[v] % 32 != 1) load(v);
    if (begin == end) return;
    if (end - begin > kTile) {  // zeros lie between the items
#pragma unroll 1
        for (int v = 0; v < kVectors; ++v)
            each_item(rows, from, own(v), [&](Index place, U unit) { to[place] = unit; });
        if (!is_cleared) clear_tails<Threads, TileBytes>(offsets, count, width, span, to);
        return;
    }

    const Index origin = begin - begin % kCount;
    const unsigned low = begin - origin, high = end - origin;
    U* const staged_units = reinterpret_cast<U*>(staged);
    for (int v = 0; v < kVectors; ++v) staged[v * Threads + threadIdx.x] = {};
    if (threadIdx.x == 0) staged[TileBytes / 16] = {};
    __syncthreads();
    unsigned across_rows = 0;
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
        const int kept = notes[v] % 32 - 1;
        U* const place = staged_units + (notes[v] - 32 * unsigned(origin)) / 32;
        const unsigned words[] = {vectors[v].x, vectors[v].y, vectors[v].z, vectors[v].w};
        across_rows |= (kept < 0) << v;
#pragma unroll
        for (int i = 0; i < kCount; ++i)
            if (i < kept) place[i] = words[i * sizeof(U) / 4] >> i * sizeof(U) % 4 * 8;
    }
    for (; across_rows; across_rows &= across_rows - 1)
        each_item(rows, from, own(__ffs(across_rows) - 1),
                  [&](Index place, U unit) { staged_units[place - origin] = unit; });
    __syncthreads();
#pragma unroll 1
    for (unsigned at = threadIdx.x * kCount; at < high; at += Threads * kCount) {
        if (at >= low && at + kCount <= high) {
            *reinterpret_cast<uint4*>(to + origin + at) = staged[at / kCount];
        } else {
#pragma unroll 1
            for (unsigned i = max(at, low); i < min(at + kCount, high); ++i) to[origin + i] = staged_units[i];
        }
    }
}

// A row that is longer than the padded length ends in zeros, so a tile may have more to write than it can
// stage. If the host expects such rows, this kernel runs first and writes those zeros with the whole GPU. A
// warp owns one tile's length of the result. A stretch of zeros that is longer than a tile must contain an
// end of each such range that it overlaps, so the warp tests only its two ends.
template <typename U, bool IsHuge, int Threads, int TileBytes>
__global__ void clear(const int64_t* offsets, Count<IsHuge> count, Count<IsHuge> width, Count<IsHuge> span,
                      void* out) {
    using Index = Count<IsHuge>;
    constexpr Index kCount = 16 / sizeof(U), kTile = TileBytes / sizeof(U);
    const Rows<Index> rows = {offsets, count, width, span};
    const unsigned lane = threadIdx.x % 32;
    const Index begin = (blockIdx.x * Index(Threads / 32) + threadIdx.x / 32) * kTile;
    const Index end = min(begin + kTile, rows.begin(count));
    if (begin >= end) return;

    // Each half of the warp finds the tile of one end, 16 ways at a step.
    const Index wanted = lane < 16 ? begin : end - 1, tiles = (count * span + kTile - 1) / kTile;
    Index tile = 0;
    for (int bits = (63 - __clzll(tiles)) & -4; bits >= 0; bits -= 4) {
        const Index probe = min(tile + (Index(lane % 16) << bits), tiles);
        const unsigned reached = __ballot_sync(~0u, rows.place(probe * kTile) <= wanted);
        tile += Index(__popc(reached >> (lane & 16) & 0xffff) - 1) << bits;
    }
    if (!__any_sync(~0u, rows.place((tile + 1) * kTile) - rows.place(tile * kTile) > kTile)) return;

    U* to = static_cast<U*>(out);
    const Index whole = end & -kCount;
    for (Index at = begin + lane * kCount; at < whole; at += 32 * kCount)
        *reinterpret_cast<uint4*>(to + at) = make_uint4(0, 0, 0, 0);
    if (whole + lane < end) to[whole + lane] = {};
}
