// The three nearest points to each query: by brute force for small clouds, else through box_tree.h's tree.
#include "box_tree.h"
#include "warp.h"

using namespace box_tree;
using clouds::Point;
using clouds::Span;

// Where one query's answer goes. `base` is added to each index, and `missing` stands for an absent one.
struct Results {
    float* dist2;
    int* idx;
    int missing, base;
};

// A neighbour. A distance's bits order as it does, and with the index below them one comparison settles ties
// too.
struct Key {
    uint32_t index, distance;

    __device__ __forceinline__ static Key of(float distance, int index) {
        return {uint32_t(index), __float_as_uint(distance)};
    }
    __device__ __forceinline__ static Key none() { return {0, kInfinityBits}; }
    __device__ __forceinline__ uint64_t bits() const { return uint64_t(distance) << 32 | index; }
    __device__ __forceinline__ bool operator<(Key other) const { return bits() < other.bits(); }
};

// The best three so far. NaN and infinity never get in.
struct Nearest {
    Key first = Key::none(), second = Key::none(), third = Key::none();

    __device__ __forceinline__ void offer(Key key) {
        const bool beats_first = key < first, beats_second = key < second;
        if (key < third) third = key;
        if (beats_second) third = second, second = key;
        if (beats_first) second = first, first = key;
    }

    // The bits of the third least distance that four neighbouring lanes have between them.
    __device__ __forceinline__ uint32_t third_distance_of_four() const {
        uint32_t a = first.distance, b = second.distance, c = third.distance;
#pragma unroll
        for (int step = 1; step < 4; step *= 2) {
            const uint32_t x = __shfl_xor_sync(warp::kAll, a, step), y = __shfl_xor_sync(warp::kAll, b, step);
            c = min(min(c, __shfl_xor_sync(warp::kAll, c, step)), min(max(a, y), max(b, x)));
            b = min(max(a, x), min(b, y));
            a = min(a, x);
        }
        return c;
    }

    // Writes the best three of a team of at least four lanes, a lane each.
    __device__ __forceinline__ void merge_and_write(int team, bool wanted, const Results& results) {
        const int member = threadIdx.x & (team - 1);
        uint64_t own = 0;
#pragma unroll
        for (int j = 0; j < 3; ++j) {
            uint64_t best = first.bits();
            for (int step = 1; step < team; step *= 2)
                best = min(best, __shfl_xor_sync(warp::kAll, best, step));
            if (member == j) own = best;
            if (first.bits() != best) continue;
            first = second;
            second = third;
        }
        if (!wanted || member >= 3) return;
        results.dist2[member] = __uint_as_float(uint32_t(own >> 32));
        results.idx[member] =
            results.base + (own == Key::none().bits() ? results.missing : int(uint32_t(own)));
    }
};

// Brute force. 2^team_bits lanes share a query, so that few queries still fill the GPU.
template <typename Bound>
__global__ void scan_clouds(const float* points, const Bound* bounds, int size, const float* queries,
                            const Bound* query_bounds, int query_size, int count, int missing,
                            bool global_indices, float* dist2, int* idx, int64_t total, int team_bits) {
    const int team = 1 << team_bits, member = threadIdx.x % team;
    const int64_t wanted = (blockIdx.x * int64_t(blockDim.x) + threadIdx.x) >> team_bits,
                  query = min(wanted, total - 1);
    const Span span = clouds::span_of(bounds, size, clouds::cloud_of(query_bounds, query_size, count, query));
    const Point q = clouds::load_point(queries, query);
    const float* cloud = points + 3 * span.begin;
    Nearest nearest;
#pragma unroll 4
    for (int i = member; i < span.length; i += team) {
        nearest.offer(Key::of(clouds::squared_distance(clouds::load_point(cloud, i), q), i));
    }
    const Results results{dist2 + 3 * query, idx + 3 * query, missing, global_indices ? int(span.begin) : 0};
    nearest.merge_and_write(team, wanted < total, results);
}

// Four lanes own a query and walk the tree nearest box first: a lane measures one box of a family, or a
// quarter of a leaf, so that loads are whole cache lines. A lane keeps the best three points that it has seen
// itself, and a stack of its own boxes that wait. A waiting box is one word: its level, its distance rounded
// down, and its lane. The least word of the four is the box to enter next, and the rest of its number is that
// of the last one.
template <typename Bound>
__global__ void search_boxes(const Bound* bounds, int size, const float* queries, const Bound* query_bounds,
                             int query_size, int count, int missing, bool global_indices, float* dist2,
                             int* idx, int64_t total, const float* trees, int64_t nodes_at) {
    constexpr uint32_t kNothing = 0xf0000000u;
    extern __shared__ uint32_t stacks[];
    const int member = threadIdx.x % 4;
    const int64_t wanted = (blockIdx.x * int64_t(blockDim.x) + threadIdx.x) / 4,
                  query = min(wanted, total - 1);
    const int cloud = clouds::cloud_of(query_bounds, query_size, count, query);
    const Span span = clouds::span_of(bounds, size, cloud);
    const Layout tree(span, cloud);
    const Point q = clouds::load_point(queries, query);
    const float4* points = reinterpret_cast<const float4*>(trees) + tree.first_point + member;
    const Box* boxes = reinterpret_cast<const Box*>(trees + nodes_at);
    Nearest nearest;
    uint32_t bar = kInfinityBits;  // the third least distance of the four lanes together

    uint32_t* stack = stacks + threadIdx.x;
    uint32_t top = kNothing;
    const auto pop = [&] {
        stack -= blockDim.x;
        top = *stack;
    };
    int level = span.length && clouds::is_finite(q) ? tree.top + 1 : -1, box = 0;
    while (__any_sync(warp::kAll, level >= 0)) {
        // Those at a leaf wait for the rest, so that the costly step is taken with all lanes busy.
        const bool descending = __any_sync(warp::kAll, level > 0);
        if (level > 0) {
            const Box child = boxes[tree.slot(level - 1, 4 * box + member)];
            const auto gap = [&](int axis, float at) {
                return fmaxf(fmaxf(child.low[axis] - at, at - child.high[axis]), 0.0f);
            };
            const float distance = clouds::squared_length(gap(0, q.x), gap(1, q.y), gap(2, q.z));
            if (__float_as_uint(distance) <= bar && Key::of(distance, child.lowest_index) < nearest.third) {
                *stack = top;
                stack += blockDim.x;
                top = uint32_t(level - 1) << 28 | __float_as_uint(distance) >> 5 << 2 | member;
            }
        }
        if (!descending) {
            if (level == 0) {
                const float4* leaf = points + box * kLeaf;
#pragma unroll
                for (int j = 0; j < kLeaf; j += 4) {
                    const float4 p = leaf[j];
                    nearest.offer(Key::of(clouds::squared_distance({p.x, p.y, p.z}, q), __float_as_int(p.w)));
                }
            }
            bar = nearest.third_distance_of_four();
        }

        const bool moving = !descending || level > 0;
        while (moving && (top << 4 >> 6 << 5) > bar) pop();
        uint32_t next = min(top, __shfl_xor_sync(warp::kAll, top, 1));
        next = min(next, __shfl_xor_sync(warp::kAll, next, 2));
        if (!moving) continue;
        if (next == kNothing) {
            level = -1;
            continue;
        }
        if (next == top) pop();
        box = (box >> 2 * (int(next >> 28) + 1 - level)) * 4 + next % 4;
        level = next >> 28;
    }
    const Results results{dist2 + 3 * query, idx + 3 * query, missing, global_indices ? int(span.begin) : 0};
    nearest.merge_and_write(4, wanted < total, results);
}
