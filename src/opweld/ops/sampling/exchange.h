// How threads exchange values: within a warp, and between the blocks of a team.
#pragma once

#include "../warp.h"

namespace sampling {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

__device__ __forceinline__ uint64_t warp_max(uint64_t value) {
    const unsigned high = __reduce_max_sync(kAll, unsigned(value >> 32));
    return uint64_t(high) << 32 |
           __reduce_max_sync(kAll, unsigned(value >> 32) == high ? unsigned(value) : 0u);
}
__device__ __forceinline__ int warp_max(int value) { return __reduce_max_sync(kAll, value); }
__device__ __forceinline__ unsigned warp_or(unsigned value) { return __reduce_or_sync(kAll, value); }

#else

template <typename T, typename Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
    for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(kAll, value, step));
    return value;
}
template <typename T>
__device__ __forceinline__ T warp_max(T value) {
    return warp_reduce(value, [](T a, T b) { return a > b ? a : b; });
}
__device__ __forceinline__ unsigned warp_or(unsigned value) {
    return warp_reduce(value, [](unsigned a, unsigned b) { return a | b; });
}

#endif

// A message between blocks consists of 64-bit words that each carry the parity of their round. Readers poll
// until they see that parity, so an exchange needs no memory fence and no counter.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700

__device__ __forceinline__ void store_relaxed(uint64_t* to, uint64_t word) {
    asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(to), "l"(word) : "memory");
}
__device__ __forceinline__ uint64_t load_relaxed(uint64_t* at) {
    uint64_t word;
    asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(word) : "l"(at) : "memory");
    return word;
}
__device__ __forceinline__ void let_others_run() {}

#elif defined(__CUDA_ARCH__)

// Pascal has no relaxed accesses, but its volatile ones also bypass the L1 cache.
__device__ __forceinline__ void store_relaxed(uint64_t* to, uint64_t word) { *(volatile uint64_t*)to = word; }
__device__ __forceinline__ uint64_t load_relaxed(uint64_t* at) { return *(volatile uint64_t*)at; }
__device__ __forceinline__ void let_others_run() {}

#else

__device__ inline void store_relaxed(uint64_t* to, uint64_t word) {
    atomicExch((unsigned long long*)to, word);
}
__device__ inline uint64_t load_relaxed(uint64_t* at) { return atomicAdd((unsigned long long*)at, 0ull); }
__device__ inline void let_others_run() { __nanosleep(1); }

#endif

}  // namespace sampling
