// Marching squares in three launches. See cells.h.
//
// Only `classify` reads the whole field, as a flat stream, and it keeps two bits of each value. From those
// `count` finds the segments of 32 cells at once, and tells the host how many there are. `emit` deals them
// out evenly to a warp's lanes, so a contour that runs along a row costs no more than one that runs across.
//
// A word is 32 cells, a sheet is a warp's 32 words, a book is 32 sheets and a shelf is 32 books.
#include "cells.h"

using namespace cells;
using Count = unsigned long long;
constexpr unsigned kAll = ~0u;

// `count` mostly waits on a few loads, so as many threads as a multiprocessor holds should wait together.
#if __CUDA_ARCH__ == 700 || __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr int kMostThreads = 2048;
#else
constexpr int kMostThreads = 1024;
#endif

// Of 32 values, those that are inside, and those that are not clear of the next.
struct alignas(8) Marks {
    unsigned inside, doubtful;
};

// The launches' working memory, in the order and of the sizes that marching_squares.py allows for.
struct Scratch {
    int64_t sheets, books;
    Count *total, *progress;
    Marks* marks;
    uint2* kept;  // the halves of a Word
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

__device__ __forceinline__ int64_t own_word() { return blockIdx.x * int64_t(blockDim.x) + threadIdx.x; }

template <typename Number>
__device__ __forceinline__ Number warp_sum(Number own) {
    for (int step = 16; step; step /= 2) own += __shfl_xor_sync(kAll, own, step);
    return own;
}

// Eight lanes transpose their 8 x 8 groups of four bits.
__device__ __forceinline__ unsigned transposed(unsigned bits) {
    for (int step = 4; step; step /= 2) {
        const unsigned low = step == 4 ? 0x0000ffff : step == 2 ? 0x00ff00ff : 0x0f0f0f0f;
        const unsigned other = __shfl_xor_sync(kAll, bits, step);
        bits = threadIdx.x & step ? (bits & ~low) | (other >> 4 * step & low)
                                  : (bits & low) | (other << 4 * step & ~low);
    }
    return bits;
}

// A warp owns a sheet. Each lane has 32 values in flight, then trades bits until it holds 32 in a row.
template <typename T>
__global__ void __launch_bounds__(THREADS)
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

// A thread owns a word and a block a book. The last block to finish posts the total, as mailbox.py asks.
template <typename T>
__global__ void __launch_bounds__(1024, sizeof(T) == 4 ? kMostThreads / 1024 : 1)
    count(const T* values, int64_t size, int height, int width, T level, int64_t* memory, int64_t mailbox,
          int64_t stamp) {
    __shared__ unsigned of_warp[32];
    const Scratch scratch(memory, size);
    const Field<T> field = {values, height, width, level};
    const int64_t mine = own_word(), words = 32 * scratch.sheets;

    const auto marks = [&](int ahead) { return scratch.marks[min(mine + ahead, words - 1)]; };
    const Marks here = marks(0), next = marks(1), below = marks(width / 32), after = marks(width / 32 + 1);
    const int shift = width % 32;
    const unsigned a = here.inside, b = __funnelshift_r(a, next.inside, 1);
    const unsigned c = __funnelshift_rc(below.inside, after.inside, shift + 1);
    const unsigned d = __funnelshift_r(below.inside, after.inside, shift);
    Word word = {};
    if (unsigned candidates = crossed(a, b, c, d); candidates && mine < words) {
        const Cell first = field.cell(32 * mine);
        const unsigned doubtful = here.doubtful | __funnelshift_r(below.doubtful, after.doubtful, shift);
        candidates &= field.whole_cells(first, size);
        word = {candidates & ~doubtful, candidates & ~doubtful & saddles(a, b, c, d)};
        field.settle(word, candidates & doubtful, first);
    }
    if (mine < words) scratch.kept[mine] = make_uint2(word.first, word.second);

    const unsigned in_sheet = warp_sum(__popc(word.first) + __popc(word.second));
    if (threadIdx.x % 32 == 0) {
        of_warp[threadIdx.x / 32] = in_sheet;
        if (mine < words) scratch.of_sheet[mine >> 5] = in_sheet;
    }
    __syncthreads();
    if (threadIdx.x >= 32) return;
    const Count in_book = warp_sum(of_warp[threadIdx.x]);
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

// Asks for the values of a word's cells ahead of time.
template <typename T>
__device__ __forceinline__ void prefetch(const T* above, int width) {
#ifdef __CUDA_ARCH__
    for (int i = 0; i < 32; i += 64 / sizeof(T)) {
        asm volatile("prefetch.global.L2 [%0];" : : "l"(above + i));
        asm volatile("prefetch.global.L2 [%0];" : : "l"(above + width + i));
    }
#endif
}

// A warp owns a sheet. It lists the sheet's segments, then writes them side by side, a lane for each. Any of
// the three results may be null.
template <typename T>
__global__ void __launch_bounds__(THREADS)
    emit(const T* values, int64_t size, int height, int width, T level, int64_t* memory, int64_t room,
         float* segments, int64_t* names, int64_t* offsets) {
    __shared__ uint16_t
        lists[THREADS / 32][2048];  // twice the cell's place in the sheet, plus 1 for its second
    const Scratch scratch(memory, size);
    const Field<T> field = {values, height, width, level};
    const int64_t mine = own_word(), sheet = mine >> 5, book = sheet >> 5;
    const int lane = threadIdx.x % 32;
    if (sheet >= scratch.sheets) return;

    const uint2 kept = scratch.kept[mine];
    Count earlier = lane < (sheet & 31) ? scratch.of_sheet[32 * book + lane] : 0;
    earlier += lane < (book & 31) ? scratch.of_book[(book & -32) + lane] : 0;
    if (!offsets && !__any_sync(kAll, kept.x | kept.y)) return;
    for (int shelf = lane; shelf < book >> 5; shelf += 32) earlier += scratch.of_shelf[shelf];
    const int own = __popc(kept.x) + __popc(kept.y);
    if (own > 8 && 32 * mine + width + 32 <= size) prefetch(values + 32 * mine, width);
    int through = own;
    for (int step = 1; step < 32; step *= 2) {
        const int lower = __shfl_up_sync(kAll, through, step);
        if (lane >= step) through += lower;
    }
    uint16_t* const list = lists[threadIdx.x / 32];
    uint16_t* entry = list + through;
    for (unsigned left = kept.x | kept.y; left;) {
        const int bit = 31 - __clz(left);
        left ^= 1u << bit;
        if (kept.y & 1u << bit) *--entry = 64 * lane + 2 * bit + 1;
        if (kept.x & 1u << bit) *--entry = 64 * lane + 2 * bit;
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
    for (int n = lane; n < listed; n += 32) {
        const Cell cell = field.advance(start, list[n] / 2);
        const Corners<T> corners = field.corners(cell.number);
        const Sides sides = field.sides(corners, list[n] % 2);
        if (segments) reinterpret_cast<Segment*>(segments)[first + n] = field.segment(cell, corners, sides);
        if (names) names[first + n] = name_of(cell.number, sides);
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
