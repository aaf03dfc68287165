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
        const uint64_t first = uint64_t(a) * 0xD2511F53u, second = uint64_t(c) * 0xCD9E8D57u;
        a = uint32_t(second >> 32) ^ b ^ (uint32_t(key) + n * 0x9E3779B9u);
        c = uint32_t(first >> 32) ^ d ^ (uint32_t(key >> 32) + n * 0xBB67AE85u);
        b = uint32_t(second);
        d = uint32_t(first);
    }
};
}  // namespace detail

// Numbers 4k to 4k + 3 come from one block of Philox, so a thread that takes all four pays for one.
struct Random {
    const int64_t* key_at_;  // null unless the key is in memory, as it is in a CUDA graph
    int64_t key_;

    // It decides the whole stream. An `int64[]` tensor that holds it can be taken as an ow::Random.
    OW_INLINE int64_t key() const {
        int64_t key = key_;
        // As assembly that reads no memory, the compiler loads it once however many numbers are taken.
        OW_ON_GPU(
            asm("{ .reg .pred p; setp.ne.u64 p, %1, 0; @p ld.u64 %0, [%1]; }" : "+l"(key) : "l"(key_at_)),
            if (key_at_) key = *key_at_);
        return key;
    }

    OW_INLINE uint32_t bits(int64_t i) const {
        const detail::Philox block(key(), uint64_t(i) >> 2, 0);
        return i & 2 ? (i & 1 ? block.d : block.c) : (i & 1 ? block.b : block.a);
    }

    // In [0, 1): the top 24 of bits(i).
    OW_INLINE float uniform(int64_t i) const { return float(bits(i) >> 8) * (1.0f / 16777216); }

    // Of mean 0 and variance 1, by Box and Muller, and independent of bits(i).
    OW_INLINE float normal(int64_t i) const {
        const detail::Philox block(key(), uint64_t(i) >> 2, 1);
        const float size = (float(i & 2 ? block.c : block.a) + 0.5f) * (1.0f / 4294967296);
        const float angle = float(int32_t(i & 2 ? block.d : block.b)) * (3.14159265f / 2147483648);
        return OW_ON_GPU(sqrtf(-2 * logf(size)) * (i & 1 ? sinf(angle) : cosf(angle)),
                         __builtin_sqrtf(-2 * __builtin_logf(size)) *
                             (i & 1 ? __builtin_sinf(angle) : __builtin_cosf(angle)));
    }
};

}  // namespace ow

#undef OW_ON_GPU
