// at::cuda::getCurrentCUDABlasHandle and the macros that check cuBLAS calls.
#pragma once

#include <cublas_v2.h>

#include "opweld/light/cuda.h"

#define TORCH_CUDABLAS_CHECK(...)                                                                          \
    do {                                                                                                   \
        const cublasStatus_t ow_status = __VA_ARGS__;                                                      \
        TORCH_CHECK(ow_status == CUBLAS_STATUS_SUCCESS, "cuBLAS error: ", cublasGetStatusName(ow_status)); \
    } while (false)
#define THCublasCheck TORCH_CUDABLAS_CHECK

namespace c10::cuda {

// The extension creates its own handle, as torch may have another version of cuBLAS.
inline cublasHandle_t getCurrentCUDABlasHandle() {
    static thread_local cublasHandle_t handles[128];
    cublasHandle_t& handle = handles[current_device()];
    if (!handle) TORCH_CUDABLAS_CHECK(cublasCreate(&handle));
    TORCH_CUDABLAS_CHECK(cublasSetStream(handle, getCurrentCUDAStream()));
    return handle;
}

}  // namespace c10::cuda
