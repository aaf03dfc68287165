// Up to three nearest points to each query, in 3-D: by brute force for small clouds, else through
// box_tree.h's tree. K is 1 or 3, and the first k are written.
#include "../warp.h"
#include "box_tree.h"

using namespace box_tree;
using clouds::Point;
using clouds::Span;

// Where the answers go. `base` is added to each index, and `missing` stands for an absent one.
struct Results {
    float* dist2;
    int* idx;
    int k, missing, base;
};

// A lane's best so far.
template <int K>
struct Nearest {
    Key keys[K];

    __device__ __forceinline__ Nearest() {
#pragma unroll
        for (int j = 0; j < K; ++j) keys[j] = Key::none();
    }

    __device__ __forceinline__ void offer(Key key) {
        if (key < keys[K - 1]) keys[K - 1] = key;
#pragma unroll
        for (int j = K - 2; j >= 0; --j) {
            if (key < keys[j]) keys[j + 1] = keys[j], keys[j] = key;
        }
    }

    // The bits of the K-th least distance that four neighbouring lanes have between them.
    __device__ __forceinline__ uint32_t last_distance_of_four() const {
        uint32_t a = keys[0].distance, b = keys[K / 2].distance, c = keys[K - 1].distance;
#pragma unroll
        for (int step = 1; step < 4; step *= 2) {
            c = min(c, __shfl_xor_sync(kAll, c, step));
            if constexpr (K == 3) {
                const uint32_t x = __shfl_xor_sync(kAll, a, step), y = __shfl_xor_sync(kAll, b, step);
                c = min(c, min(max(a, y), max(b, x)));
                b = min(max(a, x), min(b, y));
                a = min(a, x);
            }
        }
        return c;
    }

    // Merges the results of a team of at least four lanes, and each lane writes one. A negative row is
    // skipped.
    __device__ __forceinline__ void merge_and_write(int team, int64_t row, const Results& results) {
        const int member = threadIdx.x & (team - 1);
        uint64_t own = 0;
#pragma unroll
        for (int j = 0; j < K; ++j) {
            uint64_t best = keys[0].bits();
            for (int step = 1; step < team; step *= 2) best = min(best, __shfl_xor_sync(kAll, best, step));
            if (member == j) own = best;
            if (keys[0].bits() != best) continue;
#pragma unroll
            for (int later = 1; later < K; ++later) keys[later - 1] = keys[later];
        }
        if (row < 0 || member >= results.k) return;
        const int64_t slot = row * results.k + member;
        results.dist2[slot] = __uint_as_float(uint32_t(own >> 32));
        results.idx[slot] = results.base + (own == Key::none().bits() ? results.missing : int(uint32_t(own)));
    }
};

// Brute force. 2^team_bits lanes share a query, so that few queries still fill the GPU.
template <int K, typename Bound>
__global__ void scan_clouds(const float* points, const Bound* bounds, int size, const float* queries,
                            const Bound* query_bounds, int query_size, int count, int k, float* dist2,
                            int* idx, int missing, bool global_indices, int64_t total, int team_bits) {
    const int team = 1 << team_bits, member = threadIdx.x % team;
    const int64_t wanted = (blockIdx.x * int64_t(blockDim.x) + threadIdx.x) >> team_bits,
                  query = min(wanted, total - 1);
    const Span span = clouds::span_of(bounds, size, clouds::cloud_of(query_bounds, query_size, count, query));
    const Point q = clouds::load_point(queries, query);
    const float* cloud = points + 3 * span.begin;
    Nearest<K> nearest;
#pragma unroll 4
    for (int i = member; i < span.length; i += team) {
        nearest.offer(Key::of(clouds::squared_distance(clouds::load_point(cloud, i), q), i));
    }
    nearest.merge_and_write(team, wanted < total ? query : -1,
                            {dist2, idx, k, missing, global_indices ? int(span.begin) : 0});
}

// Four lanes own a query and walk the tree, nearest box first. Each lane measures one box of a family, or a
// quarter of a leaf, so that loads are whole cache lines. A lane keeps the best points that it has seen, and
// a stack of its boxes that are still to be visited. A stack entry is one word: the box's level, its distance
// rounded down, and the lane. The smallest top entry of the four lanes is the box to enter next. Its index
// follows from its lane and the index of the previous box.
template <int K>
__device__ __forceinline__ Nearest<K> walk(Point q, Span span, int cloud, const float* trees,
                                           int64_t nodes_at) {
    constexpr uint32_t kNothing = 0xf0000000u;
    extern __shared__ uint32_t stacks[];
    const int member = threadIdx.x % 4;
    const Layout tree(span, cloud);
    const float4* points = reinterpret_cast<const float4*>(trees) + tree.first_point + member;
    const Box* boxes = reinterpret_cast<const Box*>(trees + nodes_at);
    Nearest<K> nearest;
    uint32_t cutoff = kInfinityBits;  // the K-th least distance of the four lanes together

    uint32_t* stack = stacks + threadIdx.x;
    uint32_t top = kNothing;
    const auto pop = [&] {
        stack -= blockDim.x;
        top = *stack;
    };
    int level = span.length && clouds::is_finite(q) ? tree.top + 1 : -1, box = 0;
    while (__any_sync(kAll, level >= 0)) {
        // Lanes that are at a leaf wait for the rest, so that the costly leaf step runs with all lanes busy.
        const bool descending = __any_sync(kAll, level > 0);
        if (level > 0) {
            const Key child = boxes[tree.slot(level - 1, 4 * box + member)].key_from(q);
            if (child.distance <= cutoff && child < nearest.keys[K - 1]) {
                *stack = top;
                stack += blockDim.x;
                top = uint32_t(level - 1) << 28 | child.distance >> 5 << 2 | member;
            }
        }
        if (!descending) {
            if (level == 0) {
                const float4* leaf = points + box * kLeaf;
#pragma unroll
                for (int j = 0; j < kLeaf; j += 4) nearest.offer(key_of_point(leaf[j], q));
            }
            cutoff = nearest.last_distance_of_four();
        }

        const bool moving = !descending || level > 0;
        while (moving && (top << 4 >> 6 << 5) > cutoff) pop();
        uint32_t next = min(top, __shfl_xor_sync(kAll, top, 1));
        next = min(next, __shfl_xor_sync(kAll, next, 2));
        if (!moving) continue;
        if (next == kNothing) {
            level = -1;
            continue;
        }
        if (next == top) pop();
        box = (box >> 2 * (int(next >> 28) + 1 - level)) * 4 + next % 4;
        level = next >> 28;
    }
    return nearest;
}

// `query_trees` is null unless the queries have trees too.
template <int K, typename Bound>
__device__ __forceinline__ void search(const Bound* bounds, int size, const float* queries,
                                       const Bound* query_bounds, int query_size, int count, int64_t total,
                                       const float* trees, const float* query_trees, int64_t nodes_at,
                                       Results results, bool global_indices) {
    const int64_t wanted = (blockIdx.x * int64_t(blockDim.x) + threadIdx.x) / 4,
                  turn = min(wanted, total - 1);
    const int cloud = clouds::cloud_of(query_bounds, query_size, count, turn);
    const Span span = clouds::span_of(bounds, size, cloud);
    const Query query =
        Query::at(turn, queries, query_trees, clouds::span_of(query_bounds, query_size, cloud), cloud);
    if (global_indices) results.base = int(span.begin);
    walk<K>(query.point, span, cloud, trees, nodes_at)
        .merge_and_write(4, wanted < total ? query.row : -1, results);
}

template <int K, typename Bound>
__global__ void search_boxes(const float* points, const Bound* bounds, int size, const float* queries,
                             const Bound* query_bounds, int query_size, int count, int k, float* dist2,
                             int* idx, int missing, bool global_indices, int64_t total, const float* trees,
                             int64_t nodes_at) {
    const bool on_itself = points == queries && bounds == query_bounds && size == query_size;
    search<K>(bounds, size, queries, query_bounds, query_size, count, total, trees,
              on_itself ? trees : nullptr, nodes_at, {dist2, idx, k, missing, 0}, global_indices);
}

// The nearest point of `b` to each of `a` where blockIdx.y is 0, and the other way round where it is 1.
__global__ void search_both_ways(const float* a, const int64_t* a_bounds, int a_size, int64_t a_total,
                                 float* a_dist2, int* a_idx, const float* b, const int64_t* b_bounds,
                                 int b_size, int64_t b_total, float* b_dist2, int* b_idx, int count,
                                 const float* trees, int64_t nodes_at, int64_t second_at) {
    const bool back = blockIdx.y;
    const int64_t total = back ? b_total : a_total;
    if (blockIdx.x * int64_t(blockDim.x) / 4 >= total) return;
    search<1>(back ? a_bounds : b_bounds, back ? a_size : b_size, back ? b : a, back ? b_bounds : a_bounds,
              back ? b_size : a_size, count, total, trees + (back ? 0 : second_at),
              trees + (back ? second_at : 0), nodes_at,
              {back ? b_dist2 : a_dist2, back ? b_idx : a_idx, 1, -1, 0}, false);
}
