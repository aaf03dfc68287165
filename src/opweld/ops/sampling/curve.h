// Puts a cloud's points in order along a Morton curve, only as finely as its tree needs. One counting sort
// makes a few thousand cells, and a cell that is still too full is sorted again within its own bounds. So a
// large cloud crosses memory once, and a far outlier costs one more pass.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "../neighbours/lanes.h"
#include "../neighbours/scratch.h"

// For what is not in an inner loop: copies of it would only lengthen the first call's build.
#define OUTLINED __attribute__((noinline))

namespace sampling {

class Curve {
  public:
    // x, y, z, and the bits of the point's index plus kNormal: as a float, an index alone would be subnormal.
    using Item = float __attribute__((vector_size(16)));

    // A run of the points, and the cells that it covers: a power of two of them, from `first_cell` on.
    struct Part {
        int begin, end;
        size_t first_cell;
        int cells;

        int size() const { return end - begin; }
    };

    // Holds the finite points.
    Curve(const float* points, int length, bool sorted) : items_(scratch<Item>(length + 1)) {
        if (sorted) {
            whole_ = sort<3>(points, length, 0, length / 256 + 1);
            return;
        }
        for (int i = 0; i < length; ++i) {
            items_[whole_.end] = load<3>(points, i);
            whole_.end += clouds::is_finite(clouds::load_point(points, i));
        }
    }

    Part whole() const { return whole_; }

    // The eight points from `begin` on as x, y, z and `indices`. Any from `end` on are copies of the last
    // before it.
    void transpose(int begin, int end, lanes::Floats (&columns)[4]) const {
        using lanes::Floats;
        Floats rows[4];
        for (int i = 0; i < 4; ++i) {
            const Item a = items_[std::min(begin + i, end - 1)], b = items_[std::min(begin + i + 4, end - 1)];
            rows[i] = Floats{a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]};
        }
        const auto low = [](Floats a, Floats b) { return lanes::shuffle<0, 8, 1, 9, 4, 12, 5, 13>(a, b); };
        const auto high = [](Floats a, Floats b) { return lanes::shuffle<2, 10, 3, 11, 6, 14, 7, 15>(a, b); };
        const Floats even_xy = low(rows[0], rows[2]), odd_xy = low(rows[1], rows[3]);
        const Floats even_zw = high(rows[0], rows[2]), odd_zw = high(rows[1], rows[3]);
        columns[0] = low(even_xy, odd_xy), columns[1] = high(even_xy, odd_xy);
        columns[2] = low(even_zw, odd_zw), columns[3] = high(even_zw, odd_zw);
    }

    static lanes::Ints indices(lanes::Floats column) { return lanes::Ints(column) - kNormal; }

    // Cuts a part of two or more points in two, neither empty. Returns the second.
    OUTLINED Part halve(Part& part) {
        narrow(part);
        if (part.cells == 1) {
            spare_.assign(&items_[part.begin], &items_[part.end]);
            part = sort<4>(reinterpret_cast<const float*>(spare_.data()), part.size(), part.begin, 1);
            narrow(part);
        }
        Part second = part;
        if (part.cells == 1) {  // all in one place
            second.begin = part.end = part.begin + part.size() / 2;
        } else {
            second.cells = part.cells /= 2;
            second.first_cell += part.cells;
            second.begin = part.end = starts_[second.first_cell];
        }
        return second;
    }

  private:
    using Steps = int __attribute__((vector_size(16)));
    static constexpr int kNormal = 1 << 23, kMostBits = 12;
    static constexpr float kFar = __builtin_inff();

    // Drops empty halves.
    void narrow(Part& part) const {
        for (; part.cells > 1; part.cells /= 2) {
            const int middle = starts_[part.first_cell + part.cells / 2];
            if (part.begin < middle && middle < part.end) return;
            if (middle == part.begin) part.first_cell += part.cells / 2;
        }
    }

    // From a cloud, with three floats a point, or from items, with four.
    template <int Width>
    static Item load(const float* from, int i) {
        const float* p = from + Width * int64_t(i);
        return Item{p[0], p[1], p[2], Width == 4 ? p[3] : __builtin_bit_cast(float, i + kNormal)};
    }

    // A grid over a box, numbered in rows. Each step of the curve halves the side that is longest then.
    struct Grid {
        float origin[3], scale[3], last[3];
        int stride[3];
        int flips[kMostBits];  // which bit of a cell's number each bit of its place on the curve is

        OUTLINED Grid(Item low, Item high, int bits) {
            const Item sides = high * 0.5f - low * 0.5f;  // halved, or they could overflow
            Item left = sides;
            int axes[kMostBits];
            for (int bit = bits - 1; bit >= 0; --bit) {
                axes[bit] = left[2] > left[0] && left[2] > left[1] ? 2 : left[1] > left[0];
                left[axes[bit]] /= 2;
            }
            for (int axis = 0, next = 1; axis < 3; ++axis) {
                const int first = next;
                for (int bit = 0; bit < bits; ++bit) {
                    if (axes[bit] == axis) flips[bit] = next, next *= 2;
                }
                origin[axis] = low[axis] * 0.5f, scale[axis] = next / first / sides[axis];
                last[axis] = next / first - 1, stride[axis] = first;
            }
        }

        int along(int axis, float x) const {
            const float step = lanes::max((x * 0.5f - origin[axis]) * scale[axis], 0.0f);  // NaN becomes 0
            return int(lanes::min(step, last[axis])) * stride[axis];
        }
    };

    // Moves points to `begin` on, in the order of their cells; those that are not finite go past the last
    // cell. The bounds are taken from one point in `stride`.
    template <int Width>
    Part sort(const float* from, int count, int begin, int stride) {
        Item low = Item{} + kFar, high = -low;
        for (int i = 0; i < count; i += stride) {
            if (Width == 3 && !clouds::is_finite(clouds::load_point(from, i))) continue;
            low = lanes::min(low, load<Width>(from, i)), high = lanes::max(high, load<Width>(from, i));
        }
        // A cell for every 8 to 16 points, as far as their counters stay in the first cache.
        const int bits = std::min(28 - __builtin_clz(count | 64), kMostBits), cells = 1 << bits;
        const Grid grid(low, high, bits);
        const std::unique_ptr<int[]> codes = scratch<int>(count);
        for (int64_t i = 0; i < count; ++i) {
            const clouds::Point p = {from[Width * i], from[Width * i + 1], from[Width * i + 2]};
            const int cell = grid.along(0, p.x) + grid.along(1, p.y) + grid.along(2, p.z);
            codes[i] = Width == 4 || clouds::is_finite(p) ? cell : cells;
        }
        int next[(1 << kMostBits) + 1];
        std::fill_n(next, cells + 1, 0);
        for (int i = 0; i < count; ++i) ++next[codes[i]];

        const Part whole = add_cells(grid, bits, begin, next);
        Item* items = items_.get();
        for (int i = 0; i < count; ++i) items[next[codes[i]]++] = load<Width>(from, i);
        return whole;
    }

    // Turns each cell's count in `next` into where it starts, and notes those starts in the order of the
    // curve.
    OUTLINED Part add_cells(const Grid& grid, int bits, int begin, int* next) {
        const int cells = 1 << bits;
        const size_t first_cell = starts_.size();
        starts_.resize(first_cell + cells);
        int* curve = &starts_[first_cell];  // first the cell at each place, then where it starts
        for (int bit = 0; bit < bits; ++bit) {
            for (int i = 0; i < 1 << bit; ++i) curve[(1 << bit) + i] = curve[i] | grid.flips[bit];
        }
        int end = begin;
        for (int place = 0; place < cells; ++place) {
            const int members = next[curve[place]];
            next[curve[place]] = end, curve[place] = end, end += members;
        }
        next[cells] = end;
        return {begin, end, first_cell, cells};
    }

    std::unique_ptr<Item[]> items_;
    std::vector<Item> spare_;
    std::vector<int> starts_;  // of the cells of every sort so far
    Part whole_ = {};
};

}  // namespace sampling
