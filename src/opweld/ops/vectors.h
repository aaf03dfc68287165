// 32 bytes of floats, doubles or int64s at once on any CPU, through the compiler's vector extensions.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace simd {

template <typename Number>
struct Lanes;
template <>
struct Lanes<float> {
    typedef float Vector __attribute__((vector_size(32)));
    typedef int32_t Mask __attribute__((vector_size(32)));
    static constexpr Mask kIndex = {0, 1, 2, 3, 4, 5, 6, 7};
};
template <>
struct Lanes<double> {
    typedef double Vector __attribute__((vector_size(32)));
    typedef int64_t Mask __attribute__((vector_size(32)));
    static constexpr Mask kIndex = {0, 1, 2, 3};
};

template <>
struct Lanes<int64_t> {
    typedef int64_t Vector __attribute__((vector_size(32)));
    using Mask = Vector;
    static constexpr Mask kIndex = {0, 1, 2, 3};
};

template <typename Number>
struct Vectors {
    using Vector = typename Lanes<Number>::Vector;
    using Mask = typename Lanes<Number>::Mask;
    typedef uint16_t Halves __attribute__((vector_size(16)));
    static constexpr int kLanes = 32 / sizeof(Number);
    static constexpr bool kIsFloat = kLanes == 8;

    static OW_INLINE Number infinity() { return __builtin_inf(); }
    static OW_INLINE Number lowest() { return kIsFloat ? -__FLT_MAX__ : -__DBL_MAX__; }
    static OW_INLINE Vector all(Number x) { return x - Vector{}; }
    static OW_INLINE Mask first(int count) { return Lanes<Number>::kIndex < count; }

    static OW_INLINE Vector larger(Vector a, Vector b) { return (a > b) | (a != a) ? a : b; }
    static OW_INLINE Vector larger_number(Vector a, Vector b) {
#ifdef __AVX__
        if constexpr (kIsFloat)
            return __builtin_ia32_maxps256(b, a);  // with a constant, g++ would not find it
#endif
        return b > a ? b : a;
    }
    static OW_INLINE Vector reciprocal(Vector x) { return 1 / x; }

    template <typename T>
    static OW_INLINE Vector load(const T* from) {
        Vector v;
        if constexpr (sizeof(T) == sizeof(Number)) {
            __builtin_memcpy(&v, from, sizeof v);
        } else if constexpr (__is_same(T, int32_t)) {
            v = Vector{from[0], from[1], from[2], from[3]};
        } else {
            Halves halves;
            __builtin_memcpy(&halves, from, sizeof halves);
            const Mask bits = __builtin_convertvector(halves, Mask);
            if constexpr (__is_same(T, __nv_bfloat16)) return Vector(bits << 16);
#ifdef __F16C__
            typedef short Shorts __attribute__((vector_size(16)));
            return __builtin_ia32_vcvtph2ps256(Shorts(halves));
#endif
            for (int i = 0; i < kLanes; ++i) v[i] = float(from[i]);
        }
        return v;
    }

    template <typename T>
    static OW_INLINE void store(T* to, Vector v) {
        if constexpr (sizeof(T) == sizeof(Number)) {
            __builtin_memcpy(to, &v, sizeof v);
        } else if constexpr (__is_same(T, __nv_bfloat16)) {
            typedef uint32_t Bits __attribute__((vector_size(32)));
            const Bits rounded = (Bits(v) + 0x7fff + (Bits(v) >> 16 & 1)) >> 16;  // to nearest, ties to even
            const Halves halves = __builtin_convertvector(v == v ? rounded : 0x7fff, Halves);
            __builtin_memcpy(static_cast<void*>(to), &halves, sizeof halves);
        } else {
#ifdef __F16C__
            if constexpr (__is_same(T, __half)) {
                const auto halves = __builtin_ia32_vcvtps2ph256(v, 0);
                __builtin_memcpy(static_cast<void*>(to), &halves, sizeof halves);
                return;
            }
#endif
            for (int i = 0; i < kLanes; ++i) to[i] = T(v[i]);
        }
    }

    // As load and store, but they touch at most `room` elements.
    template <typename T>
    static OW_INLINE Vector load(const T* from, int64_t room) {
        if (__builtin_expect(room >= kLanes, 1)) return load(from);
        Vector v = {};
        for (int i = 0; i < room; ++i) v[i] = Number(from[i]);
        return v;
    }

    template <typename T>
    static OW_INLINE void store(T* to, Vector v, int64_t room) {
        if (__builtin_expect(room >= kLanes, 1)) return store(to, v);
        for (int i = 0; i < room; ++i) to[i] = T(v[i]);
    }

    template <int Step>
    static OW_INLINE Vector swapped(Vector v) {
        if constexpr (kIsFloat)
            return Vector{v[Step],     v[1 ^ Step], v[2 ^ Step], v[3 ^ Step],
                          v[4 ^ Step], v[5 ^ Step], v[6 ^ Step], v[7 ^ Step]};
        else
            return Vector{v[Step], v[1 ^ Step], v[2 ^ Step], v[3 ^ Step]};
    }

    // Reduces the lanes with `combine`. Every lane gets the result.
    template <typename Combine>
    static OW_INLINE Vector across(Vector v, Combine combine) {
        if constexpr (kIsFloat) v = combine(v, swapped<4>(v));
        v = combine(v, swapped<2>(v));
        return combine(v, swapped<1>(v));
    }

    // For x <= 0 or NaN, to about a unit in the last place; results well below the normal range become 0.
    // With x = n ln 2 + r, it is 2^n times the Taylor series of r.
    static OW_INLINE Vector exp(Vector x) {
        constexpr int kFraction = kIsFloat ? 23 : 52, kBias = kIsFloat ? 127 : 1023,
                      kTerms = kIsFloat ? 7 : 13;
        constexpr Number kRounder = Number(3L << (kFraction - 1)) + kBias;
        constexpr Number kLn2High = kIsFloat ? 0.693359375 : 6.93147180369123816490e-1;
        constexpr Number kLn2Low = kIsFloat ? -2.12194440e-4 : 1.90821492927058770002e-10;
        x = larger_number(x, all(kIsFloat ? -88 : -709));  // where the bits of 2^n are those of 0
        const Vector biased = x * Number(1.4426950408889634) + kRounder, n = biased - kRounder;
        const Vector r = x - n * kLn2High - n * kLn2Low;
        double coefficient = 1;
        for (int i = 2; i <= kTerms; ++i) coefficient /= i;
        Vector series = all(coefficient);
#pragma GCC unroll 13
        for (int i = kTerms; i > 0; --i) series = series * r + Number(coefficient *= i);
        return series * Vector(Mask(biased) << kFraction);
    }
};

}  // namespace simd
