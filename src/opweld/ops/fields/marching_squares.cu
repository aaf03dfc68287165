// Marching squares in three launches. See cells.h.
//
// Only `classify` reads the whole field, as a flat stream, and it keeps two bits of each value. From those
// `count` finds the segments of 32 cells at once, and tells the host how many there are. `emit` deals them
// out evenly to a warp's lanes, so a contour that runs along a row costs no more than one that runs across.
//
// A word is 32 cells, a sheet is a warp's 32 words, a book is 32 sheets and a shelf is 32 books.
#include "../occupancy.h"
#include "cells.h"
#include "warp.h"

using namespace cells;
using Count = unsigned long long;

// Of 32 values, those that are inside, and those that are not clear of the next.
struct alignas(8) Marks {
    unsigned inside, doubtful;
};

// The launches' working memory, in the order and of the sizes that marching_squares.py allows for.
struct Scratch {
    int64_t sheets, books;
    Count *total, *progress;
    Marks* marks;
    uint2* kept;  // of a word's cells, those that have a first segment and those that have a second
    Count *of_sheet, *of_book, *of_shelf;

    __device__ Scratch(int64_t* memory, int64_t size)
        : sheets((size + 1023) >> 10),
          books((sheets + 31) >> 5),
          total(reinterpret_cast<Count*>(memory)),
          progress(total + 1),
          marks(reinterpret_cast<Marks*>(total + 2)),
          kept(reinterpret_cast<uint2*>(marks + 32 * sheets)),
          of_sheet(reinterpret_cast<Count*>(kept + 32 * sheets)),
          of_book(of_sheet + sheets),
          of_shelf(of_book + books) {}
};

// A warp owns a sheet. Each lane has 32 values in flight, then trades bits until it holds 32 in a row.
template <typename T, int Threads>
__global__ void __launch_bounds__(Threads)
    classify(const T* values, int64_t size, int width, T level, int64_t* memory) {
    struct alignas(16) Four {
        T at[4];
    };
    const Scratch scratch(memory, size);
    const Field<T> field = {values, 0, width, level};
    const int64_t sheet = own_word() >> 5;
    const int lane = threadIdx.x % 32;
    if (sheet >= scratch.sheets) return;
    if (own_word() == 0) *scratch.progress = 0;
    if (own_word() * 32 < scratch.books) scratch.of_shelf[own_word()] = 0;

    const int64_t first = 1024 * sheet + 4 * lane;
    const T beyond = values[min(1024 * sheet + 1024, size - 1)];
    Four loaded[8];
    if (1024 * sheet + 1024 <= size) {
        for (int i = 0; i < 8; ++i) loaded[i] = *reinterpret_cast<const Four*>(values + first + 128 * i);
    } else {
#pragma unroll
        for (int i = 0; i < 32; ++i)
            loaded[i / 4].at[i % 4] = values[min(first + 128 * (i / 4) + i % 4, size - 1)];
    }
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
    scratch.marks[32 * sheet + lane % 8 * 4 + lane / 8] = {transposed(marks.inside),
                                                           transposed(marks.doubtful)};
}

// A warp shares out the doubtful cells of a sheet, and adds their segments to the words in `kept`.
template <typename T>
__device__ __forceinline__ void settle(const Field<T>& field, int64_t sheet, unsigned doubtful, uint2* kept) {
    const int lane = threadIdx.x % 32, through = warp_scan(__popc(doubtful));
    const int all = __shfl_sync(kAll, through, 31);
    for (int n = lane; n - lane < all; n += 32) {
        const int owner = owner_of(n, through);
        unsigned bits = __shfl_sync(kAll, doubtful, owner);
        int later = __shfl_sync(kAll, through, owner) - n - 1;
        if (n >= all) continue;
        for (; later; --later) bits &= bits - 1;
        const int bit = __ffs(bits) - 1;
        const int64_t cell = 1024 * sheet + 32 * owner + bit;
        const int segments = field.segments(field.cell(cell), field.corners(cell));
        if (segments & 1) atomicOr(&kept[owner].x, 1u << bit);
        if (segments & 2) atomicOr(&kept[owner].y, 1u << bit);
    }
}

// A block owns a book, and a thread a word in each of a few sheets. The last block to finish posts the total,
// as mailbox.py asks.
template <typename T, int Counters>
__global__ void __launch_bounds__(Counters, (sizeof(T) == 4 ? kMostThreads : 1024) / Counters)
    count(const T* values, int64_t size, int height, int width, T level, int64_t* memory, int64_t mailbox,
          int64_t stamp) {
    constexpr int kWords = 1024 / Counters;
    __shared__ uint2 kept[1024];
    __shared__ unsigned doubts[1024], of_sheet[32];
    const Scratch scratch(memory, size);
    const Field<T> field = {values, height, width, level};
    const int64_t first = 1024L * blockIdx.x;
    const int last = min(32 * scratch.sheets - 1 - first, int64_t(1) << 30), shift = width % 32;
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
        const int64_t sheet = (first + word) >> 5;
        __syncwarp();
        if (__any_sync(kAll, doubts[word])) settle(field, sheet, doubts[word], kept + (word & -32));
        __syncwarp();
        const unsigned in_sheet = warp_sum(__popc(kept[word].x) + __popc(kept[word].y));
        if (word <= last) scratch.kept[first + word] = kept[word];
        if (word % 32) continue;
        of_sheet[word / 32] = in_sheet;
        if (word <= last) scratch.of_sheet[sheet] = in_sheet;
    }
    __syncthreads();
    if (threadIdx.x >= 32) return;
    const Count in_book = warp_sum(of_sheet[threadIdx.x]);
    if (threadIdx.x > 0) return;
    scratch.of_book[blockIdx.x] = in_book;
    atomicAdd(scratch.of_shelf + blockIdx.x / 32, in_book);
    // One number counts both the blocks that are done and their segments, so no fence is needed.
    constexpr Count kBlock = Count(1) << COUNT_BITS;
    const Count progress = atomicAdd(scratch.progress, kBlock + in_book) + kBlock + in_book;
    if (progress / kBlock < gridDim.x) return;
    *scratch.total = progress % kBlock;
    if (mailbox) *reinterpret_cast<volatile int64_t*>(mailbox) = stamp + progress % kBlock;
}

// A warp owns a sheet. It lists the sheet's segments, then writes them side by side, a lane for each. Any of
// the three results may be null.
template <typename T, int Threads>
__global__ void __launch_bounds__(Threads)
    emit(const T* values, int64_t size, int height, int width, T level, int64_t* memory, int64_t room,
         float* segments, int64_t* names, int64_t* offsets) {
    // An entry is twice its cell's place in the sheet, plus 1 for the cell's second segment.
    __shared__ uint16_t lists[Threads / 32][2048];
    const Scratch scratch(memory, size);
    const Field<T> field = {values, height, width, level};
    const int64_t mine = own_word(), sheet = mine >> 5, book = sheet >> 5;
    const int lane = threadIdx.x % 32;
    if (sheet >= scratch.sheets) return;

    const uint2 kept = scratch.kept[mine];
    Count earlier = lane < (sheet & 31) ? scratch.of_sheet[32 * book + lane] : 0;
    earlier += lane < (book & 31) ? scratch.of_book[(book & -32) + lane] : 0;
    for (int shelf = lane; shelf < book >> 5; shelf += 32) earlier += scratch.of_shelf[shelf];
    if (!offsets && !__any_sync(kAll, kept.x | kept.y)) return;
    const int own = __popc(kept.x) + __popc(kept.y);
    const int through = warp_scan(own);
    uint16_t* const list = lists[threadIdx.x / 32];
    uint16_t* top = list + through;
    for (unsigned left = kept.x | kept.y; left;) {
        const int bit = 31 - __clz(left);
        left ^= 1u << bit;
        if (kept.y & 1u << bit) *--top = 64 * lane + 2 * bit + 1;
        if (kept.x & 1u << bit) *--top = 64 * lane + 2 * bit;
    }
    __syncwarp();

    const int64_t first = warp_sum(earlier), area = int64_t(height) * width;
    if (offsets) {
        for (int64_t b = (32 * mine + area - 1) / area; b * area < min(32 * mine + 32, size); ++b) {
            const unsigned onwards = ~0u << b * area % 32;
            offsets[b] = first + through - __popc(kept.x & onwards) - __popc(kept.y & onwards);
        }
        if (mine == 32 * scratch.sheets - 1) offsets[size / area] = first + through;
    }
    const Cell start = field.cell(1024 * sheet);
    const int listed = max(min(int64_t(__shfl_sync(kAll, through, 31)), room - first), int64_t(0));
    const auto corners_of = [&](unsigned entry) { return field.corners(values + start.number + entry / 2); };
    for (int n = lane; names && n < listed; n += 32)
        names[first + n] = name_of(start.number + list[n] / 2, field.sides(corners_of(list[n]), list[n] % 2));
    if (!segments) return;

    constexpr int kInFlight = 4;
    Segment* const to = reinterpret_cast<Segment*>(segments) + first;
    const int lead = first % 8;  // so that a warp's stores fill whole lines
    for (int n = lane - lead; listed && n < listed; n += 32 * kInFlight) {
        unsigned entries[kInFlight];
        Corners<T> corners[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i)
            entries[i] = list[min(unsigned(n + 32 * i), listed - 1u)], corners[i] = corners_of(entries[i]);
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
            if (unsigned(n + 32 * i) >= unsigned(listed)) continue;
            const Sides sides = field.sides(corners[i], entries[i] % 2);
            to[n + 32 * i] = field.segment(field.advance(start, entries[i] / 2), corners[i], sides);
        }
    }
}

// A thread for each corner of each segment's cell. The first segment round a point gathers its whole
// gradient, in order, so there are no atomics.
template <typename T>
__global__ void pull_back(const T* values, int width, T level, const int64_t* names, const int64_t* total,
                          int64_t room, const float* grad, T* grad_values) {
    const int64_t thread = blockIdx.x * int64_t(blockDim.x) + threadIdx.x, own = thread / 4;
    const int64_t segments = min(*total, room);
    if (own >= segments) return;
    const Field<T> field = {values, 0, width, level};
    const int64_t point = cell_of(names[own]) + thread % 2 + thread / 2 % 2 * width;
    T sum = 0;
    bool leads = false;
    for (int64_t cell = point - width - 1; cell < point; cell += width)
        for (int64_t s = find(names, segments, 16 * cell, own); s < segments && cell_of(names[s]) <= cell + 1;
             ++s) {
            if (!leads && s != own) return;
            leads = true;
            field.pull_back(names[s], reinterpret_cast<const Segment*>(grad)[s], [&](int64_t at, T part) {
                if (at == point) sum += part;
            });
        }
    grad_values[point] = sum;
}
