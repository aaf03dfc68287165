// torch's 8-bit floats, which compute as a float. One with no negative zero has its NaN in that place.
#pragma once

#include <math.h>

#include "opweld/light/types.h"

template <int Exponent, bool HasInfinity, bool HasNegativeZero>
struct c10::Float8 {
    static constexpr int fraction = 7 - Exponent, bias = (1 << (Exponent - 1)) - HasNegativeZero;
    static constexpr int largest = HasInfinity ? 0x7b : HasNegativeZero ? 0x7e : 0x7f;
    static constexpr int not_a_number = HasNegativeZero ? 0x7f : 0x80;

    uint8_t x;

    struct from_bits_t {};
    static constexpr C10_HOST_DEVICE from_bits_t from_bits() { return {}; }
    Float8() = default;
    constexpr C10_HOST_DEVICE Float8(uint8_t bits, from_bits_t) : x(bits) {}

    C10_HOST_DEVICE Float8(float value) {
        const float size = fminf(fabsf(value), 1e6f);
        const int power = size < ldexpf(1, 1 - bias) ? 1 - bias : ilogbf(size);
        int bits = ((power + bias - 1) << fraction) + int(rintf(ldexpf(size, fraction - power)));
        if (bits > largest) bits = HasInfinity ? largest + 1 : HasNegativeZero ? largest : not_a_number;
        if (value != value) bits = not_a_number;
        x = bits | (copysignf(1, value) < 0 && (bits || HasNegativeZero) ? 0x80 : 0);
    }

    C10_HOST_DEVICE bool isnan() const { return float(*this) != float(*this); }
    C10_HOST_DEVICE bool isinf() const { return HasInfinity && (x & 0x7f) == largest + 1; }

    OW_LIGHT_INLINE C10_HOST_DEVICE operator float() const {
        const int bits = x & 0x7f, field = bits >> fraction, low = bits - (field << fraction);
        if (HasNegativeZero ? bits > largest + HasInfinity : x == not_a_number) return NAN;
        const float size = bits > largest ? INFINITY
                                          : ldexpf(field ? low + (1 << fraction) : low,
                                                   (field ? field : 1) - bias - fraction);
        return x & 0x80 ? -size : size;
    }
};

template <int Exponent, bool HasInfinity, bool HasNegativeZero>
struct std::numeric_limits<c10::Float8<Exponent, HasInfinity, HasNegativeZero>> {
    using Number = c10::Float8<Exponent, HasInfinity, HasNegativeZero>;
    static constexpr bool is_specialized = true, is_signed = true, is_integer = false;
    static constexpr bool has_infinity = HasInfinity, has_quiet_NaN = true;
    static constexpr int digits = Number::fraction + 1;
    static constexpr Number min() { return {1 << Number::fraction, {}}; }
    static constexpr Number max() { return {Number::largest, {}}; }
    static constexpr Number lowest() { return {0x80 | Number::largest, {}}; }
    static constexpr Number epsilon() { return {(Number::bias - Number::fraction) << Number::fraction, {}}; }
    static constexpr Number quiet_NaN() { return {Number::not_a_number, {}}; }
};
