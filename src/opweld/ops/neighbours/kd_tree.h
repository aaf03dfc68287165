// The CPU's index for nearest neighbours in 3-D: a k-d tree. Queries that lie together walk it together,
// eight to a vector, so that many share the cost of each unpredictable branch. They are grouped by splitting
// them at the tree's own planes, or, if they have a tree too, by its leaves.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "packet.h"
#include "scratch.h"

namespace nearest {

constexpr int kGroup = 32;  // the most packets in a group: each has a bit in a word

// The finite points among [low, high), in order. Returns how many.
inline int gather_finite(const float* points, int low, int high, Item* items) {
    int count = 0;
    for (int i = low; i < high; ++i) {
        const clouds::Point p = clouds::load_point(points, i);
        items[count] = {{p.x, p.y, p.z}, i};
        count += clouds::is_finite(p);
    }
    return count;
}

// Copies the items below a plane to the front of `to` and the rest to its back, with no branch. Returns how
// many were below.
inline int split(const Item* from, int count, int axis, float plane, Item* to) {
    int64_t below = 0;
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
        const bool is_below = from[i].at[axis] < plane;
        Corner whole;  // or the compiler copies field by field
        __builtin_memcpy(&whole, from + i, sizeof whole);
        __builtin_memcpy(to + below, &whole, sizeof whole);
        __builtin_memcpy(to + below + count - 1 - i, &whole, sizeof whole);
        below += is_below;
    }
    return int(below);
}

class Tree {
  public:
    // With `leaf` at least `length` the tree is one leaf, and a search is brute force.
    Tree(const float* points, int length, int leaf) : leaf_(leaf), items_(scratch<Item>(length)) {
        const int count = gather_finite(points, 0, length, items_.get());
        const std::unique_ptr<Item[]> spare = scratch<Item>(count > leaf ? count : 0);
        nodes_.reserve(4 * (count / leaf) + 1);
        build(items_.get(), spare.get(), 0, count);
    }

    int finite_points() const { return nodes_[0].end; }
    int nodes() const { return int(nodes_.size()); }

    // Calls report(query, best, lane) for each query. Both arrays are overwritten. `packets` has room for
    // kGroup.
    template <int K, typename Report>
    void search(Item* queries, Item* spare, int count, Packet<K>* packets, int k, const Report& report,
                int n = 0) const {
        const Node& node = nodes_[n];
        if (node.axis < 0) {
            constexpr int kMost = kGroup * lanes::kWidth;
            for (int first = 0; first < count; first += kMost)
                search_group(queries + first, std::min(count - first, kMost), packets, k, report, n);
            return;
        }
        const int below = split(queries, count, node.axis, node.plane, spare);
        if (below > 0) search(spare, queries, below, packets, k, report, n + 1);
        if (below < count)
            search(spare + below, queries + below, count - below, packets, k, report, node.upper);
    }

    // Likewise for the points in the leaves among nodes [low, high) of `queries`, which may be this tree.
    template <int K, typename Report>
    void search(const Tree& queries, int low, int high, Packet<K>* packets, int k,
                const Report& report) const {
        for (int n = low; n < high; ++n) {
            const Node& leaf = queries.nodes_[n];
            if (leaf.axis >= 0 || leaf.end == leaf.begin) continue;
            const int home = &queries == this ? n : leaf_at(0.5f * leaf.box.low + 0.5f * leaf.box.high);
            search_group(&queries.items_[leaf.begin], leaf.end - leaf.begin, packets, k, report, home);
        }
    }

  private:
    struct Node {
        Box box;
        int axis;  // -1 for a leaf
        float plane;
        int upper;  // the lower child is the next node
        int begin, end;
        int parent, sibling;
    };

    // `from` holds this node's items at [begin, end), and `to` is free there. Leaves end up in `items_`.
    int build(Item* from, Item* to, int begin, int end) {
        const int n = int(nodes_.size()), count = end - begin;
        nodes_.push_back({{}, -1, 0, 0, begin, end, 0, 0});
        if (count <= leaf_) {
            if (from != items_.get()) std::copy(from + begin, from + end, to + begin);
            nodes_[n].box = Box::around(from + begin, count);
            return n;
        }
        // The mean of a sample is a good plane for little work. Where it is not, the median bounds the depth.
        constexpr int kSamples = 16;
        Box sampled;
        Corner mean = {};
        for (int64_t i = 0; i < kSamples; ++i) {
            const Item& item = from[begin + (2 * i + 1) * count / (2 * kSamples)];
            sampled.include(item);
            mean += item.corner() * (1.0f / kSamples);
        }
        int axis = sampled.widest_axis();
        float plane = mean[axis];
        int below = split(from + begin, count, axis, plane, to + begin);
        if (std::min(below, count - below) <= count / 16) {
            axis = Box::around(to + begin, count).widest_axis();
            below = count / 2;
            std::nth_element(to + begin, to + begin + below, to + end, [axis](const Item& a, const Item& b) {
                return a.at[axis] < b.at[axis] || (a.at[axis] == b.at[axis] && a.index < b.index);
            });
            plane = to[begin + below].at[axis];
        }
        const int lower = build(to, from, begin, begin + below), upper = build(to, from, begin + below, end);
        Box box = nodes_[lower].box;
        box.include(nodes_[upper].box);
        nodes_[n] = {box, axis, plane, upper, begin, end, 0, 0};
        nodes_[lower].parent = nodes_[upper].parent = n;
        nodes_[lower].sibling = upper;
        nodes_[upper].sibling = lower;
        return n;
    }

    int leaf_at(Corner at) const {
        int n = 0;
        while (nodes_[n].axis >= 0) n = at[nodes_[n].axis] < nodes_[n].plane ? n + 1 : nodes_[n].upper;
        return n;
    }

    template <int K, typename Report>
    void search_group(const Item* queries, int count, Packet<K>* packets, int k, const Report& report,
                      int home) const {
        // A group's rows are scattered over the results, so they are fetched during the walk.
        for (int i = 0; i < count; ++i) report.prefetch(queries[i].index);
        const int size = (count - 1) / lanes::kWidth + 1;
        for (int p = 0; p < size; ++p)
            packets[p].start(queries + p * lanes::kWidth, count - p * lanes::kWidth, k);
        walk(packets, size, home);
        for (int i = 0; i < count; ++i)
            report(queries[i].index, packets[i / lanes::kWidth].best, i % lanes::kWidth);
    }

    // Searches one leaf, then the other child of each of its ancestors. A node is tried by the packets that
    // reached its parent.
    template <int K>
    void walk(Packet<K>* packets, int size, int home) const {
        const unsigned all = ~0u >> (32 - size);
        struct Visit {
            int node;
            unsigned packets;
        };
        Visit stack[400];  // a child has at most 15/16 of its parent's points
        int height = 0;
        for (Visit visit = {home, all};;) {
            const Node& node = nodes_[visit.node];
            unsigned near = 0;
            for (unsigned left = visit.packets; left; left &= left - 1)
                near |= left & -left & -unsigned(packets[__builtin_ctz(left)].reaches(node.box));
            if (near && node.axis >= 0) {
                // Duplicates were split by index, so visit the lower ones first. Otherwise each would replace
                // the last.
                const bool lower_first = (packets[__builtin_ctz(near)].at[node.axis][0] <= node.plane) |
                                         (node.box.low[node.axis] == node.box.high[node.axis]);
                stack[height++] = {lower_first ? node.upper : visit.node + 1, near};
                visit = {lower_first ? visit.node + 1 : node.upper, near};
                continue;
            }
            for (; near; near &= near - 1) {
                for (int i = node.begin; i < node.end; i += kLeaf) {
                    packets[__builtin_ctz(near)].offer(&items_[i], std::min(node.end - i, kLeaf),
                                                       visit.node == home);
                }
            }
            if (height > 0) {
                visit = stack[--height];
                continue;
            }
            for (Ints crossing = {}; !lanes::signs(crossing);) {
                if (home == 0) return;
                visit = {nodes_[home].sibling, all};
                const float side = visit.node > home ? 1.0f : -1.0f;
                home = nodes_[home].parent;
                for (int p = 0; p < size; ++p)
                    crossing |= packets[p].crossing(nodes_[home].plane, nodes_[home].axis, side);
            }
        }
    }

    int leaf_;
    std::unique_ptr<Item[]> items_;
    std::vector<Node> nodes_;
};

}  // namespace nearest
