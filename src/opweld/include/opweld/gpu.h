// The part of the ow:: device API that the CPU back end implements in its own way.
#pragma once

#ifdef __CUDACC_RTC__
// GNU spellings that nvcc takes and NVRTC does not.
#define __asm__ asm
#define __asm asm
#define __extension__
#define __signed__ signed
#define __typeof__(...) typename ::ow::detail::Unreferenced<decltype(__VA_ARGS__)>::type

namespace ow::detail {
template <typename T>
struct Unreferenced {
    using type = T;
};
template <typename T>
struct Unreferenced<T&> : Unreferenced<T> {};
}  // namespace ow::detail
#endif

namespace ow {

// A barrier over a cooperative launch. `word` is global memory that was zero when the launch began; it
// counts arrivals and only grows, so one word serves every barrier of the launch.
__device__ __forceinline__ void grid_sync(unsigned* word) {
    __syncthreads();
    if (threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0) {
        const unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
#if __CUDA_ARCH__ >= 700
        unsigned seen;
        asm volatile("atom.add.release.gpu.u32 %0, [%1], 1;" : "=r"(seen) : "l"(word) : "memory");
        const unsigned all_here = (seen / blocks + 1) * blocks;
        do {
            asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(word) : "memory");
        } while (seen < all_here);
#else  // Pascal orders memory by fences alone
        __threadfence();
        const unsigned all_here = (atomicAdd(word, 1u) / blocks + 1) * blocks;
        while (*(volatile unsigned*)word < all_here) {
        }
        __threadfence();
#endif
    }
    __syncthreads();
}

}  // namespace ow
