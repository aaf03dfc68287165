// What a CUtensorMap holds on the CPU. For a GPU, the runtime has the driver encode the same.
#pragma once

#include "opweld/kernel.h"

namespace ow::abi {

// pytorch/tensor_map.py writes it, but for `data`. Dimensions are in CUDA's order: the innermost first.
struct TensorMap {
    char* data;
    uint64_t sizes[5];
    uint64_t strides[4];  // in bytes, from the second dimension on
    uint16_t box[5];
    uint8_t steps[5];
    uint8_t rank, element_bytes;
    uint8_t type, swizzle, l2_promotion, fills_with_nan;  // by the driver's numbers
};

}  // namespace ow::abi
