// three_nn on the CPU. The points go into a k-d tree, and the queries are split by the same planes, so that
// those in one leaf walk the tree together, eight to a vector: its unpredictable branches are paid once for
// hundreds.
#include <algorithm>
#include <memory>
#include <vector>

#include "lanes.h"
#include "rows.h"
#include "scratch.h"

namespace {

using lanes::Floats;
using lanes::Ints;

constexpr int kLeaf = 32;   // the most points in a leaf, and
constexpr int kGroup = 32;  // the most packets in a group: each has a bit in a word
constexpr float kFar = __builtin_inff();
constexpr int kFarBits = 0x7f800000;

struct alignas(16) Item {
    float at[3];
    int index;
};

// The finite points among [low, high), in order. Returns how many.
int gather_finite(const float* points, int low, int high, Item* items) {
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
int split(const Item* from, int count, int axis, float plane, Item* to) {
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

// Eight queries and the best three of each. Distances are kept as their bits, which order as they do.
struct Packet {
    Floats at[3];
    Ints distance[3], index[3];

    // Lanes from `count` on repeat the first query.
    void start(const Item* queries, int count) {
        for (int lane = 0; lane < lanes::kWidth; ++lane) {
            for (int axis = 0; axis < 3; ++axis) at[axis][lane] = queries[lane < count ? lane : 0].at[axis];
        }
        for (int j = 0; j < 3; ++j) {
            distance[j] = Ints{} + kFarBits;
            index[j] = Ints{} - 1;
        }
    }

    // A true comparison is -1, so a lower index takes one off the distance and wins the tie.
    Ints beats(Ints d, Ints i, int j) const { return d + (i < index[j]) < distance[j]; }

    bool reaches(const Box& box) const {
        const auto gap = [&](int axis) {
            return lanes::max(lanes::max(box.low[axis] - at[axis], at[axis] - box.high[axis]), Floats{});
        };
        return lanes::signs(
            beats(Ints(lanes::squared_length(gap(0), gap(1), gap(2))), Ints{} + box.lowest_index, 2));
    }

    Ints distance_to(const Item& p) const {
        return Ints(lanes::squared_length(p.at[0] - at[0], p.at[1] - at[1], p.at[2] - at[2]));
    }

    // The lanes whose neighbours could lie beyond a plane.
    Ints crossing(float plane, int axis) const {
        const Floats gap = at[axis] - plane;
        return Ints(gap * gap) <= distance[2];
    }

    // For a leaf at a distance, most of whose points no lane wants.
    void offer_near(const Item* items, int count) {
        unsigned near = 0;
        for (int i = count - 1; i >= 0; --i)
            near = 2 * near + (lanes::signs(distance_to(items[i]) > distance[2]) != 0xff);
        for (; near; near &= near - 1) offer(items[__builtin_ctz(near)]);
    }

    void offer(const Item& p) {
        const Ints d = distance_to(p), i = Ints{} + p.index;
        const Ints first = beats(d, i, 0), second = beats(d, i, 1), third = beats(d, i, 2);
        index[2] = second ? index[1] : third ? i : index[2];
        index[1] = first ? index[0] : second ? i : index[1];
        index[0] = first ? i : index[0];
        distance[2] = lanes::max(distance[1], lanes::min(distance[2], d));
        distance[1] = lanes::max(distance[0], lanes::min(distance[1], d));
        distance[0] = lanes::min(distance[0], d);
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

    // Calls report(queries, count, packet) until every query is answered. Both arrays are used up.
    template <typename Report>
    void search(Item* queries, Item* spare, int count, const Report& report, int n = 0) const {
        const Node& node = nodes_[n];
        if (node.axis < 0) {
            constexpr int kMost = kGroup * lanes::kWidth;
            for (int first = 0; first < count; first += kMost)
                search_group(queries + first, std::min(count - first, kMost), report, n);
            return;
        }
        const int below = split(queries, count, node.axis, node.plane, spare);
        if (below > 0) search(spare, queries, below, report, n + 1);
        if (below < count) search(spare + below, queries + below, count - below, report, node.upper);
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

    template <typename Report>
    void search_group(const Item* queries, int count, const Report& report, int home) const {
        Packet packets[kGroup];
        const int size = (count - 1) / lanes::kWidth + 1;
        const auto members = [=](int p) { return std::min(count - p * lanes::kWidth, lanes::kWidth); };
        for (int p = 0; p < size; ++p) packets[p].start(queries + p * lanes::kWidth, members(p));
        walk(packets, size, home);
        for (int p = 0; p < size; ++p) report(queries + p * lanes::kWidth, members(p), packets[p]);
    }

    // Searches the packets' own leaf, then the other child of each of its ancestors. A node is tried by the
    // packets that reached its parent.
    void walk(Packet* packets, int size, int home) const {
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
                Packet packet = packets[__builtin_ctz(near)];
                if (visit.node == home) {
                    for (int i = node.begin; i < node.end; ++i) packet.offer(items_[i]);
                } else {
                    packet.offer_near(&items_[node.begin], node.end - node.begin);
                }
                packets[__builtin_ctz(near)] = packet;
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

}  // namespace

template <typename Bound>
void search_clouds_cpu(const float* points, const Bound* bounds, int size, const float* queries,
                       const Bound* query_bounds, int query_size, int count, int missing, bool global_indices,
                       float* dist2, int* idx) {
    for_each_cloud(count, [&](int cloud, QueryLoop loop) {
        const clouds::Span span = clouds::span_of(bounds, size, cloud);
        const clouds::Span own = clouds::span_of(query_bounds, query_size, cloud);
        if (own.length == 0) return;
        const Tree tree(points + 3 * span.begin, span.length,
                        own.length <= 64 ? std::max(span.length, 1) : kLeaf);
        const int base = global_indices ? int(span.begin) : 0;
        const auto report = [&](const Item* members, int members_count, const Packet& packet) {
            for (int lane = 0; lane < members_count; ++lane) {
                const int64_t slot = 3 * (own.begin + members[lane].index);
                for (int j = 0; j < 3; ++j) {
                    dist2[slot + j] = Floats(packet.distance[j])[lane];
                    idx[slot + j] = base + (packet.index[j][lane] < 0 ? missing : packet.index[j][lane]);
                }
            }
        };
        // Slices bound the scratch space, yet are long enough to fill the lanes at most leaves.
        const int slice =
            int(std::min<int64_t>(std::max<int64_t>(1 << 15, 2 * int64_t(span.length)), 1 << 29));
        loop(own.length, 1024, [&](int low, int high) {
            const int room = std::min(slice, high - low);
            const std::unique_ptr<Item[]> items = scratch<Item>(2 * size_t(room));
            for (int start = low; start < high; start += room) {
                const int end = std::min(start + room, high);
                const int finite = gather_finite(queries + 3 * own.begin, start, end, items.get());
                if (finite < end - start) {
                    std::fill(dist2 + 3 * (own.begin + start), dist2 + 3 * (own.begin + end), kFar);
                    std::fill(idx + 3 * (own.begin + start), idx + 3 * (own.begin + end), base + missing);
                }
                tree.search(items.get(), items.get() + room, finite, report);
            }
        });
    });
}
