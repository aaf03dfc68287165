// What the modifiers of a floating-point instruction do to its operands and its result.
#pragma once

#include "opweld/device/rounding.h"
#include "opweld/emulate/ptx/types.h"

namespace ow::ptx {

// For .ftz: zero in place of a subnormal number.
template <typename M, typename T>
OW_BUILTIN T flushed(T x) {
    if constexpr (has<M, mod::ftz> && is_real<T>) {
        constexpr int fraction = same<T, f16> ? 10 : same<T, bf16> ? 7 : same<T, f32> ? 23 : 52;
        const u64 bits = bits_of(x), sign = 1ull << (8 * sizeof(T) - 1);
        return get<T>((bits & ~sign) >> fraction ? bits : bits & sign);
    }
    return x;
}

// A float, or a double, to work with.
template <typename M, typename T>
OW_BUILTIN auto operand(T x) {
    return widen(flushed<M>(x));
}

template <typename M>
inline constexpr device::Toward toward = has<M, mod::rz>   ? device::Toward::zero
                                         : has<M, mod::rm> ? device::Toward::down
                                         : has<M, mod::rp> ? device::Toward::up
                                                           : device::Toward::nearest;
template <typename M>
inline constexpr bool is_directed = toward<M> != device::Toward::nearest;
template <typename M>
inline constexpr device::Rounding direction = has<M, mod::rz>   ? device::rz
                                              : has<M, mod::rm> ? device::rd
                                                                : device::ru;

template <typename M, typename Real>
OW_BUILTIN Real limited(Real x) {
    if constexpr (has<M, mod::sat>) return x > 1 ? 1 : x > 0 ? x : 0;
    if constexpr (has<M, mod::relu>) return x <= 0 ? 0 : x;
    return x;
}

// Rounds to T. A GPU has one NaN for each type but double.
template <typename M, typename T, typename Real>
OW_BUILTIN T rounded(Real x) {
    x = limited<M>(x);
    if constexpr (same<T, f64>) {
        return x;
    } else if constexpr (same<T, f32>) {
        return x != x ? bit_cast<f32>(0x7fffffff) : x;
    } else {
        const u16 bits = device::round_half<typename T::Format>(x, toward<M>);
        const bool overflows = has<M, mod::satfinite> && __builtin_isinf(T::Format::widen(bits));
        return {u16(bits - overflows)};
    }
}

template <typename M, typename T, typename Real>
OW_BUILTIN T result(Real x) {
    return flushed<M>(rounded<M, T>(x));
}

}  // namespace ow::ptx
