// What a walk through kd_tree.h's tree does at a box and at a leaf, for eight queries at once.
#pragma once

#include <type_traits>

#include "best.h"

namespace nearest {

constexpr int kLeaf = 64;  // the most points that are offered at once

using Corner = float __attribute__((vector_size(16)));  // x, y, z and zero

struct alignas(16) Item {
    float at[3];
    int index;

    Corner corner() const {
        using Bits = int __attribute__((vector_size(16)));
        Bits bits;
        __builtin_memcpy(&bits, this, sizeof bits);
        return Corner(bits & Bits{-1, -1, -1, 0});
    }
};

struct Box {
    Corner low = Corner{} + kFar, high = Corner{} - kFar;
    int lowest_index = 0x7fffffff;  // lets a search skip duplicates that would lose the tie

    void include(const Box& other) {
        low = lanes::min(low, other.low);
        high = lanes::max(high, other.high);
        lowest_index = lanes::min(lowest_index, other.lowest_index);
    }

    void include(const Item& item) { include(Box{item.corner(), item.corner(), item.index}); }

    static Box around(const Item* items, int count) {
        Box box;
        for (int i = 0; i < count; ++i) box.include(items[i]);
        return box;
    }

    int widest_axis() const {
        const Corner width = high - low;
        return (width[2] > width[0]) & (width[2] > width[1]) ? 2 : width[1] > width[0];
    }
};

template <int K>
struct Packet {
    Floats at[3];
    Best<K> best;

    // Lanes from `count` on repeat the last query.
    void start(const Item* queries, int count, int k) {
        const auto pair = [&](int lane) {
            const Corner a = queries[std::min(lane, count - 1)].corner();
            const Corner b = queries[std::min(lane + 4, count - 1)].corner();
            return Floats{a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]};
        };
        using lanes::shuffle;
        const Floats a = pair(0), b = pair(1), c = pair(2), d = pair(3);
        const Floats xy = shuffle<0, 8, 1, 9, 4, 12, 5, 13>(a, b),
                     later_xy = shuffle<0, 8, 1, 9, 4, 12, 5, 13>(c, d);
        const Floats z = shuffle<2, 10, 3, 11, 6, 14, 7, 15>(a, b),
                     later_z = shuffle<2, 10, 3, 11, 6, 14, 7, 15>(c, d);
        at[0] = shuffle<0, 1, 8, 9, 4, 5, 12, 13>(xy, later_xy);
        at[1] = shuffle<2, 3, 10, 11, 6, 7, 14, 15>(xy, later_xy);
        at[2] = shuffle<0, 1, 8, 9, 4, 5, 12, 13>(z, later_z);
        best.start(k);
    }

    bool reaches(const Box& box) const {
        const auto gap = [&](int axis) {
            return lanes::max(lanes::max(box.low[axis] - at[axis], at[axis] - box.high[axis]), Floats{});
        };
        const Ints distance = Ints(lanes::squared_length(gap(0), gap(1), gap(2)));
        return lanes::signs(beats(distance, Ints{} + box.lowest_index, best.cutoff(), best.cutoff_index()));
    }

    // The lanes whose neighbours could lie above a plane, or below it if `side` is -1.
    Ints crossing(float plane, int axis, float side) const {
        const Floats gap = lanes::max((plane - at[axis]) * side, Floats{});
        return Ints(gap * gap) <= best.cutoff();
    }

    // Offers up to kLeaf points. Outside the first leaf, most are too far for every lane, and a pass without
    // branches filters those out.
    void offer(const Item* items, int count, bool is_first) {
        const Floats x = at[0], y = at[1], z = at[2];
        const auto distance_to = [&](int i) {
            return Ints(lanes::squared_length(items[i].at[0] - x, items[i].at[1] - y, items[i].at[2] - z));
        };
        if constexpr (K == 1) {
            Ints distances[kLeaf], least = Ints{} + kFarBits, index = Ints{} + 0x7fffffff;
#pragma GCC unroll 4
            for (int i = 0; i < count; ++i) least = lanes::min(least, distances[i] = distance_to(i));
            if (lanes::signs(least > best.cutoff()) == 0xff) return;
#pragma GCC unroll 4
            for (int i = 0; i < count; ++i)
                index = lanes::min(index, Ints(lanes::Words(distances[i] > least) >> 1) | items[i].index);
            best.offer(least, index);
        } else {
            std::conditional_t<K == 3, Best<K>, Best<K>&> held = best;  // three fit in registers
            uint64_t near = ~uint64_t(0) >> (64 - count);
            if (!is_first) {
                near = 0;
                for (int i = count - 1; i >= 0; --i)
                    near = 2 * near + (lanes::signs(distance_to(i) > held.cutoff()) != 0xff);
            }
            for (; near; near &= near - 1) {
                const int i = __builtin_ctzll(near);
                held.offer(distance_to(i), Ints{} + items[i].index);
            }
            if constexpr (K == 3) best = held;
        }
    }
};

}  // namespace nearest
