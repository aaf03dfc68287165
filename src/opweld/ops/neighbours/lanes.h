// Eight floats or integers at once on any CPU, through the compiler's vector extensions.
#pragma once

#include "../clouds.h"

namespace lanes {

constexpr int kWidth = 8;
using Floats = float __attribute__((vector_size(4 * kWidth)));
using Ints = int __attribute__((vector_size(4 * kWidth)));
using Words = unsigned __attribute__((vector_size(4 * kWidth)));

inline Floats load(const float* from) {
    Floats v;
    __builtin_memcpy(&v, from, sizeof v);
    return v;
}

inline Ints load(const int* from) {
    Ints v;
    __builtin_memcpy(&v, from, sizeof v);
    return v;
}

// A bit for each of the first `count` lanes.
inline unsigned first(int count) { return (1u << (count < kWidth ? count : kWidth)) - 1; }

// A bit for each negative lane. A true comparison gives -1.
inline unsigned signs(Ints v) {
#ifdef __AVX__
    return __builtin_ia32_movmskps256(Floats(v));
#else
    unsigned bits = 0;
    for (int i = 0; i < kWidth; ++i) bits |= unsigned(v[i] < 0) << i;
    return bits;
#endif
}

// For each set of lanes, their numbers in ascending order, four bits each.
struct LaneLists {
    uint32_t of[1 << kWidth] = {};
    constexpr LaneLists() {
        for (int set = 1; set < 1 << kWidth; ++set) of[set] = of[set & (set - 1)] << 4 | __builtin_ctz(set);
    }
};
constexpr LaneLists kLaneLists;

// Stores the chosen lanes side by side, and returns how many they are. It always writes a whole vector.
inline int compress(Ints v, unsigned chosen, int* to) {
    const Ints order = (Ints{} + int(kLaneLists.of[chosen])) >> Ints{0, 4, 8, 12, 16, 20, 24, 28};
#ifdef __AVX2__
    v = __builtin_ia32_permvarsi256(v, order);
    __builtin_memcpy(to, &v, sizeof v);
#else
    for (int i = 0; i < kWidth; ++i) to[i] = v[order[i] & (kWidth - 1)];
#endif
    return __builtin_popcount(chosen);
}

inline Floats fused(Floats a, Floats b, Floats c) {
#if defined(__FMA__) && !defined(__clang__)
    return __builtin_ia32_vfmaddps256(a, b, c);
#else
    for (int i = 0; i < kWidth; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
    return c;
#endif
}

// Each lane as clouds::squared_length.
inline Floats squared_length(Floats dx, Floats dy, Floats dz) {
    return fused(dz, dz, fused(dx, dx, dy * dy));
}

// Lanes 0 to 7 are those of `a`, and 8 to 15 those of `b`.
template <int... Lanes, typename Vector>
Vector shuffle(Vector a, Vector b) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Lanes...);
#else
    return __builtin_shuffle(a, b, Ints{Lanes...});
#endif
}

// Combines all the lanes; each gets the result.
template <typename Vector, typename Combine>
Vector across(Vector v, Combine combine) {
    v = combine(v, shuffle<1, 0, 3, 2, 5, 4, 7, 6>(v, v));
    v = combine(v, shuffle<2, 3, 0, 1, 6, 7, 4, 5>(v, v));
    return combine(v, shuffle<4, 5, 6, 7, 0, 1, 2, 3>(v, v));
}

template <typename Vector>
Vector min(Vector a, Vector b) {
    return a < b ? a : b;
}

template <typename Vector>
Vector max(Vector a, Vector b) {
    return a > b ? a : b;
}

}  // namespace lanes
