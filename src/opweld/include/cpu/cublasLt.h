// cuBLASLt needs a GPU. A handle can be made, and code that describes a product builds if nothing reaches it.
#pragma once

#include "cublas_v2.h"
#include "libraries/cublas_lt_names.h"
#include "libraries/refused.h"

inline cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return cublasCreate(handle); }
inline cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return cublasDestroy(handle); }

#define OW_DESCRIPTION(Name)                             \
    OW_GPU_ONLY(cublasStatus_t, cublasLt##Name##Create)  \
    OW_GPU_ONLY(cublasStatus_t, cublasLt##Name##Destroy) \
    OW_GPU_ONLY(cublasStatus_t, cublasLt##Name##SetAttribute)
OW_DESCRIPTION(MatmulDesc)
OW_DESCRIPTION(MatrixLayout)
OW_DESCRIPTION(MatmulPreference)
#undef OW_DESCRIPTION
OW_GPU_ONLY(cublasStatus_t, cublasLtMatmulAlgoGetHeuristic)
OW_GPU_ONLY(cublasStatus_t, cublasLtMatmul)
