#include "core/dtype.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace ow {
namespace {

// The last stands for every larger number.
constexpr std::array<DType, 64> dtypes = [] {
    std::array<DType, 64> table{};
    int lanes = 1;
#define OW_EACH(name, Name, code, InKernel, InAten, number, bytes) \
    table[code] = {#name, abi::Number::number, bytes, lanes, #InKernel};
    OW_REAL_DTYPES(OW_EACH)
    lanes = 2;
    OW_COMPLEX_DTYPES(OW_EACH)
#undef OW_EACH
    table[dtype_code::Float8_e4m3fn] = {"float8_e4m3fn", abi::Number::e4m3, 1, 1, "__nv_fp8_e4m3"};
    table[dtype_code::Float8_e5m2] = {"float8_e5m2", abi::Number::e5m2, 1, 1, "__nv_fp8_e5m2"};
    return table;
}();

}  // namespace

const DType& DType::of(int32_t code) { return dtypes[std::min<uint32_t>(code, dtypes.size() - 1)]; }

Element Element::of(int32_t code, double real, int64_t integer) {
    const DType& dtype = DType::of(code);
    const float narrow = real;
    Element element{};
    if (dtype.number < abi::Number::floating)
        std::memcpy(element.words, &integer, dtype.bytes);
    else if (dtype.bytes <= 2)
        element.words[0] = Narrowed(real, dtype.number).bits;
    else
        std::memcpy(element.words, dtype.bytes == 4 ? static_cast<const void*>(&narrow) : &real, dtype.bytes);
    return element;
}

// e4m3 has no infinity, and takes NaN for it.
Narrowed::Narrowed(double value, abi::Number format) {
    using abi::Number;
    const int width = format >= Number::e4m3 ? 7 : 15;  // without the sign
    const int fraction = format == Number::e4m3     ? 3
                         : format == Number::e5m2   ? 2
                         : format == Number::bfloat ? 7
                                                    : 10;
    const int bias = (1 << (width - 1 - fraction)) - 1, nan = (1 << width) - 1;
    const int infinity = format == Number::e4m3 ? nan : (2 * bias + 1) << fraction;
    int size = infinity;
    if (std::isfinite(value)) {
        const int exponent = std::max(value == 0 ? -bias : std::ilogb(value), 1 - bias);
        const int digits = std::nearbyint(std::ldexp(std::fabs(value), fraction - exponent));
        size = std::min(((exponent + bias - 1) << fraction) + digits, infinity);
    }
    bits = std::isnan(value) ? nan : std::signbit(value) << width | size;
    overflows = size == infinity && (std::isfinite(value) || (std::isinf(value) && infinity == nan));
}

}  // namespace ow
