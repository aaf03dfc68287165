// The CPU's index for nearest neighbours in 3-D. The points go into a k-d tree, and the queries are split by
// the same planes, so that those in one leaf walk the tree together, eight to a vector: its unpredictable
// branches are paid once for hundreds.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "best.h"
#include "scratch.h"

namespace nearest {

constexpr int kLeaf = 32;   // the most points in a leaf, and
constexpr int kGroup = 32;  // the most packets in a group: each has a bit in a word

struct alignas(16) Item {
    float at[3];
    int index;
};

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
    Item* front = to;
    Item* back = to + count - 1;
    for (int i = 0; i < count; ++i) {
        const bool below = from[i].at[axis] < plane;
        *front = *back = from[i];
        front += below;
        back += below - 1;
    }
    return int(front - to);
}

struct Box {
    float low[3] = {kFar, kFar, kFar}, high[3] = {-kFar, -kFar, -kFar};
    int lowest_index = 0x7fffffff;  // lets a search skip duplicates that would lose the tie

    void include(const float* other_low, const float* other_high, int index) {
        for (int axis = 0; axis < 3; ++axis) {
            low[axis] = lanes::min(low[axis], other_low[axis]);
            high[axis] = lanes::max(high[axis], other_high[axis]);
        }
        lowest_index = lanes::min(lowest_index, index);
    }

    static Box around(const Item* items, int count, int stride = 1) {
        Box box;
        for (int i = 0; i < count; i += stride) box.include(items[i].at, items[i].at, items[i].index);
        return box;
    }

    int widest_axis() const {
        const float x = high[0] - low[0], y = high[1] - low[1], z = high[2] - low[2];
        return z > x && z > y ? 2 : y > x;
    }
};

// Eight queries and the best of each.
template <int K>
struct Packet {
    Floats at[3];
    Best<K> best;

    // Lanes from `count` on repeat the first query.
    void start(const Item* queries, int count, int k) {
        for (int lane = 0; lane < lanes::kWidth; ++lane) {
            for (int axis = 0; axis < 3; ++axis) at[axis][lane] = queries[lane < count ? lane : 0].at[axis];
        }
        best.start(k);
    }

    bool reaches(const Box& box) const {
        const auto gap = [&](int axis) {
            return lanes::max(lanes::max(box.low[axis] - at[axis], at[axis] - box.high[axis]), Floats{});
        };
        const Ints distance = Ints(lanes::squared_length(gap(0), gap(1), gap(2)));
        return lanes::signs(beats(distance, Ints{} + box.lowest_index, best.bar(), best.bar_index()));
    }

    Ints distance_to(const Item& p) const {
        return Ints(lanes::squared_length(p.at[0] - at[0], p.at[1] - at[1], p.at[2] - at[2]));
    }

    // The lanes whose neighbours could lie beyond a plane.
    Ints crossing(float plane, int axis) const {
        const Floats gap = at[axis] - plane;
        return Ints(gap * gap) <= best.bar();
    }

    // Most points of a leaf at a distance are wanted by no lane, and are found out before any branch.
    void offer(const Item* items, int count, bool is_home) {
        if (K == 1 || (K == 3 && is_home)) {
            for (int i = 0; i < count; ++i) best.offer(distance_to(items[i]), items[i].index);
            return;
        }
        unsigned near = 0;
        for (int i = count - 1; i >= 0; --i)
            near = 2 * near + (lanes::signs(distance_to(items[i]) > best.bar()) != 0xff);
        for (; near; near &= near - 1) {
            const Item& p = items[__builtin_ctz(near)];
            best.offer(distance_to(p), p.index);
        }
    }
};

class Tree {
  public:
    // With `leaf` at least `length` the tree is one leaf, and a search is brute force.
    Tree(const float* points, int length, int leaf) : leaf_(leaf), items_(scratch<Item>(length)) {
        const int count = gather_finite(points, 0, length, items_.get());
        const std::unique_ptr<Item[]> spare = scratch<Item>(count > leaf ? count : 0);
        nodes_.reserve(4 * (count / leaf) + 1);
        build(items_.get(), spare.get(), 0, count);
    }

    // Calls report(query, best, lane) for each query. Both arrays are used up, and `packets` is room for kGroup.
    template <int K, typename Report>
    void search(Item* queries, Item* spare, int count, Packet<K>* packets, int k, const Report& report, int n = 0) const {
        const Node& node = nodes_[n];
        if (node.axis < 0) {
            constexpr int kMost = kGroup * lanes::kWidth;
            for (int first = 0; first < count; first += kMost)
                search_group(queries + first, std::min(count - first, kMost), packets, k, report, n);
            return;
        }
        const int below = split(queries, count, node.axis, node.plane, spare);
        if (below > 0) search(spare, queries, below, packets, k, report, n + 1);
        if (below < count) search(spare + below, queries + below, count - below, packets, k, report, node.upper);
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
        const int stride = 1 + count / 16;
        int axis = Box::around(from + begin, count, stride).widest_axis(), samples = 0;
        double sum = 0;
        for (int i = begin; i < end; i += stride, ++samples) sum += from[i].at[axis];
        float plane = float(sum / samples);
        int below = split(from + begin, count, axis, plane, to + begin);
        if (std::min(below, count - below) <= count / 8) {
            axis = Box::around(to + begin, count).widest_axis();
            below = count / 2;
            std::nth_element(to + begin, to + begin + below, to + end, [axis](const Item& a, const Item& b) {
                return a.at[axis] < b.at[axis] || (a.at[axis] == b.at[axis] && a.index < b.index);
            });
            plane = to[begin + below].at[axis];
        }
        const int lower = build(to, from, begin, begin + below), upper = build(to, from, begin + below, end);
        Box box = nodes_[lower].box;
        box.include(nodes_[upper].box.low, nodes_[upper].box.high, nodes_[upper].box.lowest_index);
        nodes_[n] = {box, axis, plane, upper, begin, end, 0, 0};
        nodes_[lower].parent = nodes_[upper].parent = n;
        nodes_[lower].sibling = upper;
        nodes_[upper].sibling = lower;
        return n;
    }

    template <int K, typename Report>
    void search_group(const Item* queries, int count, Packet<K>* packets, int k, const Report& report, int home) const {
        const int size = (count - 1) / lanes::kWidth + 1;
        const auto members = [=](int p) { return std::min(count - p * lanes::kWidth, lanes::kWidth); };
        for (int p = 0; p < size; ++p) packets[p].start(queries + p * lanes::kWidth, members(p), k);
        walk(packets, size, home);
        for (int i = 0; i < count; ++i) report(queries[i].index, packets[i / lanes::kWidth].best, i % lanes::kWidth);
    }

    // Searches the packets' own leaf, then the other child of each of its ancestors. A node is tried by the
    // packets that reached its parent.
    template <int K>
    void walk(Packet<K>* packets, int size, int home) const {
        const unsigned all = ~0u >> (32 - size);
        struct Visit {
            int node;
            unsigned packets;
        };
        Visit stack[192];  // a child has at most 7/8 of its parent's points
        int height = 0;
        for (Visit visit = {home, all};;) {
            const Node& node = nodes_[visit.node];
            const Box box = node.box;
            unsigned near = 0;
            for (unsigned left = visit.packets; left; left &= left - 1)
                near |= left & -left & -unsigned(packets[__builtin_ctz(left)].reaches(box));
            if (near && node.axis >= 0) {
                const bool lower_first = packets[__builtin_ctz(near)].at[node.axis][0] <= node.plane;
                stack[height++] = {lower_first ? node.upper : visit.node + 1, near};
                visit = {lower_first ? visit.node + 1 : node.upper, near};
                continue;
            }
            for (; near; near &= near - 1) {
                constexpr bool kFitsRegisters = K == 1 || K == 3;
                std::conditional_t<kFitsRegisters, Packet<K>, Packet<K>&> packet = packets[__builtin_ctz(near)];
                for (int i = node.begin; i < node.end; i += kLeaf)
                    packet.offer(&items_[i], std::min(node.end - i, kLeaf), visit.node == home);
                if constexpr (kFitsRegisters) packets[__builtin_ctz(near)] = packet;
            }
            if (height > 0) {
                visit = stack[--height];
                continue;
            }
            for (Ints crossing = {}; !lanes::signs(crossing);) {
                if (home == 0) return;
                visit = {nodes_[home].sibling, all};
                home = nodes_[home].parent;
                for (int p = 0; p < size; ++p)
                    crossing |= packets[p].crossing(nodes_[home].plane, nodes_[home].axis);
            }
        }
    }

    int leaf_;
    std::unique_ptr<Item[]> items_;
    std::vector<Node> nodes_;
};

}  // namespace nearest
