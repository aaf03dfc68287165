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
    table[code] = {#name, abi::Number::number, bytes, lanes};
    OW_REAL_DTYPES(OW_EACH)
    lanes = 2;
    OW_COMPLEX_DTYPES(OW_EACH)
#undef OW_EACH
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
    else if (dtype.bytes == 2)
        element.words[0] = to_16_bits(real, dtype.number == abi::Number::bfloat ? 7 : 10);
    else
        std::memcpy(element.words, dtype.bytes == 4 ? static_cast<const void*>(&narrow) : &real, dtype.bytes);
    return element;
}

uint16_t to_16_bits(double value, int fraction) {
    const int bias = (1 << (14 - fraction)) - 1, infinity = (2 * bias + 1) << fraction;
    const int sign = std::signbit(value) << 15;
    if (std::isnan(value)) return 0x7fff;
    if (std::isinf(value)) return sign | infinity;
    const int exponent = std::max(value == 0 ? -bias : std::ilogb(value), 1 - bias);
    const int digits = std::nearbyint(std::ldexp(std::fabs(value), fraction - exponent));
    return sign | std::min(((exponent + bias - 1) << fraction) + digits, infinity);
}

}  // namespace ow
