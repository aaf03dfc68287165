// The two 8-bit floating formats as bits, and correct rounding into them.
#pragma once

#include "half_format.h"

namespace ow::device {

// E4M3 has no infinity, and uses NaN in its place.
template <bool IsE4M3>
struct Float8 {
    static OW_BUILTIN float widen(unsigned char bits) {
        if ((bits & 0x7f) > (IsE4M3 ? 0x7e : 0x7c)) return bit_cast<float>(0x7fffffff);
        return IsE4M3 ? Float16::widen((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256
                      : Float16::widen(bits << 8);
    }

    // Ties round to even.
    static OW_BUILTIN unsigned char nearest(double x, bool saturates = true) {
        constexpr int fraction = IsE4M3 ? 3 : 2, lowest = IsE4M3 ? -6 : -14, largest = IsE4M3 ? 0x7e : 0x7b;
        const double size = __builtin_fabs(x) < 1e6 ? __builtin_fabs(x) : 1e6;
        const int own = int(bit_cast<unsigned long long>(size) >> 52) - 1023;
        const int exponent = own > lowest ? own : lowest;
        const double steps = size * bit_cast<double>((1023ull + fraction - exponent) << 52);
        const int bits = ((exponent - lowest) << fraction) + int(__builtin_rint(steps));
        const int sign = __builtin_signbit(x) ? 0x80 : 0;
        return x != x ? 0x7f : sign | (bits <= largest ? bits : largest + !saturates);
    }
};

}  // namespace ow::device
