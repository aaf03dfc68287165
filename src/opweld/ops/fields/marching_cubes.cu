// Marching cubes on a GPU, in three launches. See cubes.h.
//
// Only `classify` reads the whole field, as a flat stream. `count` works on its bits, and tells the host the
// size of the mesh. `emit` spreads the points that have a vertex or a face evenly over a warp's lanes. It
// looks up vertex numbers in the index that `count` wrote, so nothing is sorted and no vertex is made twice.
#include "../occupancy.h"
#include "cubes.h"
#include "tile.h"
#include "warp.h"

using namespace cubes;
// Threads per multiprocessor. More would spill registers.
constexpr int kResident = kMostThreads < 1280 ? kMostThreads : 1280;

// A warp owns a tile, and a lane compares 32 of its values. The lanes then exchange bits, so that each holds
// those of 32 consecutive points.
template <typename T, int Threads>
__global__ void __launch_bounds__(Threads) classify(const T* values, T level, int64_t size, int64_t* memory) {
    const Index index({size, 2, 2, 2}, memory);  // the sides do not matter here
    const int64_t warp = own_word() >> 5;
    const int lane = threadIdx.x % 32;
    if (16 * warp >= index.grid.words) return;
    if (own_word() == 0) index.header[2] = 0;

    Four<T> loaded[8];
    load_tile(values, size, warp, loaded);
    unsigned inside = 0;
#pragma unroll
    for (int i = 0; i < 32; ++i)
        if (loaded[i / 4].at[i % 4] >= level) inside |= 1u << i;
    reinterpret_cast<unsigned*>(index.inside)[32 * warp + lane % 8 * 4 + lane / 8] = transposed(inside);
}

// The last lane of each warp supplies `own`. Returns the sum over the earlier warps, and sets `all` to the
// block's sum.
template <typename Number>
__device__ __forceinline__ Counts<Number> before_warp(Counts<Number> own, Counts<Number>& all) {
    __shared__ Counts<Number> of_warp[CHUNK / 32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    if (lane == 31) of_warp[warp] = own;
    __syncthreads();
    const Counts<Number> other = lane < CHUNK / 32 ? of_warp[lane] : Counts<Number>{};
    all = {warp_sum(other.vertices), warp_sum(other.faces)};
    return {warp_sum(lane < warp ? other.vertices : 0), warp_sum(lane < warp ? other.faces : 0)};
}

// A thread owns a word.
__device__ __forceinline__ Counts<unsigned> count_chunk(const Index& index, int chunk) {
    const int number = chunk * CHUNK + threadIdx.x;
    Word word = index.word_at(number);
    const bool is_crossed = word.crossed();
    if (!__syncthreads_or(is_crossed)) return {};
    Counts<unsigned> own = {}, all;
    if (is_crossed) word.keep(index.grid.continued(number)), own = word.count(~Bits(0));
    const unsigned both = own.vertices | own.faces << 16, through = warp_scan(both);
    const Counts<unsigned> before = before_warp<unsigned>({through & 0xffff, through >> 16}, all);
    if (number < index.grid.words)
        index.record(number, word,
                     {before.vertices + (through - both & 0xffff), before.faces + (through - both >> 16)});
    return all;
}

// Where the totals go: see mailbox.py.
struct Tickets {
    int64_t vertices_box, vertices_stamp, faces_box, faces_stamp;
};

// One block turns the chunks' counts into exclusive prefix sums, with a warp for each range of chunks. It
// sends the totals first, so that the host can allocate meanwhile.
__device__ __forceinline__ void scan_chunks(const Index& index, Tickets to) {
    const int lane = threadIdx.x % 32, chunks = index.grid.chunks, each = (chunks + CHUNK - 1) / CHUNK * 32;
    const int first = each * (threadIdx.x / 32), end = min(first + each, chunks);
    Counts<int64_t> sum = {}, all;
#pragma unroll 8
    for (int chunk = first + lane; chunk < end; chunk += 32)
        sum.vertices += index.before_chunk[chunk].vertices, sum.faces += index.before_chunk[chunk].faces;
    sum = before_warp<int64_t>({warp_sum(sum.vertices), warp_sum(sum.faces)}, all);
    if (threadIdx.x == 0) {
        index.before_chunk[chunks] = all, index.header[0] = all.vertices, index.header[1] = all.faces;
        if (to.vertices_box)
            *reinterpret_cast<volatile int64_t*>(to.vertices_box) = to.vertices_stamp + all.vertices;
        if (to.faces_box) *reinterpret_cast<volatile int64_t*>(to.faces_box) = to.faces_stamp + all.faces;
    }
    constexpr int kInFlight = 4;
    for (int chunk = first + lane; chunk - lane < end;) {
        Counts<int> own[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
            const Counts<int64_t> wide =
                chunk + 32 * i < end ? index.before_chunk[chunk + 32 * i] : Counts<int64_t>{};
            own[i] = {int(wide.vertices), int(wide.faces)};
        }
#pragma unroll
        for (int i = 0; i < kInFlight; ++i, chunk += 32) {
            const int vertices = warp_scan(own[i].vertices), faces = warp_scan(own[i].faces);
            if (chunk < end)
                index.before_chunk[chunk] = {sum.vertices + vertices - own[i].vertices,
                                             sum.faces + faces - own[i].faces};
            sum.vertices += __shfl_sync(kAll, vertices, 31), sum.faces += __shfl_sync(kAll, faces, 31);
        }
    }
}

// A block owns one chunk at a time, and a thread one word of it. Most chunks miss the surface, and cost only
// one barrier. The last block to finish adds up the counts.
__global__ void __launch_bounds__(CHUNK, kResident / CHUNK)
    count(int64_t size, int depth, int height, int width, Bits per_depth, Bits per_height, Bits per_width,
          int64_t* memory, int64_t vertices_box, int64_t vertices_stamp, int64_t faces_box,
          int64_t faces_stamp) {
    const Grid grid = {size, depth, height, width, per_depth, per_height, per_width};
    const Index index(grid, memory);
    for (int chunk = blockIdx.x; chunk < grid.chunks; chunk += gridDim.x) {
        const Counts<unsigned> all = count_chunk(index, chunk);
        if (threadIdx.x == 0) index.before_chunk[chunk] = {all.vertices, all.faces};
    }
    bool is_last = false;
    if (threadIdx.x == 0) {
        __threadfence();
        is_last = atomicAdd(reinterpret_cast<Bits*>(index.header + 2), Bits(1)) == gridDim.x - 1;
        if (is_last) __threadfence();
    }
    if (__syncthreads_or(is_last)) scan_chunks(index, {vertices_box, vertices_stamp, faces_box, faces_stamp});
}

// One thread per field of the batch, and one for the end.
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

// Each lane supplies a word. The warp takes all the set bits in order, 32 at a time, and each lane calls
// visit(the bit's index among the warp's 2,048, is_real). Lanes that are left over get the last bit again,
// with is_real false.
template <typename Visit>
__device__ __forceinline__ void for_each_bit(Bits own, Visit visit) {
    const int lane = threadIdx.x % 32, through = warp_scan(ones(own)), before = through - ones(own);
    const int all = __shfl_sync(kAll, through, 31);
    for (int first = 0; first < all; first += 32) {
        const int n = min(first + lane, all - 1), owner = owner_of(n, through);
        const Bits bits = __shfl_sync(kAll, own, owner);
        visit(64 * owner + nth_bit(bits, n - __shfl_sync(kAll, before, owner)), first + lane < all);
    }
}

// A warp's output for 32 points, staged in shared memory so that the stores are coalesced.
struct Stage {
    uint2 edges[24];  // by the five bits of an edge: the step to its point, and the low half of its stencil
    // A face as in `Case`, with the lane from bit 16 and its point from bit 21. The last 32 entries take the
    // writes of lanes that have no face.
    unsigned faces[32 * 6];
    unsigned first_of_field[32];
    float coordinates[32 * 9];
};

// Thirty lanes write ten staged faces at a time, one corner each. The points of the warp begin at `first`.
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

// A warp owns `span` words, a power of two up to 32, and a lane one busy point at a time. So the lanes stay
// full however sparse the surface is.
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
    const int chunk = unsigned(word) / CHUNK;
    if (word >= grid.words || index.is_empty(chunk)) return;
    const Tally tally = lane < span ? index.tallies[word + lane] : Tally{};
    if (!__any_sync(kAll, tally.busy != 0)) return;
    vertices += 3 * (index.before_chunk[chunk].vertices + __shfl_sync(kAll, tally.before.vertices, 0));
    faces += 3 * (index.before_chunk[chunk].faces + __shfl_sync(kAll, tally.before.faces, 0));
    values += 64L * word;
#ifdef __CUDA_ARCH__
    // The next slice's vertex numbers are needed soon, and are not in cache yet.
    const Bits* above = index.quarters + 4L * min(word + lane + grid.area / 64, grid.words - 1);
    if (tally.busy) asm volatile("prefetch.global.L1 [%0];" : : "l"(above));
#endif
    const unsigned* bits = reinterpret_cast<const unsigned*>(index.inside + word);
    if (lane < 24)
        stage.edges[lane] = make_uint2(grid.to_corner(edge_of(lane).corner), stencil(edge_of(lane).axis));

    for_each_bit(tally.busy, [&](unsigned point, bool is_real) {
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
        write_faces(stage, all >> 16, index.from_chunk(chunk), 64 * (word - chunk * CHUNK), vertex_offsets,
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
    gradient(const T* __restrict__ values, T level, int64_t size, int depth, int height, int width,
             Bits per_depth, Bits per_height, Bits per_width, int64_t* __restrict__ memory,
             const float* __restrict__ grad, unsigned room, T* __restrict__ grad_values, int span) {
    const Grid grid = {size, depth, height, width, per_depth, per_height, per_width};
    const Index index(grid, memory);
    const int lane = threadIdx.x % 32, word = (blockIdx.x * (Threads / 32) + threadIdx.x / 32) * span;
    if (64L * word >= grid.size) return;
    const Bits near = lane < span ? index.near_surface(word + lane) : 0;
    const int chunk = unsigned(word) / CHUNK, count = min(int64_t(64) * span, grid.size - int64_t(64) * word);
    grad_values += 64L * word;
    for (int i = lane; i < count / 4; i += 32) reinterpret_cast<Four<T>*>(grad_values)[i] = {};
    if (lane < count % 4) grad_values[count - 1 - lane] = 0;
    __syncwarp();
    for_each_bit(near, [&](int point, bool is_real) {
        if (is_real)
            grad_values[point] =
                index.gradient(values, level, chunk, 64 * (word - chunk * CHUNK) + point, grad, room);
    });
}
