// The dtypes that kernels take, by torch's numbers, and values in them.
#pragma once

#include <cstdint>

#include "opweld/abi.h"
#include "opweld/dtypes.h"

namespace ow {

namespace dtype_code {
#define OW_EACH(name, Name, number, ...) constexpr int32_t Name = number;
OW_REAL_DTYPES(OW_EACH)
OW_FP8_DTYPES(OW_EACH)
#undef OW_EACH
}  // namespace dtype_code

struct DType {
    const char* name;  // null for one that kernels cannot take
    abi::Number number;
    int bytes;
    int lanes;  // 2 for the complex dtypes
    const char* in_kernel;

    static const DType& of(int32_t code);
    int element_size() const { return bytes * lanes; }
};

// The bytes of one element, then zeros.
struct Element {
    uint64_t words[2];

    // Floating dtypes take `real`, and the others `integer`.
    static Element of(int32_t dtype, double real, int64_t integer);
};

// A value in a floating format of one or two bytes, rounded to nearest even.
struct Narrowed {
    Narrowed(double value, abi::Number format);

    uint16_t bits;
    bool overflows;
};

}  // namespace ow
