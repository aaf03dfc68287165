// Turns vector comparisons into bit masks, on the CPU.
#pragma once

#include "../vectors.h"

template <typename T>
struct Bitmasks : simd::Vectors<T> {
    using simd::Vectors<T>::kLanes;
    using simd::Vectors<T>::load;
    using Vector = typename simd::Vectors<T>::Vector;

    // A bit for each true lane of a comparison.
    template <typename Mask>
    static OW_INLINE uint64_t bits(Mask mask) {
#ifdef __AVX__
        if constexpr (kLanes == 8)
            return unsigned(__builtin_ia32_movmskps256(Vector(mask)));
        else
            return unsigned(__builtin_ia32_movmskpd256(Vector(mask)));
#else
        uint64_t set = 0;
        for (int i = 0; i < kLanes; ++i) set |= uint64_t(mask[i] & 1) << i;
        return set;
#endif
    }

    // A bit for each of 64 values that is at least `level`.
    static OW_INLINE uint64_t inside(const T* at, T level) {
        uint64_t set = 0;
        for (int i = 0; i < 64; i += kLanes) set |= bits(load(at + i) >= level) << i;
        return set;
    }
};
