// The nearest points in any dimension, by brute force. It is tiled like a matrix product: a block passes a
// cloud through shared memory, a warp owns eight queries, and a lane measures four points against each. The
// distances go from registers straight into the queries' shortlists, and are never stored.
#include "chunks.h"
#include "shortlist.h"

using clouds::add_square;

constexpr int kBlock = 256;
constexpr int kQueryBits = 6, kQueries = 1 << kQueryBits, kOwnQueries = kQueries / (kBlock / 32);
constexpr int kOwnPoints = 4, kPoints = 32 * kOwnPoints;
constexpr int kAxes = 32;            // in shared memory at a time
constexpr int kRow = kAxes / 4 + 1;  // an odd number of float4, against bank conflicts

// Four axes of a point, padded with zeros.
__device__ __forceinline__ float4 load_quad(const float* from, int axes) {
    return make_float4(from[0], axes > 1 ? from[1] : 0.0f, axes > 2 ? from[2] : 0.0f,
                       axes > 3 ? from[3] : 0.0f);
}

// One thread's share of a tile of points, on its way to shared memory. Rows past the end are at infinity.
template <int Capacity>
struct Share {
    static constexpr int kQuads = kAxes / 4, kStep = kBlock / kQuads;
    float4 quads[Capacity / kStep];

    __device__ __forceinline__ void load(const float* points, int rows, int dims, int first_axis) {
        const int axis = first_axis + threadIdx.x % kQuads * 4;
        const bool is_aligned = dims % 4 == 0 && reinterpret_cast<uintptr_t>(points) % sizeof(float4) == 0;
#pragma unroll
        for (int i = 0; i < Capacity / kStep; ++i) {
            const int row = threadIdx.x / kQuads + i * kStep;
            quads[i] = make_float4(row < rows ? 0.0f : __uint_as_float(kInfinityBits), 0.0f, 0.0f, 0.0f);
            if (row >= rows || axis >= dims) continue;
            const float* from = points + int64_t(row) * dims + axis;
            quads[i] = is_aligned ? *reinterpret_cast<const float4*>(from) : load_quad(from, dims - axis);
        }
    }

    // Axes 0 and 1 are swapped, because a squared distance starts with axis 1.
    __device__ __forceinline__ void store(float4 (&tile)[Capacity][kRow], int first_axis) const {
        const int quad = threadIdx.x % kQuads;
#pragma unroll
        for (int i = 0; i < Capacity / kStep; ++i) {
            const float4 v = quads[i];
            tile[threadIdx.x / kQuads + i * kStep][quad] =
                first_axis + quad ? v : make_float4(v.y, v.x, v.z, v.w);
        }
    }
};

// Each lane offers its nearest point of a tile, then the next, until no lane's would get in.
template <int Rows>
__device__ __forceinline__ void offer_nearest_first(Shortlist<Rows>& list, const float (&sums)[4],
                                                    int first) {
    uint32_t left[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) left[i] = __float_as_uint(sums[i]);
#pragma unroll 1
    while (true) {
        const uint32_t least = min(min(left[0], left[1]), min(left[2], left[3]));
        const int nearest = left[0] == least ? 0 : left[1] == least ? 1 : left[2] == least ? 2 : 3;
        const Key key = {uint32_t(first + 32 * nearest + lane_id()), least};
        if (!__any_sync(kAll, key < list.cutoff())) return;
        list.offer(key);
#pragma unroll
        for (int i = 0; i < 4; ++i) left[i] = i == nearest ? kInfinityBits : left[i];
    }
}

// gridDim.y blocks share a cloud's points, and each writes a part's results: [total, gridDim.y, k].
template <int Rows>
__global__ void __launch_bounds__(kBlock, Rows == 1 ? 3 : 2)
    scan_tiles(const float* points, const int64_t* bounds, int size, const float* queries,
               const int64_t* query_bounds, int query_size, int count, int k, float* dist2, int* idx,
               int dims) {
    __shared__ float4 point_tile[kPoints][kRow], query_tile[kQueries][kRow];
    // A block owns kQueries queries of one cloud. A ragged batch's blocks are numbered as in chunks.h.
    const int each = (query_size + kQueries - 1) / kQueries;
    const int cloud = query_bounds ? cloud_of_chunk(query_bounds, query_size, count, blockIdx.x, kQueryBits)
                                   : blockIdx.x / each;
    const clouds::Span span = clouds::span_of(bounds, size, cloud);
    const clouds::Span own = clouds::span_of(query_bounds, query_size, cloud);
    const int first_block = query_bounds ? first_chunk_of(own, cloud, kQueryBits) : cloud * each;
    const int64_t skipped = (int64_t(blockIdx.x) - first_block) * kQueries;
    if (skipped < 0 || skipped >= own.length) return;
    const int64_t first_query = own.begin + skipped;
    const int rows = min(int(own.length - skipped), kQueries), first_row = threadIdx.x / 32 * kOwnQueries;
    // The shuffle tells the compiler that the warp does not diverge.
    const int mine = __shfl_sync(kAll, min(rows - first_row, kOwnQueries), 0);

    Shortlist<Rows> lists[kOwnQueries];
    int done = 0;
    do {
#pragma unroll 1
        for (int j = 0; j < mine; ++j) lists[j].start(done, k);
        for (int first = blockIdx.y * kPoints; first < span.length; first += gridDim.y * kPoints) {
            float sums[kOwnQueries][kOwnPoints] = {};
            for (int axis = 0; axis < dims; axis += kAxes) {
                const int quads = (min(dims - axis, kAxes) + 3) / 4;
                Share<kPoints> of_points;
                Share<kQueries> of_queries;
                of_points.load(points + (span.begin + first) * dims, span.length - first, dims, axis);
                of_queries.load(queries + first_query * dims, rows, dims, axis);
                __syncthreads();
                of_points.store(point_tile, axis);
                of_queries.store(query_tile, axis);
                __syncthreads();
                for (int quad = 0; quad < (mine > 0 ? quads : 0); ++quad) {
                    float4 p[kOwnPoints];
#pragma unroll
                    for (int i = 0; i < kOwnPoints; ++i) p[i] = point_tile[32 * i + lane_id()][quad];
#pragma unroll
                    for (int j = 0; j < kOwnQueries; ++j) {
                        const float4 q = query_tile[first_row + j][quad];
#pragma unroll
                        for (int i = 0; i < kOwnPoints; ++i) {
                            const float sum = add_square(add_square(sums[j][i], p[i].x - q.x), p[i].y - q.y);
                            sums[j][i] = add_square(add_square(sum, p[i].z - q.z), p[i].w - q.w);
                        }
                    }
                }
            }
            // The sums move up a place each turn, so that this loop is compiled once and they stay in
            // registers.
#pragma unroll 1
            for (int j = 0; j < mine; ++j) {
                Shortlist<Rows> list = lists[j];
                offer_nearest_first(list, sums[0], first);
#pragma unroll
                for (int later = 1; later < kOwnQueries; ++later) {
#pragma unroll
                    for (int i = 0; i < kOwnPoints; ++i) sums[later - 1][i] = sums[later][i];
                }
                lists[j] = list;
            }
        }
#pragma unroll 1
        for (int j = 0; j < mine; ++j) {
            const int64_t slot = ((first_query + first_row + j) * gridDim.y + blockIdx.y) * k + done;
            lists[j].write(dist2 + slot, idx + slot);
        }
    } while (Rows == kMostRows && k - (done += Shortlist<Rows>::kCapacity) > 0);
}

// A warp picks a query's k nearest from the `found` that its parts hold.
template <int Rows>
__global__ void merge_parts(const float* part_dist2, const int* part_idx, int found, int k, float* dist2,
                            int* idx, int64_t total) {
    const int64_t query = global_warp_id();
    if (query >= total) return;
    Shortlist<Rows> list;
    int done = 0;
    do {
        list.start(done, k);
        for (int first = 0; first < found; first += 32) {
            const int64_t slot = query * found + first + lane_id();
            list.offer(first + lane_id() < found ? Key::of(part_dist2[slot], part_idx[slot]) : Key::none());
        }
        list.write(dist2 + query * k + done, idx + query * k + done);
    } while (Rows == kMostRows && k - (done += list.kCapacity) > 0);
}
