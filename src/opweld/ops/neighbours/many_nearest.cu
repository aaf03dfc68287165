// Any number of nearest points through box_tree.h's tree. A warp owns a query, so no lane waits for another
// query's longer walk. It measures 32 boxes at a step, or the points of two leaves, and enters the nearest
// box first.
#include "box_tree.h"
#include "shortlist.h"

using namespace box_tree;

constexpr int kBlock = 128;

// The walk sees a tree with 32 children to a node. A node of tier t holds 2^(4 + 5t) points: it is one box of
// level 5t / 2, or two if t is odd.
constexpr int kTierBits = 5, kTiers = 6;

__device__ __forceinline__ Key key_of_node(const Box* boxes, const Layout& tree, int tier, int node,
                                           clouds::Point q) {
    const int level = kTierBits * tier / 2, first = node << tier % 2;
    if (first >= tree.boxes(level)) return Key::none();
    const Box* box = boxes + tree.slot(level, first);
    const Key key = box[0].key_from(q);
    if (tier % 2 == 0) return key;
    const Key second = box[1].key_from(q);
    return second < key ? second : key;
}

// The lane whose node is nearest among those that could hold a better point, or -1. That lane's key is
// cleared.
__device__ __forceinline__ int take_nearest(Key& key, Key cutoff) {
    const unsigned least = warp_min(key < cutoff ? key.distance >> 5 << 5 | lane_id() : ~0u);
    const int lane = least == ~0u ? -1 : int(least % 32);
    if (lane == lane_id()) key = Key::none();
    return lane;
}

template <int Rows>
__global__ void __launch_bounds__(kBlock)
    search_by_warps(const float* points, const int64_t* bounds, int size, const float* queries,
                    const int64_t* query_bounds, int query_size, int count, int k, float* dist2, int* idx,
                    int64_t total, const float* trees, int64_t nodes_at) {
    __shared__ Key waiting[kTiers - 1][kBlock];
    if (global_warp_id() >= total) return;
    const int cloud = clouds::cloud_of(query_bounds, query_size, count, global_warp_id());
    const clouds::Span span = clouds::span_of(bounds, size, cloud);
    const Layout tree(span, cloud);
    const bool on_itself = points == queries && bounds == query_bounds && size == query_size;
    const Query query = Query::at(global_warp_id(), queries, on_itself ? trees : nullptr, span, cloud);
    const clouds::Point q = query.point;
    const float4* sorted = reinterpret_cast<const float4*>(trees) + tree.first_point + lane_id() % kLeaf;
    const Box* boxes = reinterpret_cast<const Box*>(trees + nodes_at);
    const int top = (31 - __clz(max(tree.leaves - 1, 1))) / kTierBits;

    Shortlist<Rows> list;
    int done = 0;
    do {
        list.start(done, k);
        int tier = top, first = 0;  // the lanes hold the nodes from `first` on
        Key key = key_of_node(boxes, tree, tier, lane_id(), q);
        if (!clouds::is_finite(q)) key = Key::none();
        while (true) {
            const int next = take_nearest(key, list.cutoff());
            if (next < 0) {
                if (tier == top) break;
                key = waiting[tier++][threadIdx.x];
                first = first >> 2 * kTierBits << kTierBits;
            } else if (tier > 0) {
                waiting[--tier][threadIdx.x] = key;
                first = (first + next) << kTierBits;
                key = key_of_node(boxes, tree, tier, first + lane_id(), q);
            } else {
                const int second = take_nearest(key, list.cutoff()), leaf = lane_id() < kLeaf ? next : second;
                Key found = Key::none();
                if (leaf >= 0) found = key_of_point(sorted[(first + leaf) * kLeaf], q);
                list.offer(found);
            }
        }
        list.write(dist2 + query.row * k + done, idx + query.row * k + done);
    } while (Rows == kMostRows && k - (done += list.kCapacity) > 0);
}
