// cuBLAS's handle. No setting changes a result on the CPU.
#pragma once

#include "../cuComplex.h"
#include "../library_types.h"
#include "cublas_names.h"

struct cublasContext {
    cudaStream_t stream = nullptr;
    cublasMath_t math = CUBLAS_DEFAULT_MATH;
    cublasPointerMode_t pointers = CUBLAS_POINTER_MODE_HOST;
};

inline cublasStatus_t cublasCreate(cublasHandle_t* handle) {
    return *handle = new cublasContext, CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasDestroy(cublasHandle_t handle) { return delete handle, CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasSetWorkspace(cublasHandle_t, void*, size_t) { return CUBLAS_STATUS_SUCCESS; }

#define OW_SETTING(Name, Type, member)                                                                    \
    inline cublasStatus_t cublasSet##Name(cublasHandle_t handle, Type value) {                            \
        return handle ? (handle->member = value, CUBLAS_STATUS_SUCCESS) : CUBLAS_STATUS_NOT_INITIALIZED;  \
    }                                                                                                     \
    inline cublasStatus_t cublasGet##Name(cublasHandle_t handle, Type* value) {                           \
        return handle ? (*value = handle->member, CUBLAS_STATUS_SUCCESS) : CUBLAS_STATUS_NOT_INITIALIZED; \
    }
OW_SETTING(Stream, cudaStream_t, stream)
OW_SETTING(MathMode, cublasMath_t, math)
OW_SETTING(PointerMode, cublasPointerMode_t, pointers)
#undef OW_SETTING

#define cublasCreate_v2 cublasCreate
#define cublasDestroy_v2 cublasDestroy
#define cublasSetStream_v2 cublasSetStream
