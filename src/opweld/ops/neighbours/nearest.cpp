// The nearest points on the CPU: through kd_tree.h's tree in 3-D, else by brute force. K is as in best.h.
#include <optional>

#include "kd_tree.h"
#include "rows.h"

using namespace nearest;

namespace {

// Testing a point is cheapest when K is 1, so the leaves are then larger.
template <int K>
constexpr int kLeafFor = K == 1 ? kLeaf : kLeaf / 2;

// Where one cloud's answers go. `base` is added to each index, and `missing` stands for an absent one.
struct Results {
    float* dist2;
    int* idx;
    int k, missing, base;

    void clear(int64_t low, int64_t high) const {
        std::fill(dist2 + k * low, dist2 + k * high, kFar);
        std::fill(idx + k * low, idx + k * high, base + missing);
    }

    void prefetch(int64_t query) const {
        __builtin_prefetch(dist2 + k * query, 1);
        __builtin_prefetch(idx + k * query, 1);
    }

    template <int K>
    void operator()(int64_t query, Best<K>& best, int lane) const {
        int* row = idx + k * query;
        best.write(lane, K == 1 ? 1 : k, dist2 + k * query, row);
        if (missing == -1 && base == 0) return;
        for (int j = 0; j < k; ++j) row[j] = base + (row[j] < 0 ? missing : row[j]);
    }
};

// Searches for `count` queries that are in a tree of their own.
template <int K>
void search_leaves(const Tree& tree, const Tree& queries, int count, const Results& results, QueryLoop loop) {
    if (queries.finite_points() < count) results.clear(0, count);
    loop(queries.nodes(), 128, [&](int low, int high) {
        Packet<K> packets[kLeaf / lanes::kWidth];
        tree.search(queries, low, high, packets, results.k, results);
    });
}

template <int K>
void search_cloud(const float* points, int length, const float* queries, int count, const Results& results,
                  QueryLoop loop) {
    if (count == 0) return;
    if (points == queries && length == count) {
        const Tree tree(points, length, kLeafFor<K>);
        return search_leaves<K>(tree, tree, count, results, loop);
    }
    const Tree tree(points, length, count <= 64 ? std::max(length, 1) : kLeafFor<K>);
    // Slices bound the scratch space, yet are long enough to fill the lanes at most leaves.
    const int slice = int(std::min<int64_t>(std::max<int64_t>(1 << 15, 8 * int64_t(length)), 1 << 29));
    loop(count, 1024, [&](int low, int high) {
        const int room = std::min(slice, high - low);
        const std::unique_ptr<Item[]> items = scratch<Item>(2 * size_t(room));
        Packet<K> packets[kGroup];
        for (int start = low; start < high; start += room) {
            const int end = std::min(start + room, high);
            const int finite = gather_finite(queries, start, end, items.get());
            if (finite < end - start) results.clear(start, end);
            tree.search(items.get(), items.get() + room, finite, packets, results.k, results);
        }
    });
}

// Brute force. Two vectors of queries are compared with five points at a time, so each load serves several
// sums.
template <int K>
void scan_cloud(const float* points, int length, const float* queries, int count, int dims,
                const Results& results) {
    constexpr int kVectors = 2, kPoints = 5, kQueries = kVectors * lanes::kWidth;
    std::vector<Floats> across(size_t(dims) * kVectors);
    Best<K> best[kVectors];
    for (int first = 0; first < count; first += kQueries) {
        const int held = std::min(count - first, kQueries);
        for (int j = 0; j < kQueries; ++j) {
            const float* query = queries + int64_t(first + std::min(j, held - 1)) * dims;
            for (int axis = 0; axis < dims; ++axis)
                across[size_t(axis) * kVectors + j / lanes::kWidth][j % lanes::kWidth] = query[axis];
        }
        for (Best<K>& own : best) own.start(results.k);
        for (int low = 0; low < length; low += kPoints) {
            const float* rows[kPoints];
            for (int i = 0; i < kPoints; ++i)
                rows[i] = points + int64_t(std::min(low + i, length - 1)) * dims;
            Floats sums[kPoints][kVectors] = {};
            const auto add = [&](size_t axis) {
#pragma GCC unroll 8
                for (int i = 0; i < kPoints; ++i) {
#pragma GCC unroll 8
                    for (int v = 0; v < kVectors; ++v) {
                        const Floats step = rows[i][axis] - across[axis * kVectors + v];
                        sums[i][v] = lanes::fused(step, step, sums[i][v]);
                    }
                }
            };
            add(1), add(0);
            for (int axis = 2; axis < dims; ++axis) add(axis);

            Ints distances[kPoints * kVectors];
            unsigned near = 0;
#pragma GCC unroll 16
            for (int pair = 0; pair < kPoints * kVectors; ++pair) {
                distances[pair] =
                    Ints(sums[pair / kVectors][pair % kVectors]) & 0x7fffffff;  // clears a NaN's sign
                near |= unsigned(lanes::signs(distances[pair] < best[pair % kVectors].cutoff()) != 0) << pair;
            }
            for (near &= (1u << std::min(length - low, kPoints) * kVectors) - 1; near; near &= near - 1) {
                const int pair = __builtin_ctz(near);
                best[pair % kVectors].offer(distances[pair], Ints{} + (low + pair / kVectors));
            }
        }
        for (int j = 0; j < held; ++j) results(first + j, best[j / lanes::kWidth], j % lanes::kWidth);
    }
}

}  // namespace

template <int K, typename Bound>
void search_clouds_cpu(const float* points, const Bound* bounds, int size, const float* queries,
                       const Bound* query_bounds, int query_size, int count, int k, float* dist2, int* idx,
                       int missing, bool global_indices) {
    const size_t bytes = sizeof(float) * k * query_size * (query_bounds ? 1 : count);
    prefer_huge_pages(dist2, bytes);
    prefer_huge_pages(idx, bytes);
    for_each_cloud(count, [&](int cloud, QueryLoop loop) {
        const clouds::Span span = clouds::span_of(bounds, size, cloud);
        const clouds::Span own = clouds::span_of(query_bounds, query_size, cloud);
        search_cloud<K>(
            points + 3 * span.begin, span.length, queries + 3 * own.begin, own.length,
            {dist2 + k * own.begin, idx + k * own.begin, k, missing, global_indices ? int(span.begin) : 0},
            loop);
    });
}

void search_both_ways_cpu(const float* a, const int64_t* a_bounds, int a_size, float* a_dist2, int* a_idx,
                          const float* b, const int64_t* b_bounds, int b_size, float* b_dist2, int* b_idx,
                          int count) {
    for_each_cloud(count, [&](int cloud, QueryLoop loop) {
        const clouds::Span spans[] = {clouds::span_of(a_bounds, a_size, cloud),
                                      clouds::span_of(b_bounds, b_size, cloud)};
        std::optional<Tree> trees[2];
        loop(2, 1, [&](int low, int high) {
            for (int side = low; side < high; ++side)
                trees[side].emplace((side ? b : a) + 3 * spans[side].begin, spans[side].length, kLeafFor<1>);
        });
        search_leaves<1>(*trees[1], *trees[0], spans[0].length,
                         {a_dist2 + spans[0].begin, a_idx + spans[0].begin, 1, -1, 0}, loop);
        search_leaves<1>(*trees[0], *trees[1], spans[1].length,
                         {b_dist2 + spans[1].begin, b_idx + spans[1].begin, 1, -1, 0}, loop);
    });
}

template <int K>
void scan_clouds_cpu(const float* points, const int64_t* bounds, int size, const float* queries,
                     const int64_t* query_bounds, int query_size, int count, int k, float* dist2, int* idx,
                     int dims) {
    for_each_cloud(count, [&](int cloud, QueryLoop loop) {
        const clouds::Span span = clouds::span_of(bounds, size, cloud);
        const clouds::Span own = clouds::span_of(query_bounds, query_size, cloud);
        loop(own.length, 16, [&](int low, int high) {
            const int64_t first = own.begin + low;
            scan_cloud<K>(points + span.begin * dims, span.length, queries + first * dims, high - low, dims,
                          {dist2 + k * first, idx + k * first, k, -1, 0});
        });
    });
}
