// For an nvcc that has no cuBLAS, as where torch is built for the CPU alone. Kernels build beside host code
// that calls it. If that code is reached, the linker's error says what to install.
#pragma once

#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <library_types.h>

#include "../cpu/libraries/cublas_names.h"

#define OW_OF_CUBLAS(name)                             \
    inline namespace needs_pip_install_nvidia_cublas { \
    cublasStatus_t cublas##name(...);                  \
    }
#define OW_PRODUCTS(type)           \
    OW_OF_CUBLAS(type##gemm)        \
    OW_OF_CUBLAS(type##gemmBatched) \
    OW_OF_CUBLAS(type##gemmStridedBatched) OW_OF_CUBLAS(type##gemv) OW_OF_CUBLAS(type##gemvStridedBatched)
OW_PRODUCTS(S)
OW_PRODUCTS(D)
OW_PRODUCTS(H)
#undef OW_PRODUCTS
OW_OF_CUBLAS(Create)
OW_OF_CUBLAS(Destroy)
OW_OF_CUBLAS(SetStream)
OW_OF_CUBLAS(GetStream)
OW_OF_CUBLAS(SetMathMode)
OW_OF_CUBLAS(GetMathMode)
OW_OF_CUBLAS(SetPointerMode)
OW_OF_CUBLAS(GetPointerMode)
OW_OF_CUBLAS(SetWorkspace)
OW_OF_CUBLAS(SgemmEx)
OW_OF_CUBLAS(GemmEx)
OW_OF_CUBLAS(GemmStridedBatchedEx)
