// Marching squares on the CPU, in two passes over blocks of cells. See cells.h.
//
// The first pass turns vector comparisons into masks of 64 cells, and counts their segments. It needs no
// division unless a value is NaN, or so near the level that a segment could have zero length. The second pass
// visits only the set bits, and writes the segments.
#include "../huge_pages.h"
#include "bitmasks.h"
#include "cells.h"

using namespace cells;

// Of 64 cells, those that have a first segment and those that have a second. Only a saddle can have a second.
struct alignas(16) Word {
    uint64_t first, second;
};

// A bit for each of a vector of cells whose top and bottom are clear.
template <typename T>
OW_INLINE uint64_t clear_cells(const Field<T>& field, const T* at) {
    using W = Bitmasks<T>;
    using Vector = typename W::Vector;
    using Mask = typename simd::Lanes<T>::Mask;
    const auto size = [](Vector v) { return Vector(Mask(v) & ~Mask(-Vector{})); };
    const auto side = [&](const T* left) { return field.is_clear(W::load(left), W::load(left + 1), size); };
    return W::bits(side(at) & side(at + field.width));
}

// Counts the segments of the `doubtful` cells from their values, and adds them to `word`, whose first cell is
// `first`.
template <typename T>
OW_INLINE void count_doubtful(const Field<T>& field, Word& word, uint64_t doubtful, Cell first) {
    for (; doubtful; doubtful &= doubtful - 1) {
        const int bit = __builtin_ctzll(doubtful);
        const uint64_t kept = field.segments(field.advance(first, bit), field.corners(first.number + bit));
        word.first |= (kept & 1) << bit, word.second |= (kept >> 1) << bit;
    }
}

template <typename T>
OW_INLINE Word word_at(const Field<T>& field, int64_t size, Cell first) {
    using W = Bitmasks<T>;
    const T *above = field.values + first.number, *below = above + field.width;
    for (int i = 0; i < 64; i += 64 / sizeof(T)) __builtin_prefetch(below + 512 + i);
    Word word = {};
    if (first.number + field.width + 65 > size) {
        count_doubtful(field, word, field.whole_cells(first, size), first);
        return word;
    }
    const uint64_t a = W::inside(above, field.level), d = W::inside(below, field.level);
    const uint64_t b = a >> 1 | uint64_t(above[64] >= field.level) << 63;
    const uint64_t c = d >> 1 | uint64_t(below[64] >= field.level) << 63;
    if (!crossed(a, b, c, d)) return word;
    const uint64_t candidates = crossed(a, b, c, d) & field.whole_cells(first, size);
    for (uint64_t left = candidates; left;) {
        const int at = __builtin_ctzll(left) & -W::kLanes;
        word.first |= clear_cells(field, above + at) << at;
        left &= ~(((uint64_t(1) << W::kLanes) - 1) << at);
    }
    word.first &= candidates;
    word.second = word.first & saddles(a, b, c, d);
    count_doubtful(field, word, candidates & ~word.first, first);
    return word;
}

// `memory` holds the total, one unused number, the words, and the number of segments before each block of
// SPAN words.
template <typename T>
void count_cpu(const T* values, int64_t size, int height, int width, T level, int64_t* memory) {
    const int64_t word_count = (size + 63) / 64, blocks = (word_count + SPAN - 1) / SPAN;
    Word* words = reinterpret_cast<Word*>(memory + 2);
    int64_t* before = memory + 2 + 2 * word_count;
    ow::parallel_for(0, blocks, 8, [=](int64_t low, int64_t high) {
        const Field<T> field = {values, height, width, level};
        Cell first = field.cell(64 * SPAN * low);
        for (int64_t block = low; block < high; ++block) {
            int64_t segments = 0;
            for (int64_t w = block * SPAN; w < (block + 1) * SPAN && w < word_count; ++w) {
                const Word word = words[w] = word_at(field, size, first);
                first = field.advance(first, 64);
                segments += __builtin_popcountll(word.first) + __builtin_popcountll(word.second);
            }
            before[block] = segments;
        }
    });
    int64_t* total = memory;
    *total = 0;
    for (int64_t block = 0; block < blocks; ++block) {
        const int64_t segments = before[block];
        before[block] = *total, *total += segments;
    }
}

// Both segments of a vector of cells, bit for bit as cells.h gives them.
template <typename T>
struct Candidates {
    using W = Bitmasks<T>;
    using Vector = typename W::Vector;
    using Mask = decltype(Vector{} < Vector{});
    typedef double Doubles __attribute__((vector_size(8 * W::kLanes)));

    Vector x[2][2], y[2][2];  // by segment, then by end
    Mask sides[2];

    // For cells of one row. False if some difference is not finite.
    OW_INLINE bool find(const Field<T>& field, Cell first) {
        const T *at = field.values + first.number, level = field.level;
        const Vector a = W::load(at), b = W::load(at + 1), d = W::load(at + field.width),
                     c = W::load(at + field.width + 1);
        const Vector spread = ((b - a) + (c - b)) + ((c - d) + (d - a));
        if (W::bits(spread - spread != 0)) return false;
        Vector left;
        for (int i = 0; i < W::kLanes; ++i) left[i] = T(first.x + i);
        const Vector top = Vector{} + T(first.y);
        const Vector xs[4] = {left + (level - a) / (b - a), left + 1, left + (level - d) / (c - d), left};
        const Vector ys[4] = {top, top + (level - b) / (c - b), top + 1, top + (level - a) / (d - a)};

        const auto wide = [](const Vector& v, Doubles& to) { to = __builtin_convertvector(v, Doubles); };
        Doubles corners[4];
        wide(a, corners[0]), wide(b, corners[1]), wide(c, corners[2]), wide(d, corners[3]);
        const Mask joined = __builtin_convertvector(
            ((corners[0] + corners[1]) + (corners[3] + corners[2])) / 4 >= double(level), Mask);
        const Mask in[4] = {a >= level, b >= level, c >= level, d >= level};
        const Mask saddle = (in[0] ^ in[1]) & (in[1] ^ in[2]) & (in[2] ^ in[3]), none = {};
        const Mask entry = in[0] & ~in[1]   ? none
                           : in[1] & ~in[2] ? none + 1
                           : in[2] & ~in[3] ? none + 2
                                            : none + 3;
        const Mask only = in[1] & ~in[0]   ? none
                          : in[2] & ~in[1] ? none + 1
                          : in[3] & ~in[2] ? none + 2
                                           : none + 3;
        const Mask exit = saddle ? (entry + (joined ? none + 1 : none + 3)) & 3 : only;
        for (int s = 0; s < 2; ++s) {
            const Mask ends[2] = {entry ^ 2 * s, exit ^ 2 * s};
            sides[s] = ends[0] * 4 + ends[1];
            for (int e = 0; e < 2; ++e) {
                const Mask odd = (ends[e] & 1) != 0, far = ends[e] > 1;
                x[s][e] = far ? (odd ? xs[3] : xs[2]) : (odd ? xs[1] : xs[0]);
                y[s][e] = far ? (odd ? ys[3] : ys[2]) : (odd ? ys[1] : ys[0]);
            }
        }
        return true;
    }

    OW_INLINE Segment segment(int lane, int s) const {
        return {{float(x[s][0][lane]), float(y[s][0][lane])}, {float(x[s][1][lane]), float(y[s][1][lane])}};
    }
};

// Bit i of a byte goes to bit 2i.
OW_INLINE unsigned spaced(unsigned byte) {
    byte = (byte | byte << 4) & 0x0f0f;
    byte = (byte | byte << 2) & 0x3333;
    return (byte | byte << 1) & 0x5555;
}

// Writes the segments of one word's cells, from number n on.
template <typename T>
OW_INLINE void emit_word(const Field<T>& field, int64_t size, Word word, Cell first, int64_t& n, int64_t room,
                         Segment* segments, int64_t* ids) {
    constexpr int kLanes = Bitmasks<T>::kLanes;
    constexpr uint64_t kVector = (1 << kLanes) - 1;
    for (uint64_t left = word.first | word.second; left;) {
        const int at = __builtin_ctzll(left);
        left &= ~(kVector << at);
        const Cell cell = field.advance(first, at);
        Candidates<T> found;
        const bool together = cell.x + kLanes <= field.width && cell.number + field.width + kLanes < size &&
                              found.find(field, cell);
        unsigned wanted = spaced(word.first >> at & kVector) | spaced(word.second >> at & kVector) << 1;
        for (; wanted && n < room; wanted &= wanted - 1, ++n) {
            const int lane = __builtin_ctz(wanted) / 2, second = __builtin_ctz(wanted) % 2;
            const int64_t number = cell.number + lane;
            const Sides sides =
                together ? sides_of(found.sides[second][lane]) : field.sides(field.corners(number), second);
            if (ids) ids[n] = id_of(number, sides);
            if (segments)
                segments[n] = together
                                  ? found.segment(lane, second)
                                  : field.segment(field.advance(cell, lane), field.corners(number), sides);
        }
    }
}

template <typename T>
void emit_cpu(const T* values, int64_t size, int height, int width, T level, int64_t* memory, int64_t room,
              float* segments, int64_t* ids, int64_t* offsets) {
    const int64_t word_count = (size + 63) / 64, blocks = (word_count + SPAN - 1) / SPAN;
    const int64_t area = int64_t(height) * width;
    const Word* words = reinterpret_cast<const Word*>(memory + 2);
    const int64_t* before = memory + 2 + 2 * word_count;
    prefer_huge_pages(segments, room * sizeof(Segment));
    prefer_huge_pages(ids, room * sizeof(int64_t));
    ow::parallel_for(0, blocks, 8, [=](int64_t low, int64_t high) {
        const Field<T> field = {values, height, width, level};
        Cell first = field.cell(64 * SPAN * low);
        int64_t n = before[low], next_field = (64 * low * SPAN + area - 1) / area;
        for (int64_t block = low; block < high; ++block) {
            const int64_t begin = block * SPAN, end = begin + SPAN < word_count ? begin + SPAN : word_count;
            // The field has left the cache, and the hardware cannot predict which parts of it are needed.
            for (int64_t w = begin; w < end; ++w)
                if (const uint64_t any = words[w].first) {
                    const T* below = values + 64 * w + width;
                    __builtin_prefetch(below + __builtin_ctzll(any), 0, 2);
                    __builtin_prefetch(below + __builtin_ctzll(any) + Bitmasks<T>::kLanes, 0, 2);
                    __builtin_prefetch(below + 64 - __builtin_clzll(any), 0, 2);
                }
            for (int64_t w = begin; w < end; ++w) {
                const Word word = words[w];
                for (; offsets && next_field * area < 64 * w + 64 && next_field * area < size; ++next_field) {
                    const uint64_t below = (uint64_t(1) << next_field * area % 64) - 1;
                    offsets[next_field] = n + __builtin_popcountll(word.first & below) +
                                          __builtin_popcountll(word.second & below);
                }
                emit_word(field, size, word, first, n, room, reinterpret_cast<Segment*>(segments), ids);
                first = field.advance(first, 64);
            }
        }
        if (offsets && high == blocks) offsets[size / area] = n;
    });
}

template <typename T>
void gradient_cpu(const T* values, int width, T level, const int64_t* ids, const int64_t* total, int64_t room,
                  const float* grad, T* grad_values) {
    const Field<T> field = {values, 0, width, level};
    for (int64_t s = 0; s < *total && s < room; ++s)
        field.gradient(ids[s], reinterpret_cast<const Segment*>(grad)[s],
                       [=](int64_t at, T part) { grad_values[at] += part; });
}
