// ow::Random: one call's stream of random numbers, which any thread may read anywhere.
#pragma once

#include "opweld/kernel.h"

#if defined(__CUDACC_RTC__) || (defined(__NVCC__) && defined(__CUDA_ARCH__))
#define OW_ON_GPU(gpu, other) gpu
#else
#define OW_ON_GPU(gpu, other) other
#endif

namespace ow {

namespace detail {
// Philox4x32-10 (Salmon et al., 2011): four words for a key and a counter.
struct Philox {
    uint32_t a, b, c, d;

    OW_INLINE Philox(uint64_t key, uint64_t counter, uint32_t stream)
        : a(uint32_t(counter)), b(uint32_t(counter >> 32)), c(stream), d(0) {
        five_rounds(key, 0);
        five_rounds(key, 5);
    }

  private:
    OW_INLINE void five_rounds(uint64_t key, uint32_t n) {
        one_round(key, n), one_round(key, n + 1), one_round(key, n + 2);
        one_round(key, n + 3), one_round(key, n + 4);
    }
    OW_INLINE void one_round(uint64_t key, uint32_t n) {
        const uint32_t high = high_half(a, 0xD2511F53u), low = a * 0xD2511F53u;
        a = high_half(c, 0xCD9E8D57u) ^ b ^ (uint32_t(key) + n * 0x9E3779B9u);
        b = c * 0xCD9E8D57u;
        c = high ^ d ^ (uint32_t(key >> 32) + n * 0xBB67AE85u);
        d = low;
    }
    // Left to itself, NVRTC would do the whole round in 64 bits.
    static OW_INLINE uint32_t high_half(uint32_t x, uint32_t y) {
        return OW_ON_GPU(__umulhi(x, y), uint32_t(uint64_t(x) * y >> 32));
    }
};

template <typename T, int Count>
struct Numbers {
    T values[Count];
    OW_INLINE T operator[](int i) const { return values[i]; }
};
}  // namespace detail

// Each function has a second form, such as uniform<4>(k), for the k-th group of that many numbers. Philox
// makes four at a time, so a group of four costs what one number does.
struct Random {
    const int64_t* key_at_;  // null unless the key is in memory, as it is in a CUDA graph
    int64_t key_;

    // It decides the whole stream. An `int64[]` tensor that holds it can be taken as an ow::Random.
    OW_INLINE int64_t key() const { return key_at_ ? *key_at_ : key_; }

    OW_INLINE uint32_t bits(int64_t i) const { return bits<1>(i)[0]; }
    // In [0, 1): the top 24 of bits(i).
    OW_INLINE float uniform(int64_t i) const { return uniform<1>(i)[0]; }
    // Of mean 0 and variance 1, and independent of bits(i).
    OW_INLINE float normal(int64_t i) const { return normal<1>(i)[0]; }

    template <int Count>
    OW_INLINE detail::Numbers<uint32_t, Count> bits(int64_t k) const {
        return group<uint32_t, Count, Bits>(k);
    }
    template <int Count>
    OW_INLINE detail::Numbers<float, Count> uniform(int64_t k) const {
        return group<float, Count, Uniform>(k);
    }
    template <int Count>
    OW_INLINE detail::Numbers<float, Count> normal(int64_t k) const {
        return group<float, Count, Normal>(k);
    }

  private:
    // Each makes number i of a block.
    struct Bits {
        static constexpr uint32_t stream = 0;
        static OW_INLINE uint32_t of(const detail::Philox& block, int i) {
            return i & 2 ? (i & 1 ? block.d : block.c) : (i & 1 ? block.b : block.a);
        }
    };
    struct Uniform {
        static constexpr uint32_t stream = 0;
        static OW_INLINE float of(const detail::Philox& block, int i) {
            return float(Bits::of(block, i) >> 8) * (1.0f / 16777216);
        }
    };
    struct Normal {  // by Box and Muller
        static constexpr uint32_t stream = 1;
        static OW_INLINE float of(const detail::Philox& block, int i) {
            const float size = (float(Bits::of(block, i & 2)) + 0.5f) * (1.0f / 4294967296);
            const float angle = float(int32_t(Bits::of(block, i | 1))) * (3.14159265f / 2147483648);
            return OW_ON_GPU(sqrtf(-2 * logf(size)) * (i & 1 ? sinf(angle) : cosf(angle)),
                             __builtin_sqrtf(-2 * __builtin_logf(size)) *
                                 (i & 1 ? __builtin_sinf(angle) : __builtin_cosf(angle)));
        }
    };

    template <typename T, int Count, typename Kind>
    OW_INLINE detail::Numbers<T, Count> group(uint64_t k) const {
        static_assert(Count > 0 && (Count < 3 || Count % 4 == 0),
                      "a group has 1, 2 or a multiple of 4 numbers");
        const int64_t own = key();
        const uint64_t first = Count < 4 ? k * Count / 4 : k * (Count / 4);
        detail::Numbers<T, Count> numbers;
        OW_ON_GPU(_Pragma("unroll"), )
        for (int at = 0; at < Count; at += 4) {
            const detail::Philox block(own, first + at / 4, Kind::stream);
            OW_ON_GPU(_Pragma("unroll"), )
            for (int i = 0; i < (Count < 4 ? Count : 4); ++i)
                numbers.values[at + i] = Kind::of(block, int(k * Count % 4) + i);
        }
        return numbers;
    }
};

}  // namespace ow

#undef OW_ON_GPU
