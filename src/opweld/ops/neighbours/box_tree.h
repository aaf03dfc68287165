// A tree of boxes over a cloud, four children to a box: box_tree.cu builds it, and few_nearest.cu and
// many_nearest.cu search it. The points are reordered so that box b of level l holds those from b *
// capacity(l) on. Level 0 is the leaves.
#pragma once

#include "../clouds.h"
#include "key.h"

namespace box_tree {

constexpr int kLeafBits = 4, kLeaf = 1 << kLeafBits;

// A box of this level holds 2^capacity_bits points, unless it is the level's last.
__device__ __forceinline__ constexpr int capacity_bits(int level) { return kLeafBits + 2 * level; }

// Four siblings, a family, fill one cache line.
struct alignas(16) Box {
    float low[3], high[3];
    int lowest_index;  // lets a search skip duplicates that would lose the tie
    int unused;

    __device__ __forceinline__ static Box empty() {
        const float far = __uint_as_float(kInfinityBits);
        return {{far, far, far}, {-far, -far, -far}, 0x7fffffff, 0};
    }

    __device__ __forceinline__ void include(const Box& other) {
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            low[axis] = fminf(low[axis], other.low[axis]);
            high[axis] = fmaxf(high[axis], other.high[axis]);
        }
        lowest_index = min(lowest_index, other.lowest_index);
    }

    // A point is (x, y, z, index). One that is not finite has NaN for all three, which fminf and fmaxf
    // ignore.
    __device__ __forceinline__ void include(float4 p) {
        include(Box{{p.x, p.y, p.z}, {p.x, p.y, p.z}, __float_as_int(p.w), 0});
    }

    // A lower bound of the keys of the points inside.
    __device__ __forceinline__ Key key_from(clouds::Point q) const {
        const Box box = *this;
        const auto gap = [&](int axis, float at) {
            return fmaxf(fmaxf(box.low[axis] - at, at - box.high[axis]), 0.0f);
        };
        return Key::of(clouds::squared_length(gap(0, q.x), gap(1, q.y), gap(2, q.z)), box.lowest_index);
    }
};

__device__ __forceinline__ Key key_of_point(float4 p, clouds::Point q) {
    return Key::of(clouds::squared_distance({p.x, p.y, p.z}, q), __float_as_int(p.w));
}

// Where one cloud's tree is stored. Its last leaf is padded with NaN. Its families are laid out as a heap,
// whose root is the single family of level `top`. The heap has at most 7/12 of a family per leaf, plus one.
// So the start of both the leaves and the heap follows from the cloud's first row and its number.
struct Layout {
    int64_t first_point, root;
    int leaves, top;

    __device__ __forceinline__ Layout(clouds::Span span, int cloud)
        : first_point(((span.begin >> kLeafBits) + cloud) << kLeafBits),
          root((span.begin >> kLeafBits) * 5 / 8 + 4 * int64_t(cloud)),
          leaves((span.length + kLeaf - 1) >> kLeafBits),
          top((31 - __clz(max(leaves - 1, 1))) / 2) {}

    __device__ __forceinline__ int boxes(int level) const { return ((leaves - 1) >> 2 * level) + 1; }

    __device__ __forceinline__ int64_t slot(int level, int box) const {
        return 4 * root + (4 * (0x55555555 & ((1 << 2 * (top - level)) - 1)) + box);
    }
};

// Queries that have trees of their own are taken in the order of their leaves, so that neighbouring threads
// walk the same boxes.
struct Query {
    clouds::Point point;
    int64_t row;

    __device__ __forceinline__ static Query at(int64_t turn, const float* queries, const float* their_trees,
                                               clouds::Span span, int cloud) {
        const int64_t place = turn - span.begin;
        if (!their_trees || place < 0 || place >= span.length)
            return {clouds::load_point(queries, turn), turn};
        const float4 p =
            reinterpret_cast<const float4*>(their_trees)[Layout(span, cloud).first_point + place];
        return {{p.x, p.y, p.z}, span.begin + __float_as_int(p.w)};
    }
};

}  // namespace box_tree
