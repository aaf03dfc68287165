// Marching cubes in three launches. See cubes.h.
//
// Only `classify` reads the whole field, as a flat stream. `count` works on its bits, and tells the host how
// large the mesh is. `emit` deals the busy points out evenly to a warp's lanes, and looks the numbers of
// their faces' vertices up in what `count` left, so nothing is sorted and no vertex is made twice.
#include "../occupancy.h"
#include "cubes.h"
#include "warp.h"

using namespace cubes;
// Threads a multiprocessor. More would spill registers.
constexpr int kResident = kMostThreads < 1280 ? kMostThreads : 1280;

template <typename T>
struct alignas(16) Four {
    T at[4];
};

// A warp owns 1,024 points. Each lane has 32 values in flight, then trades bits until it holds 32 in a row.
template <typename T, int Threads>
__global__ void __launch_bounds__(Threads) classify(const T* values, T level, int64_t size, int64_t* memory) {
    const Index index({size, 2, 2, 2}, memory);  // the sides do not matter here
    const int64_t warp = own_word() >> 5;
    const int lane = threadIdx.x % 32;
    if (16 * warp >= index.grid.words) return;
    if (own_word() == 0) index.header[2] = 0;

    const int64_t first = 1024 * warp + 4 * lane;
    Four<T> loaded[8];
    if (1024 * warp + 1024 <= size) {
        for (int i = 0; i < 8; ++i) loaded[i] = *reinterpret_cast<const Four<T>*>(values + first + 128 * i);
    } else {
#pragma unroll
        for (int i = 0; i < 32; ++i)
            loaded[i / 4].at[i % 4] = values[min(first + 128 * (i / 4) + i % 4, size - 1)];
    }
    unsigned inside = 0;
#pragma unroll
    for (int i = 0; i < 32; ++i)
        if (loaded[i / 4].at[i % 4] >= level) inside |= 1u << i;
    reinterpret_cast<unsigned*>(index.inside)[32 * warp + lane % 8 * 4 + lane / 8] = transposed(inside);
}

// Each warp's last lane brings a count. All get the sum over the warps before theirs, and the block's in
// `all`.
template <typename Number>
__device__ __forceinline__ Counts<Number> before_warp(Counts<Number> own, Counts<Number>& all) {
    __shared__ Counts<Number> of_warp[BOOK / 32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    if (lane == 31) of_warp[warp] = own;
    __syncthreads();
    const Counts<Number> other = lane < BOOK / 32 ? of_warp[lane] : Counts<Number>{};
    all = {warp_sum(other.vertices), warp_sum(other.faces)};
    return {warp_sum(lane < warp ? other.vertices : 0), warp_sum(lane < warp ? other.faces : 0)};
}

// A thread owns a word.
__device__ __forceinline__ Counts<unsigned> count_book(const Index& index, int book) {
    const int number = book * BOOK + threadIdx.x;
    Word word = index.word_at(number);
    const bool is_crossed = word.crossed();
    if (!__syncthreads_or(is_crossed)) return {};
    Counts<unsigned> own = {}, all;
    if (is_crossed) word.keep(index.grid.continued(number)), own = word.count(~Bits(0));
    const unsigned both = own.vertices | own.faces << 16, through = warp_scan(both);
    const Counts<unsigned> before = before_warp<unsigned>({through & 0xffff, through >> 16}, all);
    if (number < index.grid.words)
        index.note(number, word,
                   {before.vertices + (through - both & 0xffff), before.faces + (through - both >> 16)});
    return all;
}

// The totals go to the host as mailbox.py asks.
struct Tickets {
    int64_t vertices_box, vertices_stamp, faces_box, faces_stamp;
};

// One block turns the books' own counts into those before them, a warp for each stretch. It posts the totals
// first, so that the host allocates meanwhile.
__device__ __forceinline__ void add_up_books(const Index& index, Tickets to) {
    const int lane = threadIdx.x % 32, books = index.grid.books, each = (books + BOOK - 1) / BOOK * 32;
    const int first = each * (threadIdx.x / 32), end = min(first + each, books);
    Counts<int64_t> sum = {}, all;
#pragma unroll 8
    for (int book = first + lane; book < end; book += 32)
        sum.vertices += index.before_book[book].vertices, sum.faces += index.before_book[book].faces;
    sum = before_warp<int64_t>({warp_sum(sum.vertices), warp_sum(sum.faces)}, all);
    if (threadIdx.x == 0) {
        index.before_book[books] = all, index.header[0] = all.vertices, index.header[1] = all.faces;
        if (to.vertices_box)
            *reinterpret_cast<volatile int64_t*>(to.vertices_box) = to.vertices_stamp + all.vertices;
        if (to.faces_box) *reinterpret_cast<volatile int64_t*>(to.faces_box) = to.faces_stamp + all.faces;
    }
    constexpr int kInFlight = 4;
    for (int book = first + lane; book - lane < end;) {
        Counts<int> own[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
            const Counts<int64_t> wide =
                book + 32 * i < end ? index.before_book[book + 32 * i] : Counts<int64_t>{};
            own[i] = {int(wide.vertices), int(wide.faces)};
        }
#pragma unroll
        for (int i = 0; i < kInFlight; ++i, book += 32) {
            const int vertices = warp_scan(own[i].vertices), faces = warp_scan(own[i].faces);
            if (book < end)
                index.before_book[book] = {sum.vertices + vertices - own[i].vertices,
                                           sum.faces + faces - own[i].faces};
            sum.vertices += __shfl_sync(kAll, vertices, 31), sum.faces += __shfl_sync(kAll, faces, 31);
        }
    }
}

// A block owns a book at a time. The last block to finish adds them up.
__global__ void __launch_bounds__(BOOK, kResident / BOOK)
    count(int64_t size, int depth, int height, int width, Bits per_depth, Bits per_height, Bits per_width,
          int64_t* memory, int64_t vertices_box, int64_t vertices_stamp, int64_t faces_box,
          int64_t faces_stamp) {
    const Grid grid = {size, depth, height, width, per_depth, per_height, per_width};
    const Index index(grid, memory);
    for (int book = blockIdx.x; book < grid.books; book += gridDim.x) {
        const Counts<unsigned> all = count_book(index, book);
        if (threadIdx.x == 0) index.before_book[book] = {all.vertices, all.faces};
    }
    bool is_last = false;
    if (threadIdx.x == 0) {
        __threadfence();
        is_last = atomicAdd(reinterpret_cast<Bits*>(index.header + 2), Bits(1)) == gridDim.x - 1;
        if (is_last) __threadfence();
    }
    if (__syncthreads_or(is_last))
        add_up_books(index, {vertices_box, vertices_stamp, faces_box, faces_stamp});
}

// A thread for each field, and one for the end.
__global__ void find_offsets(int64_t size, int depth, int height, int width, Bits per_depth, Bits per_height,
                             Bits per_width, int64_t* memory, int64_t fields, int64_t* vertex_offsets,
                             int64_t* face_offsets) {
    const int64_t field = own_word();
    if (field > fields) return;
    const Grid grid = {size, depth, height, width, per_depth, per_height, per_width};
    const Counts<int64_t> before = Index(grid, memory).before(field * grid.depth * grid.area);
    vertex_offsets[field] = before.vertices, face_offsets[field] = before.faces;
}

// The place of the set bit that has `rank` others below it.
__device__ __forceinline__ int nth_bit(Bits bits, int rank) {
    const int in_low = __popc(unsigned(bits));
    int at = rank < in_low ? 0 : 32;
    const unsigned half = bits >> at;
    rank -= at ? in_low : 0;
    int within = 0;
    for (int step = 16; step; step /= 2) within += __popc(half << (32 - within - step)) <= rank ? step : 0;
    return at + within;
}

// Each lane brings a word. The warp takes their set bits in order, 32 at a time, and calls visit(place among
// the warp's bits, is_real) in every lane. Lanes that are left over get the last bit again.
template <typename Visit>
__device__ __forceinline__ void deal(Bits own, Visit visit) {
    const int lane = threadIdx.x % 32, through = warp_scan(ones(own)), before = through - ones(own);
    const int all = __shfl_sync(kAll, through, 31);
    for (int first = 0; first < all; first += 32) {
        const int n = min(first + lane, all - 1), owner = owner_of(n, through);
        const Bits bits = __shfl_sync(kAll, own, owner);
        visit(64 * owner + nth_bit(bits, n - __shfl_sync(kAll, before, owner)), first + lane < all);
    }
}

// What a warp gathers for 32 points, so that it can store numbers that lie side by side.
struct Stage {
    uint2 edges[24];  // by the five bits of an edge: the step to its point, and the low half of its stencil
    // As in a Case, then the lane from bit 16, and its point from bit 21. The last 32 take what is not
    // wanted.
    unsigned faces[32 * 6];
    unsigned first_of_field[32];
    float coordinates[32 * 9];
};

// Thirty lanes take a corner each of ten staged faces at a time. The warp's points begin at `first`.
__device__ __forceinline__ void write_faces(const Stage& stage, int count, Numbering numbering, int first,
                                            bool is_batch, int* __restrict__ faces) {
    constexpr int kInFlight = 2;
    const int lane = threadIdx.x % 32, corner = lane % 3;
    if (lane >= 30) return;
    faces += lane;
#pragma unroll 1
    for (int f = lane / 3; f < count; f += 10 * kInFlight, faces += 30 * kInFlight) {
        unsigned numbers[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
            const unsigned face = stage.faces[min(f + 10 * i, count - 1)];
            const uint2 edge = stage.edges[face >> 5 * corner & 31];
            numbers[i] = numbering.vertex(first + (face >> 21) + edge.x, stencil(0) >> 32 << 32 | edge.y);
            if (is_batch) numbers[i] -= stage.first_of_field[face >> 16 & 31];
        }
#pragma unroll
        for (int i = 0; i < kInFlight; ++i)
            if (f + 10 * i < count) faces[30 * i] = numbers[i];
    }
}

// A warp owns `span` words, a power of two up to 32, and a lane one busy point at a time.
template <typename T, int Threads>
__global__ void __launch_bounds__(Threads, kResident / Threads)
    emit(const T* __restrict__ values, T level, int64_t size, int depth, int height, int width,
         Bits per_depth, Bits per_height, Bits per_width, int64_t* __restrict__ memory,
         const void* __restrict__ table, const int64_t* __restrict__ vertex_offsets,
         float* __restrict__ vertices, int* __restrict__ faces, int span) {
    __shared__ Stage stages[Threads / 32];
    Stage& stage = stages[threadIdx.x / 32];
    const Grid grid = {size, depth, height, width, per_depth, per_height, per_width};
    const Index index(grid, memory);
    const int lane = threadIdx.x % 32, word = (blockIdx.x * (Threads / 32) + threadIdx.x / 32) * span;
    const int book = unsigned(word) / BOOK;
    if (word >= grid.words || index.is_empty(book)) return;
    const Tally tally = lane < span ? index.tallies[word + lane] : Tally{};
    if (!__any_sync(kAll, tally.busy != 0)) return;
    vertices += 3 * (index.before_book[book].vertices + __shfl_sync(kAll, tally.before.vertices, 0));
    faces += 3 * (index.before_book[book].faces + __shfl_sync(kAll, tally.before.faces, 0));
    values += 64L * word;
#ifdef __CUDA_ARCH__
    // No warp has asked yet for the next slice's numbers.
    const Bits* above = index.quarters + 4L * min(word + lane + grid.area / 64, grid.words - 1);
    if (tally.busy) asm volatile("prefetch.global.L1 [%0];" : : "l"(above));
#endif
    const unsigned* bits = reinterpret_cast<const unsigned*>(index.inside + word);
    if (lane < 24)
        stage.edges[lane] = make_uint2(grid.to_corner(edge_of(lane).corner), stencil(edge_of(lane).axis));

    deal(tally.busy, [&](unsigned point, bool is_real) {
        const Place at = grid.place(64L * word + point);
        const bool has[3] = {is_real && at.x + 1 < grid.width, is_real && at.y + 1 < grid.height,
                             is_real && at.z + 1 < grid.depth};
        const int steps[3] = {1, has[1] ? grid.width : 0, has[2] ? grid.area : 0};
        unsigned inside = 0;
        for (int row = 0; row < 4; ++row) {
            const unsigned left = point + row % 2 * steps[1] + row / 2 * steps[2];
            const unsigned* pair = bits + left / 32;
            inside |= (__funnelshift_r(pair[0], pair[1], left) & 3) << 2 * row;
        }
        const Case found = static_cast<const Case*>(table)[has[0] && has[1] && has[2] ? inside : 0];

        const T low = values[point];
        T high[3];
        bool crossed[3];
        for (int axis = 0; axis < 3; ++axis) {
            crossed[axis] = has[axis] && (inside ^ inside >> (1 << axis)) & 1;
            high[axis] = crossed[axis] ? values[point + steps[axis]] : 0;
        }
        const unsigned both = crossed[0] + crossed[1] + crossed[2] + (found.count << 16);
        const unsigned through = warp_scan(both), before = through - both,
                       all = __shfl_sync(kAll, through, 31);

#pragma unroll
        for (int i = 0; i < 5; ++i)
            stage.faces[i < found.count ? (before >> 16) + i : 32 * 5 + lane] =
                found.faces[i] | lane << 16 | point << 21;
        if (vertex_offsets) stage.first_of_field[lane] = vertex_offsets[at.field];
        __syncwarp();
        write_faces(stage, all >> 16, index.from_book(book), 64 * (word - book * BOOK), vertex_offsets,
                    faces);
        faces += 3 * (all >> 16);

        float* to = stage.coordinates + 3 * (before & 0xffff);
#pragma unroll
        for (int axis = 0; axis < 3; ++axis)
            if (crossed[axis]) write_vertex(to, at, axis, low, high[axis], level), to += 3;
        __syncwarp();
        const int coordinates = 3 * (all & 0xffff);
#pragma unroll
        for (int i = 0; i < 9; ++i)
            if (32 * i + lane < coordinates) (vertices + lane)[32 * i] = stage.coordinates[32 * i + lane];
        vertices += coordinates;
    });
}

// A warp owns `span` words, and clears their gradient. Then a lane takes one point beside the surface at a
// time and gathers its whole gradient, so there are no atomics.
template <typename T, int Threads>
__global__ void __launch_bounds__(Threads)
    pull_back(const T* __restrict__ values, T level, int64_t size, int depth, int height, int width,
              Bits per_depth, Bits per_height, Bits per_width, int64_t* __restrict__ memory,
              const float* __restrict__ grad, unsigned room, T* __restrict__ grad_values, int span) {
    const Grid grid = {size, depth, height, width, per_depth, per_height, per_width};
    const Index index(grid, memory);
    const int lane = threadIdx.x % 32, word = (blockIdx.x * (Threads / 32) + threadIdx.x / 32) * span;
    if (64L * word >= grid.size) return;
    const Bits near = lane < span ? index.near_surface(word + lane) : 0;
    const int book = unsigned(word) / BOOK, count = min(int64_t(64) * span, grid.size - int64_t(64) * word);
    grad_values += 64L * word;
    for (int i = lane; i < count / 4; i += 32) reinterpret_cast<Four<T>*>(grad_values)[i] = {};
    if (lane < count % 4) grad_values[count - 1 - lane] = 0;
    __syncwarp();
    deal(near, [&](int point, bool is_real) {
        if (is_real)
            grad_values[point] =
                index.pull_back(values, level, book, 64 * (word - book * BOOK) + point, grad, room);
    });
}
