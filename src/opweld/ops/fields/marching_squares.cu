// Marching squares on a GPU, in three launches. See cells.h.
//
// Only `classify` reads the whole field. It reads it as a flat stream, and keeps two bits per value. From
// those bits `count` finds the segments of 32 cells at once, and tells the host the total. `emit` spreads the
// segments evenly over a block's threads, so a contour that runs along a row costs no more than one that runs
// across rows.
//
// A word is 32 cells, a tile is 32 words, a chunk is 32 tiles and a group is 32 chunks. Segments are counted
// at each of these levels.
#include "../occupancy.h"
#include "cells.h"
#include "tile.h"
#include "warp.h"

using namespace cells;
using Count = unsigned long long;

// A bit for each of 32 values: whether it is inside, and whether it and the next fail `Field::is_clear`.
struct alignas(8) Marks {
    unsigned inside, doubtful;
};

// The scratch memory of the three launches. marching_squares.py computes its size.
struct Scratch {
    int64_t tiles, chunks;
    Count *total, *progress;
    Marks* marks;
    uint2* kept;  // of a word's cells, those that have a first segment and those that have a second
    Count *of_tile, *of_chunk, *of_group;

    __device__ Scratch(int64_t* memory, int64_t size)
        : tiles((size + 1023) >> 10),
          chunks((tiles + 31) >> 5),
          total(reinterpret_cast<Count*>(memory)),
          progress(total + 1),
          marks(reinterpret_cast<Marks*>(total + 2)),
          kept(reinterpret_cast<uint2*>(marks + 32 * tiles)),
          of_tile(reinterpret_cast<Count*>(kept + 32 * tiles)),
          of_chunk(of_tile + tiles),
          of_group(of_chunk + chunks) {}
};

// A warp owns a tile, and a lane compares 32 of its values. The lanes then exchange bits, so that each holds
// one word.
template <typename T, int Threads>
__global__ void __launch_bounds__(Threads)
    classify(const T* values, int64_t size, int width, T level, int64_t* memory) {
    const Scratch scratch(memory, size);
    const Field<T> field = {values, 0, width, level};
    const int64_t tile = own_word() >> 5;
    const int lane = threadIdx.x % 32;
    if (tile >= scratch.tiles) return;
    if (own_word() == 0) *scratch.progress = 0;
    if (own_word() * 32 < scratch.chunks) scratch.of_group[own_word()] = 0;

    const T beyond = values[min(1024 * tile + 1024, size - 1)];
    Four<T> loaded[8];
    load_tile(values, size, tile, loaded);
    Marks marks = {};  // four bits for each of the eight loads
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const T offered = lane ? loaded[i].at[0] : i < 7 ? loaded[(i + 1) % 8].at[0] : beyond;
        const T next = __shfl_sync(kAll, offered, lane + 1);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const T own = loaded[i].at[j], right = j < 3 ? loaded[i].at[(j + 1) % 4] : next;
            if (own >= level) marks.inside |= 1u << (4 * i + j);
            if (!field.is_clear(own, right, [](T x) { return fabs(x); })) marks.doubtful |= 1u << (4 * i + j);
        }
    }
    scratch.marks[32 * tile + lane % 8 * 4 + lane / 8] = {transposed(marks.inside),
                                                          transposed(marks.doubtful)};
}

// A warp counts the segments of a tile's doubtful cells from their values, a lane per cell, and adds them to
// `kept`.
template <typename T>
__device__ __forceinline__ void count_doubtful(const Field<T>& field, int64_t tile, unsigned doubtful,
                                               uint2* kept) {
    const int lane = threadIdx.x % 32, through = warp_scan(__popc(doubtful));
    const int all = __shfl_sync(kAll, through, 31);
    for (int n = lane; n - lane < all; n += 32) {
        const int owner = owner_of(n, through);
        unsigned bits = __shfl_sync(kAll, doubtful, owner);
        int later = __shfl_sync(kAll, through, owner) - n - 1;
        if (n >= all) continue;
        for (; later; --later) bits &= bits - 1;
        const int bit = __ffs(bits) - 1;
        const int64_t cell = 1024 * tile + 32 * owner + bit;
        const int segments = field.segments(field.cell(cell), field.corners(cell));
        if (segments & 1) atomicOr(&kept[owner].x, 1u << bit);
        if (segments & 2) atomicOr(&kept[owner].y, 1u << bit);
    }
}

// A block owns a chunk, and a thread one word in each of a few tiles. It needs only bit operations, except
// for the rare doubtful cells. The last block to finish sends the total to the host: see mailbox.py.
template <typename T, int Counters>
__global__ void __launch_bounds__(Counters, (sizeof(T) == 4 ? kMostThreads : 1024) / Counters)
    count(const T* values, int64_t size, int height, int width, T level, int64_t* memory, int64_t mailbox,
          int64_t stamp) {
    constexpr int kWords = 1024 / Counters;
    __shared__ uint2 kept[1024];
    __shared__ unsigned doubts[1024], of_tile[32];
    const Scratch scratch(memory, size);
    const Field<T> field = {values, height, width, level};
    const int64_t first = 1024L * blockIdx.x;
    const int last = min(32 * scratch.tiles - 1 - first, int64_t(1) << 30), shift = width % 32;
    const auto marks = [&](int word) { return (scratch.marks + first)[min(word, last)]; };
    const Cell start = field.cell(32 * first);

#pragma unroll
    for (int i = 0; i < kWords; ++i) {
        const int word = threadIdx.x + i * Counters, under = word + width / 32;
        const Marks here = marks(word), next = marks(word + 1), below = marks(under),
                    after = marks(under + 1);
        const unsigned a = here.inside, b = __funnelshift_r(a, next.inside, 1);
        const unsigned c = __funnelshift_rc(below.inside, after.inside, shift + 1);
        const unsigned d = __funnelshift_r(below.inside, after.inside, shift);
        unsigned candidates = crossed(a, b, c, d);
        if (candidates) candidates &= field.whole_cells(field.advance(start, 32 * word), size);
        const unsigned doubtful =
            candidates & (here.doubtful | __funnelshift_r(below.doubtful, after.doubtful, shift));
        kept[word] = make_uint2(candidates ^ doubtful, (candidates ^ doubtful) & saddles(a, b, c, d));
        doubts[word] = doubtful;
    }
#pragma unroll 1
    for (int word = threadIdx.x; word < 1024; word += Counters) {
        const int64_t tile = (first + word) >> 5;
        __syncwarp();
        if (__any_sync(kAll, doubts[word])) count_doubtful(field, tile, doubts[word], kept + (word & -32));
        __syncwarp();
        const unsigned in_tile = warp_sum(__popc(kept[word].x) + __popc(kept[word].y));
        if (word <= last) scratch.kept[first + word] = kept[word];
        if (word % 32) continue;
        of_tile[word / 32] = in_tile;
        if (word <= last) scratch.of_tile[tile] = in_tile;
    }
    __syncthreads();
    if (threadIdx.x >= 32) return;
    const Count in_chunk = warp_sum(of_tile[threadIdx.x]);
    if (threadIdx.x > 0) return;
    scratch.of_chunk[blockIdx.x] = in_chunk;
    atomicAdd(scratch.of_group + blockIdx.x / 32, in_chunk);
    // One number counts both the blocks that are done and their segments, so no fence is needed.
    constexpr Count kBlock = Count(1) << COUNT_BITS;
    const Count progress = atomicAdd(scratch.progress, kBlock + in_chunk) + kBlock + in_chunk;
    if (progress / kBlock < gridDim.x) return;
    *scratch.total = progress % kBlock;
    if (mailbox) *reinterpret_cast<volatile int64_t*>(mailbox) = stamp + progress % kBlock;
}

// `sides_for` as a table of `Side::bits`: those of the entry, then those of the exit.
struct SideTable {
    uint8_t at[64];

    OW_INLINE static constexpr unsigned index(unsigned inside, unsigned second, bool joined) {
        return 4 * inside + 2 * joined + second;
    }

    OW_INLINE constexpr SideTable() : at() {
        for (unsigned i = 0; i < 64; ++i) {
            const Sides sides = sides_for(i / 4, i & 1, i & 2);
            at[i] = Side::bits(sides.entry & 3) | Side::bits(sides.exit) << 3;
        }
    }
};
__device__ const SideTable side_bits;

// A block owns a few tiles of one chunk, and a thread one word. The threads list their words' segments in
// shared memory. Then they write the listed segments, one per thread at a time, so the stores are coalesced
// however the segments are distributed. Any of the three results may be null.
template <typename T, int Threads>
__global__ void __launch_bounds__(Threads)
    emit(const T* values, int64_t size, int height, int width, T level, int64_t* memory, int64_t room,
         float* segments, int64_t* ids, int64_t* offsets) {
    // An entry is twice its cell's place in the block, plus 1 for the cell's second segment.
    __shared__ uint16_t list[64 * Threads];
    const Scratch scratch(memory, size);
    const Field<T> field = {values, height, width, level};
    // Backwards, because the end of the field is still in cache.
    const int64_t first_word = (gridDim.x - 1 - blockIdx.x) * int64_t(Threads);
    const int64_t mine = first_word + threadIdx.x, chunk = first_word >> 10;
    const int lane = threadIdx.x % 32, first_tile = first_word >> 5 & 31;

    const uint2 kept = mine < 32 * scratch.tiles ? scratch.kept[mine] : make_uint2(0, 0);
    const int of_tile = 32 * chunk + lane < scratch.tiles ? scratch.of_tile[32 * chunk + lane] : 0;
    Count earlier = lane < (chunk & 31) ? scratch.of_chunk[(chunk & -32) + lane] : 0;
    for (int group = lane; group < chunk >> 5; group += 32) earlier += scratch.of_group[group];
    const auto in_tiles = [&](int count) {
        return warp_sum(unsigned(lane - first_tile) < count ? of_tile : 0);
    };
    const int in_block = in_tiles(Threads / 32);
    if (!offsets && !in_block) return;

    const int through = in_tiles(threadIdx.x / 32) + warp_scan(__popc(kept.x) + __popc(kept.y));
    uint16_t* top = list + through;
    for (unsigned left = kept.x | kept.y; left;) {
        const int bit = 31 - __clz(left);
        left ^= 1u << bit;
        if (kept.y & 1u << bit) *--top = 64 * threadIdx.x + 2 * bit + 1;
        if (kept.x & 1u << bit) *--top = 64 * threadIdx.x + 2 * bit;
    }

    const int64_t first = warp_sum(earlier + (lane < first_tile ? of_tile : 0)),
                  area = int64_t(height) * width;
    if (offsets) {
        for (int64_t b = (32 * mine + area - 1) / area; b * area < min(32 * mine + 32, size); ++b) {
            const unsigned onwards = ~0u << b * area % 32;
            offsets[b] = first + through - __popc(kept.x & onwards) - __popc(kept.y & onwards);
        }
        if (mine == 32 * scratch.tiles - 1) offsets[size / area] = first + through;
    }
    const Cell start = field.cell(32 * first_word);
    const T* const above = values + start.number;
    __syncthreads();
    const int listed = max(min(int64_t(in_block), room - first), int64_t(0));
    const auto corners_of = [&](unsigned entry) { return field.corners(above + entry / 2); };
    for (int n = threadIdx.x; ids && n < listed; n += Threads)
        ids[first + n] = id_of(start.number + list[n] / 2, field.sides(corners_of(list[n]), list[n] % 2));
    if (!segments) return;

    constexpr int kInFlight = 4;
    float4* const to = reinterpret_cast<float4*>(segments) + first;
    const int lead = first % 32;  // so that a warp's stores fill whole lines
    for (int n = threadIdx.x - lead; listed && n < listed; n += Threads * kInFlight) {
        unsigned entries[kInFlight];
        Corners<T> corners[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
            entries[i] = list[min(unsigned(n + Threads * i), listed - 1u)];
            corners[i] = corners_of(entries[i]);
        }
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
            if (unsigned(n + Threads * i) >= unsigned(listed)) continue;
            const Corners<T> v = corners[i];
            const Cell cell = field.advance(start, entries[i] / 2);
            const unsigned bits =
                side_bits.at[SideTable::index(field.inside(v), entries[i] % 2, field.is_middle_inside(v))];
            const Segment found = field.segment(cell, v, Side::from_bits(bits), Side::from_bits(bits >> 3));
            // A streaming store, which does not push the field out of the cache.
            __stcs(to + n + Threads * i, make_float4(found.from.x, found.from.y, found.to.x, found.to.y));
        }
    }
}

// One thread for each corner of each segment's cell. Of the segments around a point, the first sums that
// point's whole gradient in a fixed order, so there are no atomics.
template <typename T>
__global__ void gradient(const T* values, int width, T level, const int64_t* ids, const int64_t* total,
                         int64_t room, const float* grad, T* grad_values) {
    const int64_t thread = blockIdx.x * int64_t(blockDim.x) + threadIdx.x, own = thread / 4;
    const int64_t segments = min(*total, room);
    if (own >= segments) return;
    const Field<T> field = {values, 0, width, level};
    const int64_t point = cell_of(ids[own]) + thread % 2 + thread / 2 % 2 * width;
    T sum = 0;
    bool leads = false;
    for (int64_t cell = point - width - 1; cell < point; cell += width)
        for (int64_t s = find(ids, segments, 16 * cell, own); s < segments && cell_of(ids[s]) <= cell + 1;
             ++s) {
            if (!leads && s != own) return;
            leads = true;
            field.gradient(ids[s], reinterpret_cast<const Segment*>(grad)[s], [&](int64_t at, T part) {
                if (at == point) sum += part;
            });
        }
    grad_values[point] = sum;
}
