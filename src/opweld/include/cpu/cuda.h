#pragma once

#include "cuda_runtime.h"

// It holds an ow::abi::TensorMap.
typedef struct alignas(128) CUtensorMap_st {
    uint64_t opaque[16];
} CUtensorMap;
