// What marching squares does in one cell, for CUDA and for the CPU. Every device gives the same bits: no
// inexact product is added to anything, so fused multiply-adds cannot change a result.
//
// The fields of a batch lie end to end, and a cell has the number of its corner (x, y). Its corners a, b, c
// and d are (x, y), (x + 1, y), (x + 1, y + 1) and (x, y + 1). Side s joins corner s to the next.
#pragma once

#include "crossing.h"

namespace cells {

// A segment runs from the side where it enters the cell to the side where it leaves, with the inside on its
// left.
struct Sides {
    int entry, exit;
};

// A side, as the three choices that find a crossing on it. Sides 0 and 3 start at corner a, and the others
// end at corner c. The side's other corner is b or d.
struct Side {
    bool is_vertical, has_d, starts_at_a;

    OW_INLINE static constexpr unsigned bits(int side) { return side | !((side + 1) & 2) << 2; }
    OW_INLINE static Side from_bits(unsigned bits) {
        return {bool(bits & 1), bool(bits & 2), bool(bits & 4)};
    }
    OW_INLINE static Side numbered(int side) { return from_bits(bits(side)); }
};

struct alignas(8) Point {
    float x, y;
};

struct alignas(16) Segment {
    Point from, to;
    OW_INLINE bool has_length() const { return from.x != to.x || from.y != to.y; }
};

// A segment's id. Ids ascend in the order of the results.
OW_INLINE int64_t id_of(int64_t cell, Sides sides) { return cell * 16 + sides.entry * 4 + sides.exit; }
OW_INLINE int64_t cell_of(int64_t id) { return id >> 4; }
OW_INLINE Sides sides_of(int64_t id) { return {int(id >> 2 & 3), int(id & 3)}; }

// The index of the first id that is at least `id`, by a galloping search from the index `near`.
OW_INLINE int64_t find(const int64_t* ids, int64_t count, int64_t id, int64_t near) {
    int64_t low = near, high = near, step = 1;  // the answer is in (low, high]
    for (; low >= 0 && ids[low] >= id; step *= 4) high = low, low -= step;
    for (; high < count && ids[high] < id; step *= 4) low = high, high += step;
    low = low < -1 ? -1 : low, high = high > count ? count : high;
    while (high - low > 1) {
        const int64_t middle = (low + high) / 2;
        const bool before = ids[middle] < id;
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

// Finds two quotients from 0 to 1, and returns true, if there is a faster way than `/` that rounds the same.
template <typename T>
OW_INLINE bool divide_both(T, T, T, T, T&, T&) {
    return false;
}

#ifdef __CUDA_ARCH__
// The instructions that the compiler uses for `/`, with one range check for both in place of a branch and a
// call for each.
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

// Two bits for each set of inside corners: the first side that goes from an inside corner to an outside one,
// or with `inwards` the reverse.
OW_INLINE constexpr unsigned side_table(bool inwards) {
    unsigned table = 0;
    for (int inside = 1; inside < 15; ++inside) {
        int side = 0;
        while ((inside >> side & 1) == inwards || (inside >> (side + 1) % 4 & 1) != inwards) ++side;
        table |= unsigned(side) << 2 * inside;
    }
    return table;
}

OW_INLINE constexpr bool is_saddle(unsigned inside) { return (1u << 5 | 1u << 10) >> inside & 1; }

// The sides of a crossed cell's first or second segment. A saddle is `joined` if its middle is inside.
OW_INLINE constexpr Sides sides_for(unsigned inside, bool second, bool joined) {
    constexpr unsigned kEntries = side_table(false), kExits = side_table(true);
    const int entry = (kEntries >> 2 * inside & 3) + 2 * second;
    return {entry, is_saddle(inside) ? (entry + (joined ? 1 : 3)) & 3 : int(kExits >> 2 * inside & 3)};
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

    // The cell that is `cells` later. It needs no division if that is in the same row.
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

    OW_INLINE static Ends ends(Corners<T> v, Side side) {
        const T other = side.has_d ? v.d : v.b;
        return {side.starts_at_a ? v.a : other, side.starts_at_a ? other : v.c};
    }

    OW_INLINE static Point point(Cell cell, Side side, T along) {
        const T across = side.starts_at_a ? 0 : 1;
        return {float(cell.x + (side.is_vertical ? across : along)),
                float(cell.y + (side.is_vertical ? along : across))};
    }

    OW_INLINE Segment segment(Cell cell, Corners<T> v, Side from, Side to) const {
        const Ends entry = ends(v, from), exit = ends(v, to);
        T in, out;
        if (!divide_both(level - entry.low, entry.high - entry.low, level - exit.low, exit.high - exit.low,
                         in, out))
            in = fraction(entry.low, entry.high), out = fraction(exit.low, exit.high);
        return {point(cell, from, in), point(cell, to, out)};
    }

    OW_INLINE Segment segment(Cell cell, Corners<T> v, Sides sides) const {
        return segment(cell, v, Side::numbered(sides.entry), Side::numbered(sides.exit));
    }

    // A bit for each corner that is inside.
    OW_INLINE unsigned inside(Corners<T> v) const {
        unsigned bits = v.a >= level;
        if (v.b >= level) bits += 2;
        if (v.c >= level) bits += 4;
        if (v.d >= level) bits += 8;
        return bits;
    }

    OW_INLINE bool is_middle_inside(Corners<T> v) const {
        return ((double(v.a) + v.b) + (double(v.d) + v.c)) / 4 >= level;
    }

    // The sides of a crossed cell's first or second segment.
    OW_INLINE Sides sides(Corners<T> v, bool second) const {
        return sides_for(inside(v), second, is_saddle(inside(v)) && is_middle_inside(v));
    }

    // Bit 0 if a whole cell gives a first segment, and bit 1 if a second.
    OW_INLINE int segments(Cell cell, Corners<T> v) const {
        if (inside(v) == 0 || inside(v) == 15 || v.has_nan()) return 0;
        int kept = segment(cell, v, sides(v, false)).has_length();
        if (is_saddle(inside(v))) kept |= segment(cell, v, sides(v, true)).has_length() << 1;
        return kept;
    }

    // Whether two neighbours in a row are "clear": both are finite, and a crossing between them cannot round
    // to either end. Only such a crossing can make a segment of zero length. So a crossed cell whose top and
    // bottom are clear keeps all its segments, and need not call `segments`. It takes numbers or vectors;
    // `size` gives their absolute value.
    template <typename Value, typename Size>
    OW_INLINE auto is_clear(Value left, Value right, Size size) const {
        const Value least = size(right - left) * (T(width + 8) * T(0x1p-24));
        return (size(left - level) > least) & (size(right - level) > least);
    }

    // Calls add(point, gradient) for each value that affects an end of the segment.
    template <typename Add>
    OW_INLINE void gradient(int64_t id, Segment grad, Add add) const {
        for (int end = 0; end < 2; ++end) {
            const int side = end ? sides_of(id).exit : sides_of(id).entry;
            const Point incoming = end ? grad.to : grad.from;
            const int64_t low = low_end(cell_of(id), side), high = high_end(cell_of(id), side);
            const T t = fraction(values[low], values[high]), along = side % 2 ? incoming.y : incoming.x;
            add(low, along * (t - 1) / (values[high] - values[low]));
            add(high, along * -t / (values[high] - values[low]));
        }
    }
};

}  // namespace cells
