// Compares a field with its level on the CPU, a vector at a time.
#pragma once

#include "../vectors.h"

template <typename T>
struct Wide {
    using Vector = typename simd::Lanes<T>::Vector;
    static constexpr int kLanes = 32 / sizeof(T);

    static OW_INLINE Vector load(const T* from) {
        Vector v;
        __builtin_memcpy(&v, from, sizeof v);
        return v;
    }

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

    static OW_INLINE uint64_t inside(const T* at, T level) {
        uint64_t set = 0;
        for (int i = 0; i < 64; i += kLanes) set |= bits(load(at + i) >= level) << i;
        return set;
    }
};
