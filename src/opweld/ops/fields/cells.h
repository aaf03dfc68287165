// What marching squares does in one cell, for CUDA and for the CPU. No product meets a sum here, unless it is
// exact, so no compiler can fuse them and every device gives the same bits.
//
// Fields lie end to end, and a cell has the number of its corner (x, y). Its corners, in order, are (x, y),
// (x + 1, y), (x + 1, y + 1) and (x, y + 1); side s joins corner s to the next.
#pragma once

#include "crossing.h"

namespace cells {

// A segment runs from the side where it enters the cell to the side where it leaves, with the inside on its
// left.
struct Sides {
    int entry, exit;
};

struct alignas(8) Point {
    float x, y;
};

struct alignas(16) Segment {
    Point from, to;
    OW_INLINE bool has_length() const { return from.x != to.x || from.y != to.y; }
};

// A segment's name. Names ascend in the order of the results.
OW_INLINE int64_t name_of(int64_t cell, Sides sides) { return cell * 16 + sides.entry * 4 + sides.exit; }
OW_INLINE int64_t cell_of(int64_t name) { return name >> 4; }
OW_INLINE Sides sides_of(int64_t name) { return {int(name >> 2 & 3), int(name & 3)}; }

// The index of the first name that is at least `name`, by ever longer steps from one that is near.
OW_INLINE int64_t find(const int64_t* names, int64_t count, int64_t name, int64_t near) {
    int64_t low = near, high = near, step = 1;  // the answer is in (low, high]
    for (; low >= 0 && names[low] >= name; step *= 4) high = low, low -= step;
    for (; high < count && names[high] < name; step *= 4) low = high, high += step;
    low = low < -1 ? -1 : low, high = high > count ? count : high;
    while (high - low > 1) {
        const int64_t middle = (low + high) / 2;
        const bool before = names[middle] < name;
        low = before ? middle : low, high = before ? high : middle;
    }
    return high;
}

// From the inside bits of 64 cells' four corners, the cells that the level crosses.
OW_INLINE uint64_t crossed(uint64_t a, uint64_t b, uint64_t c, uint64_t d) {
    return (a ^ b) | (b ^ c) | (c ^ d);
}

// Of those, the saddles.
OW_INLINE uint64_t saddles(uint64_t a, uint64_t b, uint64_t c, uint64_t d) {
    return (a ^ b) & (b ^ c) & (c ^ d);
}

// Two quotients from 0 to 1, if there is a quicker way to them than `/` and it rounds the same.
template <typename T>
OW_INLINE bool divide_both(T, T, T, T, T&, T&) {
    return false;
}

#ifdef __CUDA_ARCH__
// The compiler's own steps, behind one check of range in place of a branch and a call for each.
OW_INLINE bool divide_both(float a, float b, float c, float d, float& a_by_b, float& c_by_d) {
    const auto divide = [](float over, float under) {
        float inverse;
        asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(under));
        inverse = fmaf(inverse, fmaf(-under, inverse, 1), inverse);
        const float near = __fmul_rn(over, inverse);
        return fmaf(inverse, fmaf(-under, near, over), near);
    };
    a_by_b = divide(a, b), c_by_d = divide(c, d);
    return (fminf(fabsf(a), fabsf(c)) > 0x1p-50f) & (fabsf(b) + fabsf(d) < 0x1p50f);
}
#endif

// Two bits for each set of inside corners: the first side that leads out of it, or with `inwards` into it.
OW_INLINE constexpr unsigned side_table(bool inwards) {
    unsigned table = 0;
    for (int inside = 1; inside < 15; ++inside) {
        int side = 0;
        while ((inside >> side & 1) == inwards || (inside >> (side + 1) % 4 & 1) != inwards) ++side;
        table |= unsigned(side) << 2 * inside;
    }
    return table;
}

struct Cell {
    int64_t number;
    int x, y;
};

template <typename Value>
struct Corners {
    Value a, b, c, d;
    OW_INLINE bool has_nan() const { return (a != a) | (b != b) | (c != c) | (d != d); }
};

template <typename T>
struct Field {
    const T* values;
    int height, width;
    T level;

    struct Ends {
        T low, high;
    };

    OW_INLINE Cell cell(int64_t number) const {
        const int64_t row = number / width;
        return {number, int(number - row * width), int(row < height ? row : row % height)};
    }

    OW_INLINE bool has(Cell cell) const {
        return cell.x >= 0 && cell.x < width - 1 && cell.y >= 0 && cell.y < height - 1;
    }

    // A cell a little later, with no division while it is in the same row.
    OW_INLINE Cell advance(Cell from, int cells) const {
        unsigned x = from.x + cells, y = from.y;
        if (x >= unsigned(width)) y = (y + x / width) % height, x %= width;
        return {from.number + cells, int(x), int(y)};
    }

    // Of the 64 cells from `first` on, those that are not at the end of a row, in a field's last row or past
    // `size`.
    OW_INLINE uint64_t whole_cells(Cell first, int64_t size) const {
        uint64_t set = 0;
        for (int at = 0, x = first.x, y = first.y; at < 64 && first.number + at < size;
             at += width - x, x = 0) {
            const int run = width - 1 - x;
            if (++y < height)
                set |= (run < 64 ? (uint64_t(1) << run) - 1 : ~uint64_t(0)) << at;
            else
                y = 0;
        }
        return set;
    }

    // The ends of a side, lower first, so that the two cells that share it see the same.
    OW_INLINE int64_t low_end(int64_t cell, int side) const {
        return cell + (side == 1) + (side == 2) * width;
    }
    OW_INLINE int64_t high_end(int64_t cell, int side) const {
        return cell + (side != 3) + (side != 0) * width;
    }

    OW_INLINE T fraction(T a, T b) const { return crossing::fraction(a, b, level); }

    OW_INLINE Corners<T> corners(const T* at) const { return {at[0], at[1], at[width + 1L], at[width]}; }
    OW_INLINE Corners<T> corners(int64_t cell) const { return corners(values + cell); }

    // Sides 0 and 3 start at corner a, and the others end at corner c.
    OW_INLINE static bool starts_at_a(int side) { return !((side + 1) & 2); }

    OW_INLINE static Ends ends(Corners<T> v, int side) {
        const T other = side & 2 ? v.d : v.b;
        return {starts_at_a(side) ? v.a : other, starts_at_a(side) ? other : v.c};
    }

    OW_INLINE static Point point(Cell cell, int side, T along) {
        const T across = starts_at_a(side) ? 0 : 1;
        return {float(cell.x + (side & 1 ? across : along)), float(cell.y + (side & 1 ? along : across))};
    }

    OW_INLINE Segment segment(Cell cell, Corners<T> v, Sides sides) const {
        const Ends entry = ends(v, sides.entry), exit = ends(v, sides.exit);
        T in, out;
        if (!divide_both(level - entry.low, entry.high - entry.low, level - exit.low, exit.high - exit.low,
                         in, out))
            in = fraction(entry.low, entry.high), out = fraction(exit.low, exit.high);
        return {point(cell, sides.entry, in), point(cell, sides.exit, out)};
    }

    // A bit for each corner that is inside.
    OW_INLINE unsigned inside(Corners<T> v) const {
        unsigned bits = v.a >= level;
        if (v.b >= level) bits += 2;
        if (v.c >= level) bits += 4;
        if (v.d >= level) bits += 8;
        return bits;
    }

    OW_INLINE bool is_saddle(Corners<T> v) const { return (1u << 5 | 1u << 10) >> inside(v) & 1; }

    // Of a crossed cell's first or second segment.
    OW_INLINE Sides sides(Corners<T> v, bool second) const {
        constexpr unsigned kEntries = side_table(false), kExits = side_table(true);
        const int own = inside(v), entry = (kEntries >> 2 * own & 3) + 2 * second;
        int exit = kExits >> 2 * own & 3;
        if (is_saddle(v)) {
            const double sum = (double(v.a) + v.b) + (double(v.d) + v.c);
            exit = (entry + (sum / 4 >= level ? 1 : 3)) & 3;
        }
        return {entry, exit};
    }

    // Bit 0 if a whole cell gives a first segment, and bit 1 if a second.
    OW_INLINE int segments(Cell cell, Corners<T> v) const {
        if (inside(v) == 0 || inside(v) == 15 || v.has_nan()) return 0;
        int kept = segment(cell, v, sides(v, false)).has_length();
        if (is_saddle(v)) kept |= segment(cell, v, sides(v, true)).has_length() << 1;
        return kept;
    }

    // Whether two neighbours in a row are finite, and no crossing between them can round to either. A segment
    // of no length needs such a crossing, so a crossed cell with a clear top and bottom has its one or two
    // segments, and `segments` need not be asked. It takes numbers or vectors, and their absolute value.
    template <typename Value, typename Size>
    OW_INLINE auto is_clear(Value left, Value right, Size size) const {
        const Value least = size(right - left) * (T(width + 8) * T(0x1p-24));
        return (size(left - level) > least) & (size(right - level) > least);
    }

    // Calls add(point, gradient) for each value that moves an end of the named segment.
    template <typename Add>
    OW_INLINE void pull_back(int64_t name, Segment grad, Add add) const {
        for (int end = 0; end < 2; ++end) {
            const int side = end ? sides_of(name).exit : sides_of(name).entry;
            const Point incoming = end ? grad.to : grad.from;
            const int64_t low = low_end(cell_of(name), side), high = high_end(cell_of(name), side);
            const T t = fraction(values[low], values[high]), along = side % 2 ? incoming.y : incoming.x;
            add(low, along * (t - 1) / (values[high] - values[low]));
            add(high, along * -t / (values[high] - values[low]));
        }
    }
};

}  // namespace cells
