// Marching cubes in three launches. See cubes.h.
//
// Only `classify` reads the whole field, as a flat stream. `count` works on its bits, and tells the host how
// large the mesh is. `emit` deals the busy points out evenly to a warp's lanes, and looks the numbers of their
// faces' vertices up in what `count` left, so nothing is sorted and no vertex is made twice.
#include "../occupancy.h"
#include "cubes.h"
#include "warp.h"

using namespace cubes;
constexpr int kUnroll = UNROLL;

// A warp owns 1,024 points. Each lane has 32 values in flight, then trades bits until it holds 32 in a row.
template <typename T, int Threads>
__global__ void __launch_bounds__(Threads) classify(const T* values, int64_t size, T level, int64_t* memory) {
    struct alignas(16) Four {
        T at[4];
    };
    const Index index(memory, {size});
    const int64_t warp = own_word() >> 5;
    const int lane = threadIdx.x % 32;
    if (16 * warp >= index.words) return;
    if (own_word() == 0) index.header[2] = 0;

    const int64_t first = 1024 * warp + 4 * lane;
    Four loaded[8];
    if (1024 * warp + 1024 <= size) {
        for (int i = 0; i < 8; ++i) loaded[i] = *reinterpret_cast<const Four*>(values + first + 128 * i);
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

// Gives each of a block's BOOK threads the sum over those before it, and `all` the sum over all.
template <typename Number>
__device__ __forceinline__ Counts<Number> block_scan(Counts<Number> own, Counts<Number>& all) {
    __shared__ Counts<Number> of_warp[BOOK / 32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    Counts<Number> through;
    if constexpr (sizeof(Number) == 4) {  // a warp's words have fewer than 2^16 of each
        const unsigned both = warp_scan(own.vertices | own.faces << 16);
        through = {both & 0xffff, both >> 16};
    } else {
        through = {warp_scan(own.vertices), warp_scan(own.faces)};
    }
    if (lane == 31) of_warp[warp] = through;
    __syncthreads();
    const Counts<Number> other = lane < BOOK / 32 ? of_warp[lane] : Counts<Number>{};
    all = {warp_sum(other.vertices), warp_sum(other.faces)};
    return {through.vertices - own.vertices + warp_sum(lane < warp ? other.vertices : 0),
            through.faces - own.faces + warp_sum(lane < warp ? other.faces : 0)};
}

// One block turns the books' own counts into those before them, and returns the totals.
__device__ __forceinline__ Counts<int64_t> add_up_books(const Index& index) {
    const int64_t each = (index.books + BOOK - 1) / BOOK;
    const int64_t first = each * threadIdx.x, end = min(first + each, index.books);
    Counts<int64_t> own = {}, all;
    for (int64_t book = first; book < end; ++book)
        own.vertices += index.before_book[book].vertices, own.faces += index.before_book[book].faces;
    Counts<int64_t> before = block_scan(own, all);
    for (int64_t book = first; book < end; ++book) {
        own = index.before_book[book];
        index.before_book[book] = before;
        before.vertices += own.vertices, before.faces += own.faces;
    }
    return all;
}

// A block owns a book, and a thread a word. The last block to finish posts the totals, as mailbox.py asks.
__global__ void __launch_bounds__(BOOK, COUNT_BLOCKS)
    count(int64_t size, int depth, int height, int width, int64_t* memory, int64_t vertices_box,
          int64_t vertices_stamp, int64_t faces_box, int64_t faces_stamp) {
    const Index index(memory, {size, depth, height, width});
    const int64_t number = own_word();
    Word word = index.word_at(number);
    Counts<unsigned> own = {}, in_book = {};
    if (word.crossed() && 64 * number < size) {
        word.keep(index.grid.continued(number, index.grid.place(64 * number)));
        own = word.count(~Bits(0));
    }
    const Counts<unsigned> before = block_scan(own, in_book);
    bool is_last = false;
    if (threadIdx.x == 0) {
        index.before_book[blockIdx.x] = {in_book.vertices, in_book.faces};
        __threadfence();
        is_last = atomicAdd(reinterpret_cast<Bits*>(index.header + 2), Bits(1)) == gridDim.x - 1;
        if (is_last) __threadfence();
    }
    if ((in_book.vertices | in_book.faces) && number < index.words) index.note(number, word, before);
    if (!__syncthreads_or(is_last)) return;

    const Counts<int64_t> all = add_up_books(index);
    if (threadIdx.x > 0) return;
    index.before_book[index.books] = all;
    index.header[0] = all.vertices, index.header[1] = all.faces;
    if (!vertices_box) return;
    *reinterpret_cast<volatile int64_t*>(vertices_box) = vertices_stamp + all.vertices;
    *reinterpret_cast<volatile int64_t*>(faces_box) = faces_stamp + all.faces;
}

// A thread for each field, and one for the end.
__global__ void find_offsets(int64_t size, int depth, int height, int width, int64_t* memory, int64_t fields,
                             int64_t* vertex_offsets, int64_t* face_offsets) {
    const Index index(memory, {size, depth, height, width});
    const int64_t field = own_word();
    if (field > fields) return;
    const Counts<int64_t> before = index.before(field * depth * index.grid.area());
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

// Bit 0 if a point is inside, and bit 1 if the next is.
__device__ __forceinline__ unsigned pair_at(const Index& index, Bits point) {
    const unsigned* at = reinterpret_cast<const unsigned*>(index.inside) + point / 32;
    return __funnelshift_r(at[0], at[1], unsigned(point)) & 3;
}

// A warp owns `span` words, a power of two up to 32, and a lane one busy point at a time. Their vertices and
// faces pass through shared memory, so that the warp stores numbers that lie side by side.
template <typename T, int Threads>
__global__ void __launch_bounds__(Threads, EMIT_THREADS / Threads)
    emit(const T* __restrict__ values, T level, int64_t size, int depth, int height, int width,
         int64_t* __restrict__ memory, const void* __restrict__ table,
         const int64_t* __restrict__ vertex_offsets, float* __restrict__ vertices, int* __restrict__ faces,
         int span) {
    struct Stage {
        float coordinates[32 * 9];
        unsigned faces[32 * 5];  // as in a Case, then the lane from bit 16 and the point from bit 21
        unsigned first_of_field[32];
    };
    __shared__ Stage stages[Threads / 32];
    Stage& stage = stages[threadIdx.x / 32];
    const Index index(memory, {size, depth, height, width});
    const int64_t word = (own_word() >> 5) * span, book = Bits(word) / BOOK, area = index.grid.area();
    const int lane = threadIdx.x % 32;
    if (word >= index.words || index.is_empty(book)) return;
    const Tally tally = lane < span ? index.tallies[word + lane] : Tally{};
    if (!__any_sync(kAll, tally.busy != 0)) return;
    vertices += 3 * (index.before_book[book].vertices + __shfl_sync(kAll, tally.before.vertices, 0));
    faces += 3 * (index.before_book[book].faces + __shfl_sync(kAll, tally.before.faces, 0));
    const Place start = index.grid.place(64 * word);

    deal(tally.busy, [&](unsigned own, bool is_real) {
        const int64_t point = 64 * word + own;
        const Place at = index.grid.advance(start, own);
        const bool has[3] = {is_real && at.x + 1 < width, is_real && at.y + 1 < height,
                             is_real && at.z + 1 < depth};
        const int64_t steps[3] = {1, has[1] ? width : 0, has[2] ? area : 0};
        unsigned inside = 0;
        for (int row = 0; row < 4; ++row)
            inside |= pair_at(index, point + row % 2 * steps[1] + row / 2 * steps[2]) << 2 * row;
        const Case found = static_cast<const Case*>(table)[has[0] && has[1] && has[2] ? inside : 0];

        const T low = values[point];
        T high[3];
        bool crossed[3];
        for (int axis = 0; axis < 3; ++axis) {
            crossed[axis] = has[axis] && (inside ^ inside >> (1 << axis)) & 1;
            high[axis] = crossed[axis] ? values[point + steps[axis]] : 0;
        }
        const unsigned both = crossed[0] + crossed[1] + crossed[2] + (found.count << 16);
        const unsigned through = warp_scan(both), before = through - both, all = __shfl_sync(kAll, through, 31);

#pragma unroll
        for (int i = 0; i < 5; ++i)
            if (i < found.count) stage.faces[(before >> 16) + i] = found.faces[i] | lane << 16 | own << 21;
        stage.first_of_field[lane] = vertex_offsets ? vertex_offsets[at.field] : 0;
        __syncwarp();
        const unsigned corners = 3 * (all >> 16);
#pragma unroll kUnroll
        for (unsigned i = lane; i < corners; i += 32) {
            const unsigned face = stage.faces[i / 3];
            const Edge edge = edge_of(face, i % 3);
            faces[i] = index.vertex(64 * word + (face >> 21) + index.grid.to_corner(edge.corner), stencil(edge.axis)) -
                       stage.first_of_field[face >> 16 & 31];
        }
        faces += corners;

        float* to = stage.coordinates + 3 * (before & 0xffff);
#pragma unroll
        for (int axis = 0; axis < 3; ++axis)
            if (crossed[axis]) write_vertex(to, at, axis, low, high[axis], level), to += 3;
        __syncwarp();
        const unsigned coordinates = 3 * (all & 0xffff);
#pragma unroll 1
        for (unsigned i = lane; i < coordinates; i += 32) vertices[i] = stage.coordinates[i];
        vertices += coordinates;
    });
}

// A warp owns `span` words, and a lane one point beside the surface at a time. It gathers that point's whole
// gradient, so there are no atomics. The rest of `grad_values` is zero already.
template <typename T>
__global__ void pull_back(const T* values, T level, int64_t size, int depth, int height, int width,
                          int64_t* memory, const float* grad, int64_t room, T* grad_values, int span) {
    const Index index(memory, {size, depth, height, width});
    const int64_t word = (own_word() >> 5) * span;
    const int lane = threadIdx.x % 32;
    if (word >= index.words) return;
    const Bits near = lane < span ? index.near_surface(word + lane) : 0;
    if (!__any_sync(kAll, near != 0)) return;
    const Place start = index.grid.place(64 * word);
    deal(near, [&](unsigned own, bool is_real) {
        const int64_t point = 64 * word + own;
        if (is_real)
            grad_values[point] = index.pull_back(values, level, point, index.grid.advance(start, own), grad, room);
    });
}
