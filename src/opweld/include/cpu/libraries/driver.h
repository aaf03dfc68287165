// The part of CUDA's driver that host code calls on the way to a kernel: its results, and tensor maps.
#pragma once

#include "../../opweld/tensor_map.h"
#include "../cuda_runtime.h"

#define CUDAAPI

typedef unsigned cuuint32_t;
typedef uint64_t cuuint64_t;
typedef unsigned long long CUdeviceptr, CUtexObject, CUsurfObject;
typedef int CUdevice;
typedef cudaStream_t CUstream;

enum CUresult { CUDA_SUCCESS, CUDA_ERROR_INVALID_VALUE };

inline CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
inline CUresult cuGetErrorString(CUresult result, const char** text) {
    return *text = result ? "invalid argument" : "no error", CUDA_SUCCESS;
}
inline CUresult cuGetErrorName(CUresult result, const char** name) {
    return *name = result ? "CUDA_ERROR_INVALID_VALUE" : "CUDA_SUCCESS", CUDA_SUCCESS;
}

// It holds an ow::abi::TensorMap.
typedef struct alignas(128) CUtensorMap_st {
    uint64_t opaque[16];
} CUtensorMap;

enum CUtensorMapDataType {
    CU_TENSOR_MAP_DATA_TYPE_UINT8,
    CU_TENSOR_MAP_DATA_TYPE_UINT16,
    CU_TENSOR_MAP_DATA_TYPE_UINT32,
    CU_TENSOR_MAP_DATA_TYPE_INT32,
    CU_TENSOR_MAP_DATA_TYPE_UINT64,
    CU_TENSOR_MAP_DATA_TYPE_INT64,
    CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
    CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
    CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
    CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
};
enum CUtensorMapInterleave { CU_TENSOR_MAP_INTERLEAVE_NONE };
enum CUtensorMapSwizzle {
    CU_TENSOR_MAP_SWIZZLE_NONE,
    CU_TENSOR_MAP_SWIZZLE_32B,
    CU_TENSOR_MAP_SWIZZLE_64B,
    CU_TENSOR_MAP_SWIZZLE_128B,
};
enum CUtensorMapL2promotion {
    CU_TENSOR_MAP_L2_PROMOTION_NONE,
    CU_TENSOR_MAP_L2_PROMOTION_L2_64B,
    CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
    CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
};
enum CUtensorMapFloatOOBfill {
    CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA,
};

inline CUresult cuTensorMapEncodeTiled(CUtensorMap* encoded, CUtensorMapDataType type, cuuint32_t rank,
                                       void* data, const cuuint64_t* sizes, const cuuint64_t* strides,
                                       const cuuint32_t* box, const cuuint32_t* steps,
                                       CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                       CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    constexpr uint8_t bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
    if (rank - 1 >= 5 || unsigned(type) >= sizeof bytes || interleave || unsigned(swizzle) > 3 ||
        size_t(data) % 16)
        return CUDA_ERROR_INVALID_VALUE;
    const unsigned row = box[0] * bytes[type];
    if (row % 16 || (swizzle && row > 16u << swizzle) || (fill && type < CU_TENSOR_MAP_DATA_TYPE_FLOAT16))
        return CUDA_ERROR_INVALID_VALUE;
    ow::abi::TensorMap map{static_cast<char*>(data)};
    for (unsigned d = 0; d < rank; ++d) {
        if ((sizes[d] - 1) >> 32 || box[d] - 1 >= 256 || steps[d] - 1 >= 8 ||
            (d && (strides[d - 1] % 16 || strides[d - 1] >> 40)))
            return CUDA_ERROR_INVALID_VALUE;
        map.sizes[d] = sizes[d], map.box[d] = box[d], map.steps[d] = steps[d];
        if (d) map.strides[d - 1] = strides[d - 1];
    }
    map.rank = rank, map.element_bytes = bytes[type], map.type = type;
    map.swizzle = swizzle, map.l2_promotion = promotion, map.fills_with_nan = fill;
    *encoded = {};
    __builtin_memcpy(encoded, &map, sizeof map);
    return CUDA_SUCCESS;
}

// The runtime finds the driver's functions for a program that does not link it.
enum cudaDriverEntryPointQueryResult { cudaDriverEntryPointSuccess, cudaDriverEntryPointSymbolNotFound };
enum { cudaEnableDefault };

inline cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long,
                                           cudaDriverEntryPointQueryResult* result = nullptr) {
    *function = __builtin_strcmp(name, "cuTensorMapEncodeTiled") ? nullptr : (void*)cuTensorMapEncodeTiled;
    if (result) *result = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}
inline cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                                    unsigned long long flags,
                                                    cudaDriverEntryPointQueryResult* result = nullptr) {
    return cudaGetDriverEntryPoint(name, function, flags, result);
}
