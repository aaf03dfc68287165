// Puts a cloud's points in order along a Morton curve, only as finely as its tree needs. One counting sort
// makes a few thousand cells, and a cell that is still too full is sorted again within its own bounds. So a
// large cloud crosses memory once, and a far outlier costs one more pass. Threads share the sorting of a
// large cloud, and give the same order as one thread does.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "../neighbours/lanes.h"
#include "../neighbours/scratch.h"

// For code outside the inner loops. Inlining it would only lengthen the build.
#define NOINLINE __attribute__((noinline))

namespace sampling {

class Curve {
  public:
    // x, y, z, and the bits of the point's index plus kNormal: as a float, an index alone would be subnormal.
    using Item = float __attribute__((vector_size(16)));

    // A range of the points, and the cells that it covers: a power of two of them, from `first_cell` on.
    struct Part {
        int begin, end;
        size_t first_cell;
        int cells;

        int size() const { return end - begin; }
    };

    // Holds the finite points, sorted finely enough for leaves of `leaf_size`.
    Curve(const float* points, int length, int leaf_size, int threads) : items_(scratch<Item>(length + 1)) {
        if (length > leaf_size) {
            threads = std::clamp(length / kPointsPerThread, 1, threads);
            whole_ = add_cells(0, length);
            whole_.end = sort<3>(points, whole_, length / 256 + 1, threads);
            if (threads > 1) refine_full_cells(leaf_size);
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
    NOINLINE Part halve(Part& part) {
        narrow(part);
        if (part.cells == 1) {
            if (part.first_cell < refined_.size()) {
                part = refined_[part.first_cell];
            } else {
                part = add_cells(part.begin, part.end);
                sort_again(part, spare_);
            }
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
    static constexpr int kNormal = 1 << 23, kMostBits = 12, kPointsPerThread = 32768;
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

        NOINLINE Grid(Item low, Item high, int bits) {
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

    // Makes room for the cells of a sort: one for every 8 to 16 points, as far as their counters fit the L1
    // cache.
    Part add_cells(int begin, int end) {
        const int cells = 1 << std::min(28 - __builtin_clz((end - begin) | 64), kMostBits);
        starts_.resize(starts_.size() + cells);
        return {begin, end, starts_.size() - cells, cells};
    }

    // Writes each point's cell to `codes`, and counts the cells' members. A point that is not finite gets
    // `cells`.
    template <int Width>
    NOINLINE static void find_cells(const float* from, int64_t count, const Grid grid, int cells, int* codes,
                                    int* members) {
        for (int64_t i = 0; i < count; ++i) {
            const clouds::Point p = {from[Width * i], from[Width * i + 1], from[Width * i + 2]};
            const int cell = grid.along(0, p.x) + grid.along(1, p.y) + grid.along(2, p.z);
            codes[i] = Width == 4 || clouds::is_finite(p) ? cell : cells;
        }
        for (int64_t i = 0; i < count; ++i) ++members[codes[i]];
    }

    template <int Width>
    static void scatter(const float* from, int begin, int end, const int* codes, int* next, Item* items) {
        for (int i = begin; i < end; ++i) items[next[codes[i]]++] = load<Width>(from, i);
    }

    // Copies points into `part`, in the order of their cells. Those that are not finite go last; returns
    // where they begin. The bounds are taken from one point in `stride`.
    template <int Width>
    int sort(const float* from, Part part, int stride, int threads) {
        const int64_t count = part.size();
        const int cells = part.cells;
        Item low = Item{} + kFar, high = -low;
        for (int i = 0; i < count; i += stride) {
            if (Width == 3 && !clouds::is_finite(clouds::load_point(from, i))) continue;
            low = lanes::min(low, load<Width>(from, i)), high = lanes::max(high, load<Width>(from, i));
        }
        const Grid grid(low, high, __builtin_ctz(cells));
        const std::unique_ptr<int[]> codes = scratch<int>(count);
        std::vector<int> counters(threads * (cells + 1));
        const auto each_share = [&](auto work) {
            const auto shares = [&](int64_t first, int64_t last) {
                for (int64_t t = first; t < last; ++t)
                    work(count * t / threads, count * (t + 1) / threads, &counters[t * (cells + 1)]);
            };
            Width == 3 ? ow::parallel_for(0, threads, 1, shares) : shares(0, threads);
        };
        each_share([&](int64_t begin, int64_t end, int* members) {
            find_cells<Width>(from + Width * begin, end - begin, grid, cells, &codes[begin], members);
        });
        const int finite_end = place_cells(grid, part, counters);
        each_share([&](int64_t begin, int64_t end, int* next) {
            scatter<Width>(from, begin, end, codes.get(), next, items_.get());
        });
        return finite_end;
    }

    // Turns each thread's count of each cell into where those points go, and notes where the cells start, in
    // the order of the curve. Returns the end of the last.
    NOINLINE int place_cells(const Grid& grid, Part part, std::vector<int>& counters) {
        int* curve = &starts_[part.first_cell];  // first the cell at each place, then where it starts
        for (int bit = 0; 1 << bit < part.cells; ++bit) {
            for (int i = 0; i < 1 << bit; ++i) curve[(1 << bit) + i] = curve[i] | grid.flips[bit];
        }
        int end = part.begin;
        const auto place = [&](size_t cell) {
            const int start = end;
            for (; cell < counters.size(); cell += part.cells + 1) end += std::exchange(counters[cell], end);
            return start;
        };
        for (int i = 0; i < part.cells; ++i) curve[i] = place(curve[i]);
        return place(part.cells);
    }

    NOINLINE void sort_again(Part part, std::vector<Item>& spare) {
        spare.assign(&items_[part.begin], &items_[part.end]);
        sort<4>(reinterpret_cast<const float*>(spare.data()), part, 1, 1);
    }

    // Sorts every overfull cell again, on all threads. Otherwise `halve` does that, one cell at a time.
    NOINLINE void refine_full_cells(int leaf_size) {
        refined_.resize(whole_.cells);
        for (int cell = 0; cell < whole_.cells; ++cell) {
            const int begin = starts_[cell], end = cell + 1 < whole_.cells ? starts_[cell + 1] : whole_.end;
            if (end - begin > leaf_size) refined_[cell] = add_cells(begin, end);
        }
        ow::parallel_for(0, whole_.end, kPointsPerThread, [&](int64_t low, int64_t high) {
            std::vector<Item> spare;
            for (const Part& part : refined_) {
                if (part.size() && low <= part.begin && part.begin < high) sort_again(part, spare);
            }
        });
    }

    std::unique_ptr<Item[]> items_;
    std::vector<Item> spare_;
    std::vector<int> starts_;    // of the cells of every sort so far
    std::vector<Part> refined_;  // by cell of the first sort; empty if the cell was not sorted ahead
    Part whole_ = {};
};

}  // namespace sampling
