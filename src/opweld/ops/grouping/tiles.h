// A tile of eight slots by eight channels in vector registers, which the CPU's kernels transpose.
#pragma once

#include "../vectors.h"

constexpr int kSide = 8;

template <typename Number>
struct VectorOf {
    typedef Number Type
        __attribute__((vector_size(kSide * sizeof(Number)), aligned(alignof(Number)), may_alias));
};

template <typename T>
using Vector = typename VectorOf<ow::acc_t<T>>::Type;

OW_INLINE int within_tile(int64_t left) { return left < kSide ? int(left) : kSide; }

// The index -1 becomes the cloud's length. Indices have been checked, so no other is out of range.
template <typename I>
OW_INLINE int64_t point_or_none(I index, int64_t length) {
    return uint64_t(int64_t(index)) < uint64_t(length) ? index : length;
}

// Loads a whole vector of T, converted to its accumulator type.
template <typename T>
OW_INLINE Vector<T> load(const T* from) {
    if constexpr (sizeof(T) == 2) {
        return simd::Vectors<float>::load(from);
    } else {
        return *reinterpret_cast<const Vector<T>*>(from);
    }
}

template <typename T>
OW_INLINE void store(T* to, const Vector<T>& values) {
    if constexpr (sizeof(T) == 2) {
        simd::Vectors<float>::store(to, values);
    } else {
        *reinterpret_cast<Vector<T>*>(to) = values;
    }
}

// Part of a vector is rare, and kept out of line so that whole ones stay in registers.
template <typename T>
__attribute__((noinline)) void copy_some(T* to, const T* from, int count) {
    for (int i = 0; i < count; ++i) to[i] = from[i];
}

template <typename T>
OW_INLINE Vector<T> load(const T* from, int count) {
    if (__builtin_expect(count == kSide, 1)) return load(from);
    T padded[kSide] = {};
    copy_some(padded, from, count);
    return load(padded);
}

template <typename T>
OW_INLINE void store(T* to, const Vector<T>& values, int count) {
    if (__builtin_expect(count == kSide, 1)) return store(to, values);
    T padded[kSide];
    store(padded, values);
    copy_some(to, padded, count);
}

#if defined(__clang__) || __GNUC__ >= 12
#define TILE_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define TILE_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, decltype(a < b){__VA_ARGS__})
#endif

template <typename T>
struct Tile {
    Vector<T> line[kSide];

    // `lines` lines of `count` values, `stride` apart; the rest is zero.
    OW_INLINE void read(const T* from, int64_t stride, int lines, int count) {
#pragma GCC unroll 8
        for (int i = 0; i < kSide; ++i) line[i] = i < lines ? load(from + i * stride, count) : Vector<T>{};
    }

    OW_INLINE void write(T* to, int64_t stride, int lines, int count) const {
#pragma GCC unroll 8
        for (int i = 0; i < kSide; ++i) {
            if (i < lines) store(to + i * stride, line[i], count);
        }
    }

    OW_INLINE void transpose() {
        Vector<T> pairs[kSide], quads[kSide];
        for (int i = 0; i < kSide; i += 2) {
            pairs[i] = TILE_SHUFFLE(line[i], line[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
            pairs[i + 1] = TILE_SHUFFLE(line[i], line[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
        }
        for (int i = 0; i < kSide; i += 2) {
            const int from = i / 4 * 4 + i / 2 % 2;
            quads[i] = TILE_SHUFFLE(pairs[from], pairs[from + 2], 0, 1, 8, 9, 4, 5, 12, 13);
            quads[i + 1] = TILE_SHUFFLE(pairs[from], pairs[from + 2], 2, 3, 10, 11, 6, 7, 14, 15);
        }
        for (int i = 0; i < kSide / 2; ++i) {
            line[i] = TILE_SHUFFLE(quads[i], quads[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
            line[i + 4] = TILE_SHUFFLE(quads[i], quads[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
        }
    }
};

// a * b + c, rounded once.
template <typename Acc>
OW_INLINE Vector<Acc> fused(Acc a, const Vector<Acc>& b, Vector<Acc> c) {
#if defined(__FMA__) && !defined(__clang__)
    if constexpr (sizeof(Acc) == 4) return __builtin_ia32_vfmaddps256(a - Vector<Acc>{}, b, c);
#endif
    for (int i = 0; i < kSide; ++i)
        c[i] = sizeof(Acc) == 4 ? __builtin_fmaf(a, b[i], c[i]) : __builtin_fma(a, b[i], c[i]);
    return c;
}

// The points that a slot reads, and their weights. The index -1 becomes the cloud's length, with a weight of
// zero.
template <typename Acc, int Taps>
struct Sources {
    int64_t point[Taps];
    Acc weight[Taps];

    template <typename I>
    OW_INLINE Sources(const I* idx, const Acc* weights, int64_t slot, int64_t length) {
        for (int tap = 0; tap < Taps; ++tap) {
            point[tap] = point_or_none(idx[slot * Taps + tap], length);
            weight[tap] =
                Taps == 1 || __builtin_expect(point[tap] == length, 0) ? 0 : weights[slot * Taps + tap];
        }
    }

    // The slot's channels, from `read(point)`, which gives zeros for the index -1. It rounds as the GPU does.
    template <typename Read>
    OW_INLINE Vector<Acc> mix(const Read& read) const {
        if constexpr (Taps == 1) {
            return read(point[0]);
        } else {
            return fused(weight[2], read(point[2]),
                         fused(weight[0], read(point[0]), weight[1] * read(point[1])));
        }
    }
};

// The grain for parallel_for, if each task moves `values` values.
OW_INLINE int64_t grain_for(int64_t values) { return 1 + 32768 / (values + 1); }
