// The CPU's index of one cloud: a tree of bounding boxes, with eight children per node so that one vector
// tests them all. Each child stores its farthest point, and a new sample visits only the children that are
// near enough for a distance to fall.
//
// A cloud that outgrows the cache is updated lazily. A leaf whose largest distance is below a threshold
// cannot hold the next sample, so it only queues the new samples, and its distance becomes an upper bound.
// When no leaf is left above the threshold, the threshold is lowered a little. The leaves that are then above
// it are prefetched, and their queues are applied.
//
// `Wide` points have more than three coordinates. The boxes cover the first three, which bounds a distance
// from below but not from above. So such a cloud is never updated lazily.
#pragma once

#include <numeric>
#include <vector>

#include "../neighbours/lanes.h"
#include "curve.h"
#include "rules.h"

namespace sampling {

using lanes::across;
using lanes::Floats;
using lanes::Ints;
using lanes::kWidth;

struct Best {
    int distance;  // the bits of a float; negative if there is no point to pick
    int rank;
};

struct Cloud {
    const float* points;
    int length;
    int64_t dims;
    const float* nearest;  // the distances to start from; if null, they start at `ceiling`
    float ceiling;

    const float* point(int index) const { return points + dims * index; }

    bool is_finite(int index) const {
        bool finite = true;
        for (int64_t axis = 0; axis < dims; ++axis) finite &= point(index)[axis] * 0 == 0;
        return finite;
    }
};

template <bool Wide>
class Tree {
  public:
    // Never picks the point `skip`. For few samples a tree is not worth building, and all points go in one
    // leaf.
    Tree(const Cloud& cloud, int samples, TieOrder order, int rules, int skip, int threads)
        : cloud(cloud), order(order), rules(rules), skip(skip), threads(threads) {
        const int length = cloud.length;
        const bool flat = samples < few_samples(length) || length < kFewPoints;
        const bool lazy = !Wide && !flat && length >= kLazyFrom;
        leaf_size = flat ? length : lazy ? kLazyLeaf : kLeaf;
        Curve curve(Wide ? first_three().get() : cloud.points, length, leaf_size, threads);
        octets.reserve(flat ? length / kWidth + 1 : length / 6);
        prefer_huge_pages(octets.data(), octets.capacity() * sizeof(Octet));
        if (Wide) rest.reserve(octets.capacity() * (cloud.dims - 3));
        add_node(curve, curve.whole());
        if (lazy) {
            threshold = __builtin_bit_cast(int, kInfinity);
            queues.reset(new Queue[nodes.size() * kWidth]);
        }
    }

    Best best() {
        Best best = best_of(nodes[0]);
        for (; !Wide && best.distance < threshold && threshold > 0; best = best_of(nodes[0])) {
            const int uncovered = set_threshold(lanes::max(best.distance, step) - step);
            step = uncovered > kInCache ? step - step / 4 : lanes::min(step + step / 4 + 1, kHalving);
        }
        return best;
    }

    // `whole` has all of the sample's coordinates, and is read only if they are more than three.
    void apply(Point sample, const float* whole) {
        int64_t visited = 0;
        if constexpr (Wide) {
            sample_rest = whole + 3;
            if (threads > 1 && last_visited * (cloud.dims - 3) >= kStepsWorthThreads)
                visited = lower_on_threads(everywhere(sample));
            else
                lower<false>(0, everywhere(sample), visited);
            last_visited = visited;
        } else if (threshold > 0) {
            applied.push_back(sample);
            lower<true>(0, everywhere(sample), visited);
        } else {
            lower<false>(0, everywhere(sample), visited);
        }
    }

    // Returns the point of this rank. With `retire` it cannot be picked again, as of the next `apply`.
    Point take(int rank, bool retire) {
        taken = rank;
        const Node* node = &nodes[0];
        int lane;
        while (lane = __builtin_ctz(lanes::signs(node->rank == rank)), !node->count[lane])
            node = &nodes[node->first[lane]];
        Octet* octet = &octets[node->first[lane]];
        while (!lanes::signs(octet->rank == rank)) ++octet;
        const Ints here = octet->rank == rank;
        lane = __builtin_ctz(lanes::signs(here));
        if (retire) octet->distance |= here;
        return {octet->at.x[lane], octet->at.y[lane], octet->at.z[lane]};
    }

    void save_distances(float* to) {
        if (!Wide && threshold > 0) set_threshold(0);
        for (const Octet& octet : octets) {
            for (int i = 0; i < kWidth; ++i) {
                if (octet.distance[i] >= 0) to[order.index(octet.rank[i])] = Floats(octet.distance)[i];
            }
        }
    }

  private:
    static constexpr int kFewPoints = 400, kLazyFrom = 50000;
    static constexpr int kStepsWorthThreads = 24576;  // for one sample: octets, times coordinates past three
    static constexpr int kLeaf = 112, kLazyLeaf = 384;  // the most points
    static constexpr int kInCache = 256;                // the number of leaves to aim for above the threshold
    static constexpr int kHalving = 1 << 23;            // subtracting it from the bits of a float halves that
    static constexpr int kMostQueued = 16;
    static constexpr int kNoRank = 0x7fffffff;

    // Eight points make an octet. Distances are kept as their bits, which order the same way and compare
    // faster.
    struct Coordinates {
        Floats x, y, z;
    };
    struct Octet {
        Coordinates at;
        Ints distance;
        Ints rank;
    };
    struct Node {
        Coordinates low, high;
        Ints distance;  // of each child's best point
        Ints rank;
        Ints first, count;       // a leaf's octets; or a node, and 0
        uint8_t queued[kWidth];  // the length of a leaf's queue
    };
    struct alignas(64) Queue {
        int sample[kMostQueued];  // in `applied`
    };

    const Cloud cloud;
    const TieOrder order;
    const int rules, skip, threads;
    int leaf_size, taken = -1;
    std::vector<Octet> octets;
    std::vector<Floats> rest;  // each octet's coordinates after the third
    const float* sample_rest = nullptr;
    int64_t last_visited = 0;  // octets
    std::vector<Node> nodes;
    int threshold = 0, step = kHalving / 8;  // in the bits of a distance; at 0 nothing is queued
    std::vector<Point> applied;
    std::unique_ptr<Queue[]> queues;  // by child, which is `kWidth * node + lane`
    std::vector<int> due, due_nodes;  // children to update: leaves; and nodes, each after its own children

    // Fewer samples than this cost less than building the tree. A pass over a larger cloud comes from a
    // slower cache.
    static int few_samples(int length) {
        return Wide ? 48 : length < 1 << 15 ? 20 : length < 1 << 18 ? 12 : 6;
    }

    static Coordinates everywhere(Point p) { return {Floats{} + p.x, Floats{} + p.y, Floats{} + p.z}; }

    // NaN for a point of which any coordinate is not finite.
    std::unique_ptr<float[]> first_three() const {
        std::unique_ptr<float[]> xyz = scratch<float>(3 * size_t(cloud.length));
        for (int i = 0; i < cloud.length; ++i) {
            std::copy_n(cloud.point(i), 3, &xyz[3 * size_t(i)]);
            if (!cloud.is_finite(i)) xyz[3 * size_t(i)] = __builtin_nanf("");
        }
        return xyz;
    }

    static Best best_of(const Node& node) {
        const Ints top = across(node.distance, lanes::max<Ints>);
        return {top[0], across(node.distance == top ? node.rank : kNoRank, lanes::min<Ints>)[0]};
    }

    static Best best_of(const Octet* leaf, int count, Ints farthest) {
        const Ints top = across(farthest, lanes::max<Ints>);
        Ints rank = Ints{} + kNoRank;
        for (int i = 0; i < count; ++i)
            rank = lanes::min(rank, leaf[i].distance == top ? leaf[i].rank : kNoRank);
        return {top[0], across(rank, lanes::min<Ints>)[0]};
    }

    // N octets at once, so that none of their long sums waits for another. Returns the largest distances
    // left.
    template <int N>
    __attribute__((always_inline)) Ints lower_octets(Octet* some, const Coordinates& sample,
                                                     Ints farthest) const {
        Floats sums[N];
        for (int n = 0; n < N; ++n) {
            const Coordinates& at = some[n].at;
            sums[n] = lanes::squared_length(at.x - sample.x, at.y - sample.y, at.z - sample.z);
        }
        if constexpr (Wide) {
            const int64_t more = cloud.dims - 3;
            const Floats* own = &rest[(some - octets.data()) * more];
            for (int64_t axis = 0; axis < more; ++axis) {
#pragma GCC unroll 4
                for (int n = 0; n < N; ++n) {
                    const Floats difference = own[n * more + axis] - sample_rest[axis];
                    sums[n] = lanes::fused(difference, difference, sums[n]);
                }
            }
        }
        for (int n = 0; n < N; ++n) {
            some[n].distance = lanes::min(some[n].distance, Ints(sums[n]));
            farthest = lanes::max(farthest, some[n].distance);
        }
        return farthest;
    }

    Best lower(Octet* leaf, int count, const Coordinates& sample) const {
        Ints farthest = Ints{} - 1;
        int i = 0;
        for (; Wide && i + 4 <= count; i += 4) farthest = lower_octets<4>(leaf + i, sample, farthest);
        for (; i < count; ++i) farthest = lower_octets<1>(leaf + i, sample, farthest);
        return best_of(leaf, count, farthest);
    }

    static Ints to_boxes(const Node& node, const Coordinates& sample) {
        const auto gap = [](Floats low, Floats high, Floats x) {
            return lanes::min(lanes::max(x, low), high) - x;
        };
        return Ints(lanes::squared_length(gap(node.low.x, node.high.x, sample.x),
                                          gap(node.low.y, node.high.y, sample.y),
                                          gap(node.low.z, node.high.z, sample.z)));
    }

    static Ints to_far_corners(const Node& node, const Coordinates& sample) {
        const auto gap = [](Floats low, Floats high, Floats x) { return lanes::max(x - low, high - x); };
        return Ints(lanes::squared_length(gap(node.low.x, node.high.x, sample.x),
                                          gap(node.low.y, node.high.y, sample.y),
                                          gap(node.low.z, node.high.z, sample.z)));
    }

    // The children to visit. Among duplicates no distance falls, but the path to the point just taken
    // changes.
    Ints affected(const Node& node, const Coordinates& sample) const {
        return (to_boxes(node, sample) < node.distance) | (node.rank == taken);
    }

    template <bool Lazily>
    __attribute__((always_inline)) Best lower_child(const Node& node, int i, const Coordinates& sample,
                                                    int64_t& visited) {
        if (Wide) visited += node.count[i];
        return node.count[i] ? lower(&octets[node.first[i]], node.count[i], sample)
                             : lower<Lazily>(node.first[i], sample, visited);
    }

    // Each child of the root stays with one thread, and so in its cache. Returns how many octets were
    // visited.
    NOINLINE int64_t lower_on_threads(const Coordinates& sample) {
        Node& root = nodes[0];
        const Ints near = affected(root, sample);
        Best bests[kWidth];
        int64_t visits[kWidth] = {};
        ow::parallel_for(0, kWidth, 1, [&](int64_t low, int64_t high) {
            for (int i = low; i < high; ++i) {
                int64_t visited = 0;
                if (near[i]) bests[i] = lower_child<false>(root, i, sample, visited);
                visits[i] = visited;
            }
        });
        for (int i = 0; i < kWidth; ++i) {
            if (near[i]) set(root.distance, root.rank, i, bests[i]);
        }
        return std::accumulate(visits, visits + kWidth, int64_t(0));
    }

    // For wide points it adds the octets that it reads to `visited`.
    template <bool Lazily>
    Best lower(int n, const Coordinates& sample, int64_t& visited) {
        Node& node = nodes[n];
        Ints distance = node.distance, rank = node.rank, near = affected(node, sample);
        if (Lazily) {
            const Ints later = near & (distance < threshold) & (node.count > 0);
            near &= ~later;
            distance = later ? lanes::min(distance, to_far_corners(node, sample)) : distance;
            for (unsigned left = lanes::signs(later); left; left &= left - 1) {
                const int i = __builtin_ctz(left);
                queues[kWidth * n + i].sample[node.queued[i]++] = applied.size() - 1;
                if (node.queued[i] == kMostQueued) set(distance, rank, i, flush(n, i));
            }
        }
        for (unsigned left = lanes::signs(near); left; left &= left - 1) {
            const int i = __builtin_ctz(left);
            set(distance, rank, i, lower_child<Lazily>(node, i, sample, visited));
        }
        node.distance = distance, node.rank = rank;
        return best_of(node);
    }

    // Whole vectors are written, since a vector load would wait for the store of one lane.
    static void set(Ints& distance, Ints& rank, int lane, Best best) {
        const Ints here = Ints{0, 1, 2, 3, 4, 5, 6, 7} == lane;
        distance = here ? best.distance : distance;
        rank = here ? best.rank : rank;
    }

    // Applies the samples in a leaf's queue.
    NOINLINE Best flush(int n, int lane) {
        Node& node = nodes[n];
        Octet* leaf = &octets[node.first[lane]];
        const int count = node.count[lane];
        Point near[kMostQueued];
        const int size = node.queued[lane];
        for (int i = 0; i < size; ++i) near[i] = applied[queues[kWidth * n + lane].sample[i]];
        node.queued[lane] = 0;
        Ints farthest = Ints{} - 1;
        for (int o = 0; o < count; ++o) {
            const Coordinates at = leaf[o].at;
            Ints distance = leaf[o].distance;
            for (int i = 0; i < size; ++i)
                distance = lanes::min(distance, Ints(lanes::squared_length(at.x - near[i].x, at.y - near[i].y,
                                                                           at.z - near[i].z)));
            leaf[o].distance = distance;
            farthest = lanes::max(farthest, distance);
        }
        return best_of(leaf, count, farthest);
    }

    // Lists the children above the threshold that need updating, and returns the number of leaves above it.
    NOINLINE int list_due(int n) {
        const Node& node = nodes[n];
        int leaves = 0;
        for (unsigned left = lanes::signs(node.distance >= threshold); left; left &= left - 1) {
            const int i = __builtin_ctz(left);
            leaves += node.count[i] ? 1 : list_due(node.first[i]);
            if (!node.count[i]) due_nodes.push_back(kWidth * n + i);
            if (node.queued[i]) due.push_back(kWidth * n + i);
        }
        return leaves;
    }

    // It must be inlined: g++ would see a function with no effect, and drop the call.
    __attribute__((always_inline)) void prefetch(unsigned child) const {
        const Node& node = nodes[child / kWidth];
        const int count = node.count[child % kWidth];
        __builtin_prefetch(&queues[child]);
        const char* leaf = reinterpret_cast<const char*>(&octets[node.first[child % kWidth]]);
        for (size_t byte = 0; byte < count * sizeof(Octet); byte += 64) __builtin_prefetch(leaf + byte);
    }

    // Returns how many leaves were above the new threshold.
    NOINLINE int set_threshold(int level) {
        constexpr size_t kAhead = 2;
        threshold = level;
        due.clear(), due_nodes.clear();
        const int leaves = list_due(0);
        for (size_t i = 0; i < due.size(); ++i) {
            if (i + kAhead < due.size()) prefetch(due[i + kAhead]);
            const int n = due[i] / kWidth, lane = due[i] % kWidth;
            Node& node = nodes[n];
            set(node.distance, node.rank, lane, flush(n, lane));
        }
        for (const int child : due_nodes) {
            Node& node = nodes[child / kWidth];
            set(node.distance, node.rank, child % kWidth, best_of(nodes[node.first[child % kWidth]]));
        }
        return leaves;
    }

    NOINLINE int add_node(Curve& curve, Curve::Part whole) {
        Curve::Part parts[kWidth] = {whole};
        int count = whole.size() > 0;
        while (count < kWidth) {
            Curve::Part* largest = parts;
            for (int i = 1; i < count; ++i) largest = parts[i].size() > largest->size() ? parts + i : largest;
            if (largest->size() <= leaf_size) break;
            parts[count++] = curve.halve(*largest);
        }
        const int self = nodes.size();
        nodes.emplace_back();
        const Coordinates far = {Floats{} + kInfinity, Floats{} + kInfinity, Floats{} + kInfinity};
        Node node = {far, {-far.x, -far.y, -far.z}, Ints{} - 1, Ints{} + kNoRank, {}, {}, {}};
        for (int i = 0; i < count; ++i) {
            Coordinates low, high;
            Best best;
            if (parts[i].size() > leaf_size) {
                node.first[i] = add_node(curve, parts[i]);
                const Node& child = nodes[node.first[i]];
                low = child.low, high = child.high, best = best_of(child);
            } else {
                node.first[i] = octets.size();
                best = add_leaf(curve, parts[i], low, high);
                node.count[i] = octets.size() - node.first[i];
            }
            node.low.x[i] = across(low.x, lanes::min<Floats>)[0];
            node.high.x[i] = across(high.x, lanes::max<Floats>)[0];
            node.low.y[i] = across(low.y, lanes::min<Floats>)[0];
            node.high.y[i] = across(high.y, lanes::max<Floats>)[0];
            node.low.z[i] = across(low.z, lanes::min<Floats>)[0];
            node.high.z[i] = across(high.z, lanes::max<Floats>)[0];
            node.distance[i] = best.distance, node.rank[i] = best.rank;
        }
        nodes[self] = node;
        return self;
    }

    // The last octet is padded with copies of the last point, which are marked as never to be picked.
    Best add_leaf(const Curve& curve, Curve::Part part, Coordinates& low, Coordinates& high) {
        const int first = octets.size(), count = (part.size() + kWidth - 1) / kWidth;
        for (int begin = part.begin; begin < part.end; begin += kWidth) {
            Floats columns[4];
            curve.transpose(begin, part.end, columns);
            const Ints indices = Curve::indices(columns[3]);
            Octet octet = {{columns[0], columns[1], columns[2]}, Ints(Floats{} + cloud.ceiling), indices};
            if (cloud.nearest) {
                for (int i = 0; i < kWidth; ++i)
                    octet.distance[i] = __builtin_bit_cast(int, given_distance(cloud.nearest[indices[i]]));
            }
            if (order.bits) {
                for (int i = 0; i < kWidth; ++i) octet.rank[i] = order.rank(indices[i]);
            }
            if (rules & kSkipOrigin)
                octet.distance |= lanes::squared_length(octet.at.x, octet.at.y, octet.at.z) < kOriginReach;
            octet.distance |= (Ints{0, 1, 2, 3, 4, 5, 6, 7} >= part.end - begin) | (indices == skip);
            octets.push_back(octet);
            for (int64_t axis = 3; Wide && axis < cloud.dims; ++axis) {
                Floats column;
                for (int i = 0; i < kWidth; ++i) column[i] = cloud.point(indices[i])[axis];
                rest.push_back(column);
            }
        }
        const Octet* leaf = &octets[first];
        low = high = leaf[0].at;
        Ints farthest = leaf[0].distance;
        for (int i = 1; i < count; ++i) {
            const Coordinates& at = leaf[i].at;
            low = {lanes::min(low.x, at.x), lanes::min(low.y, at.y), lanes::min(low.z, at.z)};
            high = {lanes::max(high.x, at.x), lanes::max(high.y, at.y), lanes::max(high.z, at.z)};
            farthest = lanes::max(farthest, leaf[i].distance);
        }
        return best_of(leaf, count, farthest);
    }
};

}  // namespace sampling
