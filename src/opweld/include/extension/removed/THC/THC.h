// What extensions used of THC, which torch 1.11 removed. It serves torch's own headers and the light ones.
#pragma once

#include <ATen/ATen.h>
#include <ATen/cuda/CUDAContext.h>
#include <assert.h>

struct THCState;

// Macros, so that the `extern THCState* state` that nothing defines any more is never read.
#define THCState_getCurrentStream(state) at::cuda::getCurrentCUDAStream().stream()
#define THCudaMalloc(state, bytes) ow_thc_allocate(bytes)
#define THCudaFree(state, pointer) C10_CUDA_CHECK(cudaFree(pointer))
#ifndef OW_OWN_THCudaCheck
#define THCudaCheck C10_CUDA_CHECK
#endif
#define THAssert TORCH_CHECK
#define THError(...)                                    \
    do {                                                \
        char ow_text[1024];                             \
        snprintf(ow_text, sizeof ow_text, __VA_ARGS__); \
        TORCH_CHECK(false, ow_text);                    \
    } while (false)
#define THArgCheck(condition, position, ...) TORCH_CHECK(condition, __VA_ARGS__)

// For `THCState* state = at::globalContext().lazyInitCUDA();`
#define lazyInitCUDA() hasCUDA() ? static_cast<THCState*>(nullptr) : nullptr
#define getTHCState() lazyInitCUDA()

inline void* ow_thc_allocate(size_t bytes) {
    void* pointer;
    C10_CUDA_CHECK(cudaMalloc(&pointer, bytes));
    return pointer;
}

#ifndef OW_OWN_THCCeilDiv
template <typename T>
C10_HOST_DEVICE T THCCeilDiv(T a, T b) {
    return (a + b - 1) / b;
}
#endif
