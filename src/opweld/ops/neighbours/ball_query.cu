// Ball query: the k lowest indices within a radius. Small clouds use `scan_clouds` alone. Large ones use
// `build_grids`, then `search_grids`. `limit` is the squared radius. A row with fewer than k hits is padded
// with its first index if `repeats` is set, and otherwise with -1.
//
// `Wide` points have more than three coordinates, and `scan_wide` is their brute force. Grids use the first
// three, whose distance is a lower bound of the whole distance.
#include "cells.h"
#include "hit_row.h"

using clouds::Point;
using clouds::Span;

constexpr int kTile = 1024;  // points that a block takes between two barriers
constexpr int kScanWarps = 8;

__device__ __forceinline__ void finish(HitRow row, int marks, bool repeats) {
    if (!repeats) row.first = -1;
    row.finish(marks);
}

// The position of the set bit that has `rank` set bits below it.
__device__ __forceinline__ int select_bit(unsigned bits, int rank) {
    int position = 0;
#pragma unroll
    for (int width = 16; width > 0; width /= 2) {
        const int below = __popc((bits >> position) & ((1u << width) - 1));
        if (rank >= below) {
            rank -= below;
            position += width;
        }
    }
    return position;
}

// Which of 32 packed points are in range. Four points are three 16-byte loads that the warp shares.
__device__ __forceinline__ unsigned hits_among(const float4* packed, Point centre, float limit) {
    unsigned hits = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const float4 a = packed[3 * i], b = packed[3 * i + 1], c = packed[3 * i + 2];
        const Point four[4] = {{a.x, a.y, a.z}, {a.w, b.x, b.y}, {b.z, b.w, c.x}, {c.y, c.z, c.w}};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            if (clouds::squared_distance(four[j], centre) < limit) hits |= 1u << (4 * i + j);
        }
    }
    return hits;
}

// Brute force. A block owns 32 centres and walks their cloud a tile at a time, in two phases. First each lane
// takes a centre and each warp 32 points, which gives a 32-bit mask of hits for nine instructions per point,
// with no divergence. Then each warp takes a centre and each lane an output slot, and the lane finds its hit
// in those masks.
template <typename Bound>
__global__ void __launch_bounds__(32 * kScanWarps)
    scan_clouds(const float* points, const Bound* bounds, int size, const float* centres,
                const Bound* centre_bounds, int centre_size, int count, float limit, int k, int marks,
                bool repeats, int* idx, int64_t queries) {
    constexpr int kRows = 32 / kScanWarps;
    __shared__ float4 tile[kTile * 3 / 4];
    __shared__ unsigned words[32][33];
    const int lane = lane_id(), own_warp = threadIdx.x / 32;
    const int64_t block_end = min(queries, (blockIdx.x + int64_t(1)) * 32);

    // One turn for each cloud that the 32 centres belong to.
    for (int64_t query = blockIdx.x * int64_t(32); query < block_end;) {
        const int cloud = clouds::cloud_of(centre_bounds, centre_size, count, query);
        const Span span = clouds::span_of(bounds, size, cloud),
                   own = clouds::span_of(centre_bounds, centre_size, cloud);
        const int active = int(max(query + 1, min(block_end, own.begin + own.length)) - query);
        const Point centre = clouds::load_point(centres, query + min(lane, active - 1));
        HitRow rows[kRows];
#pragma unroll
        for (int r = 0; r < kRows; ++r) rows[r] = {idx + (query + own_warp + r * kScanWarps) * k, k};

        for (int start = 0; start < span.length; start += kTile) {
            const int length = min(kTile, span.length - start);
            const float* source = points + 3 * (span.begin + start);
#pragma unroll
            for (int turn = 0; turn < 3 * kTile / (32 * kScanWarps); ++turn) {
                const int i = turn * 32 * kScanWarps + threadIdx.x;
                reinterpret_cast<float*>(tile)[i] = i < 3 * length ? source[i] : __int_as_float(0x7fc00000);
            }
            __syncthreads();

            // When most points are in range, each warp's first word is enough.
            int used = (length + 31) / 32;
            words[lane][own_warp] = hits_among(tile + 24 * own_warp, centre, limit);
            __syncthreads();
            int early = 0;
#pragma unroll
            for (int word = 0; word < kScanWarps; ++word) early += __popc(words[lane][word]);
            if (__all_sync(kAll, early >= k)) used = kScanWarps;
            for (int word = own_warp + kScanWarps; word < used; word += kScanWarps) {
                words[lane][word] = hits_among(tile + 24 * word, centre, limit);
            }
            __syncthreads();

            bool done = true;
#pragma unroll
            for (int r = 0; r < kRows; ++r) {
                const int member = own_warp + r * kScanWarps;
                if (member >= active) continue;
                const unsigned hits = lane < used ? words[member][lane] : 0;
                const int ends = warp_scan(__popc(hits)), total = __shfl_sync(kAll, ends, 31);
                for (int taken = 0; taken < total && !rows[r].full(); taken += 32) {
                    const int item = taken + lane, word = owner_of(item, ends);
                    const int rank = item - __shfl_sync(kAll, ends - __popc(hits), word);
                    rows[r].append(item < total,
                                   start + 32 * word + select_bit(__shfl_sync(kAll, hits, word), rank));
                }
                done &= rows[r].full();
            }
            if (__syncthreads_and(done)) break;
        }
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
            if (own_warp + r * kScanWarps < active) finish(rows[r], marks, repeats);
        }
        query += active;
    }
}

// Brute force in any dimension. A block owns 32 centres and walks their cloud 256 points at a time, whose
// coordinates pass through shared memory 4 * QUADS axes at a time. A warp owns four centres, and a lane eight
// of the points, so twelve 16-byte loads feed 256 additions.
template <typename Bound, int QUADS>
__global__ void __launch_bounds__(32 * kScanWarps, 2)
    scan_wide(const float* points, const Bound* bounds, int size, const float* centres,
              const Bound* centre_bounds, int centre_size, int count, float limit, int k, int marks,
              bool repeats, int* idx, int64_t queries, int dims) {
    constexpr int kRows = 32 / kScanWarps, kEach = 8, kPoints = 32 * kEach, kAxes = 4 * QUADS;
    constexpr int kRowsPerTurn = 32 * kScanWarps / kAxes;
    // The points, then the centres. Rows of an odd length avoid bank conflicts.
    __shared__ float4 tile[kPoints + 32][QUADS | 1];
    const int lane = lane_id(), own_warp = threadIdx.x / 32;
    const int64_t block_end = min(queries, (blockIdx.x + int64_t(1)) * 32);

    // The first two axes are swapped and the last is followed by zeros, so that a distance is one chain of
    // additions. Rows past `length` are zeros.
    const auto stage = [&](auto& values, const float* source, int length, int first_axis) {
        const int axis = first_axis + threadIdx.x % kAxes, row = threadIdx.x / kAxes;
        source += int64_t(row) * dims + (axis < 2 ? 1 - axis : axis);
#pragma unroll
        for (int turn = 0; turn < sizeof(values) / sizeof(float);
             ++turn, source += int64_t(kRowsPerTurn) * dims)
            values[turn] = axis < dims && row + turn * kRowsPerTurn < length ? *source : 0;
    };
    const auto place = [&](const auto& values, int first_row) {
#pragma unroll
        for (int turn = 0; turn < sizeof(values) / sizeof(float); ++turn) {
            const int row = first_row + threadIdx.x / kAxes + turn * kRowsPerTurn;
            if (row < kPoints + 32) reinterpret_cast<float*>(tile[row])[threadIdx.x % kAxes] = values[turn];
        }
    };

    // One turn for each cloud that the 32 centres belong to.
    for (int64_t query = blockIdx.x * int64_t(32); query < block_end;) {
        const int cloud = clouds::cloud_of(centre_bounds, centre_size, count, query);
        const Span span = clouds::span_of(bounds, size, cloud),
                   own = clouds::span_of(centre_bounds, centre_size, cloud);
        const int active = int(max(query + 1, min(block_end, own.begin + own.length)) - query);
        HitRow rows[kRows];
#pragma unroll
        for (int r = 0; r < kRows; ++r) rows[r] = {idx + (query + own_warp * kRows + r) * k, k};

        // The next stage is on its way from global memory while this one is added up.
        float next_points[kPoints / kRowsPerTurn], next_centres[(32 + kRowsPerTurn - 1) / kRowsPerTurn];
        const auto fetch = [&](int start, int first_axis) {
            stage(next_points, points + (span.begin + start) * dims, span.length - start, first_axis);
            stage(next_centres, centres + query * dims, active, first_axis);
        };
        fetch(0, 0);
        bool done = false;
        for (int start = 0; start < span.length; start += kPoints) {
            if (__syncthreads_and(done)) break;
            float sums[kRows][kEach] = {};
            for (int first_axis = 0; first_axis < dims; first_axis += kAxes) {
                if (first_axis) __syncthreads();
                place(next_points, 0), place(next_centres, kPoints);
                __syncthreads();
                const bool is_last = first_axis + kAxes >= dims;
                fetch(is_last ? start + kPoints : start, is_last ? 0 : first_axis + kAxes);
#pragma unroll 1
                for (int quad = 0; quad < QUADS && first_axis + 4 * quad < dims; ++quad) {
                    float4 c[kRows];
#pragma unroll
                    for (int r = 0; r < kRows; ++r) c[r] = tile[kPoints + own_warp * kRows + r][quad];
#pragma unroll
                    for (int i = 0; i < kEach; ++i) {
                        const float4 p = tile[32 * i + lane][quad];
#pragma unroll
                        for (int r = 0; r < kRows; ++r) sums[r][i] = clouds::add_squares(sums[r][i], p, c[r]);
                    }
                }
            }
            done = true;
#pragma unroll
            for (int r = 0; r < kRows; ++r) {
                if (own_warp * kRows + r >= active) continue;
                unsigned hits = 0;
#pragma unroll
                for (int i = 0; i < kEach; ++i) hits |= unsigned(sums[r][i] < limit) << i;
                if (__any_sync(kAll, hits)) {
#pragma unroll 1
                    for (int index = start + lane; index < start + kPoints && !rows[r].full();
                         index += 32, hits /= 2)
                        rows[r].append(hits & 1 && index < span.length, index);
                }
                done &= rows[r].full();
            }
        }
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
            if (own_warp * kRows + r < active) finish(rows[r], marks, repeats);
        }
        query += active;
    }
}

// A bucket of one chunk: where its points start, how many they are, and if `Boxed` the box around them. In a
// dense scan they are a piece of one ring, which most of the balls that touch the cell miss.
template <bool Boxed>
struct alignas(8) Bucket {
    // The box's first and last slabs are in the high bits. Bit fields would be unpacked at the load, and a
    // search would then wait for the bucket that it looks up ahead.
    static constexpr int kBits = 23;
    uint32_t first, second;

    __device__ __forceinline__ static Bucket of(uint32_t start, uint32_t length, uint32_t slabs) {
#pragma unroll
        for (int axis = 0; Boxed && axis < 3; ++axis) {
            start |= uint32_t((__ffs(slabs >> 8 * axis) - 1) & 7) << (kBits + 3 * axis);
            length |= uint32_t((31 - __clz(slabs << (24 - 8 * axis))) & 7) << (kBits + 3 * axis);
        }
        return {start, length};
    }

    __device__ __forceinline__ int start() const { return Boxed ? first % (1u << kBits) : first; }

    // Zero if the ball misses the box.
    __device__ __forceinline__ int length(const cells::Offset& centre) const {
        if (!Boxed) return second;
        return centre.reaches(first >> kBits, second >> kBits) ? second % (1u << kBits) : 0;
    }
};

// A block owns a chunk of 2^chunk_bits consecutive rows, from any clouds, and counting-sorts it into a hashed
// grid of its own. So one launch builds everything, and nothing needs clearing first. `scratch` gets (x, y,
// z, row) for each row, then the buckets. A bucket's points are sorted by tile, which lets a search leave it
// early. The counters, and with `Boxed` the slab masks, are in shared memory if `Shared`, and otherwise at
// the end of `scratch`.
template <bool Shared, bool Boxed>
__global__ void __launch_bounds__(kTile)
    build_grids(const float* points, int dims, double scale, int64_t rows, int chunk_bits, int bucket_bits,
                float* scratch) {
    extern __shared__ int shared_counters[];
    __shared__ int placed;
    const int64_t first_row = int64_t(blockIdx.x) << chunk_bits;
    const int64_t first_bucket = int64_t(blockIdx.x) << bucket_bits;
    const int length = int(min(rows - first_row, int64_t(1) << chunk_bits)), buckets = 1 << bucket_bits;
    float4* sorted = reinterpret_cast<float4*>(scratch);
    auto* ranges = reinterpret_cast<Bucket<Boxed>*>(sorted + rows);
    int* spill = reinterpret_cast<int*>(ranges + (int64_t(gridDim.x) << bucket_bits));
    int* counters = Shared ? shared_counters : spill + (Boxed ? 2 : 1) * first_bucket;
    const auto load = [&](int i) {
        return i < length ? clouds::load_point(points + (first_row + i) * dims, 0)
                          : Point{__int_as_float(0x7fc00000), 0, 0};
    };
    const auto counter = [&](Point p) {
        return counters + cells::bucket(cells::containing(p, scale), bucket_bits);
    };

    Point p = load(threadIdx.x);
    for (int b = threadIdx.x; b < (Boxed ? 2 : 1) * buckets; b += kTile) counters[b] = 0;
    if (threadIdx.x == 0) placed = 0;
    __syncthreads();
    for (int start = 0; start < length; start += kTile) {
        const Point next = load((start + kTile < length ? start + kTile : 0) + threadIdx.x);
        if (clouds::is_finite(p)) {
            atomicAdd(counter(p), 1);
            if (Boxed) atomicOr(counter(p) + buckets, int(cells::slabs(p, scale)));
        }
        p = next;
    }
    __syncthreads();

    // Buckets may lie in any order, so each warp just claims room for its own.
    int mine = 0;
    for (int b = threadIdx.x; b < buckets; b += kTile) mine += counters[b];
    const int ends = warp_scan(mine);
    int position = __shfl_sync(kAll, lane_id() == 31 ? atomicAdd(&placed, ends) : 0, 31) + ends - mine;
    for (int b = threadIdx.x; b < buckets; b += kTile) {
        const int members = counters[b];
        ranges[first_bucket + b] = Bucket<Boxed>::of(position, members, Boxed ? counters[buckets + b] : 0);
        counters[b] = position;
        position += members;
    }

    for (int start = 0; start < length; start += kTile) {
        const Point next = load(start + kTile + threadIdx.x);
        int* own = counter(p);
        __syncthreads();
        if (clouds::is_finite(p)) {
            const float row = __uint_as_float(uint32_t(first_row + start + threadIdx.x));
            sorted[first_row + atomicAdd(own, 1)] = make_float4(p.x, p.y, p.z, row);
        }
        p = next;
    }
}

// The lowest indices that a warp has found, sorted, one per lane. Only indices below `cutoff` can still get
// in.
struct Lowest {
    int wanted, best, cutoff;

    __device__ __forceinline__ void insert(bool hit, int index) {
        unsigned hits = __ballot_sync(kAll, hit && index < cutoff);
        if (!hits) return;
        for (; hits; hits &= hits - 1) {
            const int value = __shfl_sync(kAll, index, __ffs(hits) - 1);
            const int below = __shfl_up_sync(kAll, best, 1);
            best = max(min(best, value), lane_id() ? below : 0);
        }
        cutoff = __shfl_sync(kAll, best, wanted - 1);
    }
};

// One centre's ball, among the indices of its cloud from `next` on.
template <bool Wide>
struct Ball {
    Point centre;
    float limit;
    Span span;
    int next;
    const float *points, *whole_centre;
    int dims;

    // `p` is the first three coordinates in a row of the batch.
    __device__ __forceinline__ bool holds(Point p, int64_t row) const {
        float sum = clouds::squared_distance(p, centre);
        if (Wide && sum < limit) {
#pragma unroll
            for (int axis = 3; axis < MOST_GRIDDED; ++axis) {
                if (axis < dims)
                    sum = clouds::add_square(sum, points[row * dims + axis] - whole_centre[axis]);
            }
        }
        return sum < limit;
    }
};

// Each lane brings one bucket. Their points form a single list, which the warp works through.
struct Candidates {
    const float4* sorted;
    int ends, total, offset;
    int chunk_start;  // the first index of this lane's chunk
    int cursor = 0;

    __device__ __forceinline__ Candidates(const float4* sorted, int start, int length, int chunk_start)
        : sorted(sorted),
          ends(warp_scan(length)),
          total(__shfl_sync(kAll, ends, 31)),
          offset(start - (ends - length)),
          chunk_start(chunk_start) {}

    // A point keeps the low 32 bits of its row, and lies within a chunk of the cloud.
    static __device__ __forceinline__ int64_t row_of(float4 p, Span span) {
        return span.begin + int(__float_as_uint(p.w) - uint32_t(span.begin));
    }

    // Tests the next `Count` points per lane, with all their loads in flight together.
    template <int Count, bool Wide>
    __device__ __forceinline__ void test(const Ball<Wide>& ball, Lowest& lowest) {
        int items[Count], owners[Count], indices[Count];
        float4 p[Count];
        bool hits[Count], any = false;
#pragma unroll
        for (int u = 0; u < Count; ++u) items[u] = min(cursor + 32 * u + lane_id(), total - 1);
        find_owners(items, ends, owners);
#pragma unroll
        for (int u = 0; u < Count; ++u) items[u] += __shfl_sync(kAll, offset, owners[u]);
#pragma unroll
        for (int u = 0; u < Count; ++u) p[u] = sorted[items[u]];
#pragma unroll
        for (int u = 0; u < Count; ++u, cursor += 32) {
            indices[u] = int(__float_as_uint(p[u].w) - uint32_t(ball.span.begin));
            hits[u] = ball.holds({p[u].x, p[u].y, p[u].z}, Wide ? row_of(p[u], ball.span) : 0) &
                      (cursor + lane_id() < total) & (indices[u] >= ball.next);
            any |= hits[u];
        }
        if (Count == 1 || __any_sync(kAll, any)) {
#pragma unroll
            for (int u = 0; u < Count; ++u) lowest.insert(hits[u], indices[u]);
        }
        if (cursor >= total || lowest.cutoff == ball.span.length) return;

        // If the last point's tile is past the cutoff, so is the rest of its bucket; likewise for its chunk.
        const int owner = owners[Count - 1], bucket_end = __shfl_sync(kAll, ends, owner);
        const bool chunk_is_past = __shfl_sync(kAll, chunk_start, owner) >= lowest.cutoff;
        const bool tile_is_past =
            indices[Count - 1] - int(__float_as_uint(p[Count - 1].w) % kTile) >= lowest.cutoff;
        cursor = __shfl_sync(kAll, chunk_is_past ? total : tile_is_past ? bucket_end : cursor, 31);
    }
};

// A warp owns a centre. Its 32 lanes look up the centre's eight cells in four chunks at once, and then split
// the points in them evenly. Once the warp has enough hits, the highest one is a cutoff, past which it skips
// buckets and whole chunks. So a full ball costs little however dense the cloud is, and a sparse one costs a
// look-up per chunk. The launch bounds ask for 64 registers: with fewer, the loads no longer overlap.
template <typename Bound, bool Boxed, bool Wide = false>
__global__ void __launch_bounds__(128, 8)
    search_grids(const float* points, const Bound* bounds, int size, const float* centres,
                 const Bound* centre_bounds, int centre_size, int count, float limit, int k, int marks,
                 bool repeats, int* idx, int64_t queries, int dims, double scale, int64_t rows,
                 int chunk_bits, int bucket_bits, const float* scratch) {
    const float4* sorted = reinterpret_cast<const float4*>(scratch);
    const auto* ranges = reinterpret_cast<const Bucket<Boxed>*>(sorted + rows);
    const int64_t query = global_warp_id();
    if (query >= queries) return;
    const int lane = lane_id();
    const Span span =
        clouds::span_of(bounds, size, clouds::cloud_of(centre_bounds, centre_size, count, query));
    if (!Wide) dims = 3;  // so that the compiler knows
    Ball<Wide> ball{
        clouds::load_point(centres + query * dims, 0), limit, span, 0, points, centres + query * dims, dims};
    HitRow row{idx + query * k, k};

    // Scan the cloud directly while it yields a hit for every 32 points.
    for (; ball.next < span.length && !row.full() && ball.next / 32 <= row.found; ball.next += 32) {
        const int i = ball.next + lane;
        const int64_t at = span.begin + min(i, span.length - 1);
        const Point p = clouds::load_point(points + at * dims, 0);
        row.append(i < span.length && ball.holds(p, at), i);
    }
    if (!clouds::is_finite(ball.centre)) ball.next = span.length;

    const cells::Neighbourhood around(ball.centre, scale);
    const uint32_t bucket = cells::bucket(around.corner(lane % 8), bucket_bits);
    const cells::Offset offset = around.offset(lane % 8);
    const bool touched = around.touches(lane % 8);
    while (ball.next < span.length && !row.full()) {  // up to 32 hits per round
        Lowest lowest{min(k - row.found, 32), span.length, span.length};
        const int64_t first_chunk = (span.begin + ball.next) >> chunk_bits;
        const int origin = int((first_chunk << chunk_bits) - span.begin);  // the index at which it starts
        const auto* own_ranges = ranges + (first_chunk << bucket_bits) + bucket;
        const float4* from_origin = sorted + (first_chunk << chunk_bits);
        const auto look_up = [&](int chunk) {
            const bool useful = touched && origin + (chunk << chunk_bits) < lowest.cutoff;
            return useful ? own_ranges[int64_t(chunk) << bucket_bits] : Bucket<Boxed>{};
        };

        Bucket<Boxed> ahead = look_up(lane / 8);
        for (int first = 0; origin + (first << chunk_bits) < lowest.cutoff; first += 4) {
            const int chunk = first + lane / 8;
            const Bucket<Boxed> range = ahead;
            ahead = look_up(chunk + 4);
            Candidates list(from_origin, (chunk << chunk_bits) + range.start(), range.length(offset),
                            origin + (chunk << chunk_bits));
            while (list.total - list.cursor > 64) list.test<4>(ball, lowest);
            if (list.total - list.cursor > 32) list.test<2>(ball, lowest);
            if (list.total - list.cursor > 0) list.test<1>(ball, lowest);
        }
        row.append(lowest.best < span.length, lowest.best);
        ball.next = lowest.cutoff + 1;
    }
    finish(row, marks, repeats);
}
