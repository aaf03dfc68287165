// PTX's cvt.
#pragma once

#include "opweld/emulate/ptx/reals.h"

namespace ow::ptx {

template <typename M, typename Real>
OW_BUILTIN Real whole(Real x) {
    if constexpr (has<M, mod::rni>) return same<Real, f32> ? __builtin_rintf(x) : __builtin_rint(x);
    if constexpr (has<M, mod::rzi>) return __builtin_trunc(x);
    if constexpr (has<M, mod::rmi>) return __builtin_floor(x);
    if constexpr (has<M, mod::rpi>) return __builtin_ceil(x);
    return x;
}

template <typename M>
OW_BUILTIN tf32 to_tf32(f32 x) {
    const u32 bits = bit_cast<u32>(limited<M>(x));
    const u32 half = has<M, mod::rna> ? 0x1000 : has<M, mod::rn> ? 0xfff + (bits >> 13 & 1) : 0;
    if (x != x) return {has<M, mod::rna> ? (bits & ~0x1fffu) - 0x2000 * has<M, mod::satfinite> : 0x7fffe000};
    const u32 near = (bits + half) & ~0x1fffu;
    return {has<M, mod::satfinite> && near << 1 == 0xff000000 ? near - 0x2000 : near};
}

// A double's NaN keeps its sign, and as much of its fraction as fits.
template <typename To>
OW_BUILTIN To narrowed_nan(f64 x) {
    constexpr int fraction = same<To, f16> ? 10 : same<To, bf16> ? 7 : 23, sign = 8 * sizeof(To) - 1;
    const u64 bits = bits_of(x), quiet = (1ull << sign) - (1ull << (fraction - 1));
    return get<To>(bits >> 63 << sign | quiet | bits << 12 >> (64 - fraction));
}

template <typename M, typename To, typename From>
OW_BUILTIN To cvt(From a) {
    if constexpr (same<From, f64> && is_real<To> && !same<To, f64> && !has<M, mod::sat>)
        if (a != a) return narrowed_nan<To>(a);
    if constexpr (same<From, f32> && same<To, f64> && has<M, mod::ftz> && !has<M, mod::sat>)
        if (a != a) return get<f64>(0x7fffffffe0000000ull);
    if constexpr (!is_real<From> && !is_real<To>) {
        return has<M, mod::sat> ? clamped<To>(__int128_t(a)) : To(a);
    } else if constexpr (same<To, tf32>) {
        return to_tf32<M>(a);
    } else if constexpr (sizeof(To) == 1 && is_real<To>) {
        return {To::Format::nearest(limited<M>(widen(a)))};
    } else if constexpr (same<To, f32> && same<From, bf16> && same<M, With<>>) {
        return widen(a);
    } else {
        // Here .ftz is only for floats.
        const auto x = whole<M>(operand<If<same<From, f32>, M, With<>>>(a));
        using Exact = If<is_real<From>, decltype(widen(a)), If<sizeof(From) == 8, long double, double>>;
        if constexpr (!is_real<To>)
            return device::saturate<To>(x);
        else if constexpr (__is_class(To))
            return rounded<M, To>(same<Exact, f32> ? float(x) : device::round_to_odd(Exact(x)));
        else if constexpr (is_directed<M>)
            return result<M, To>(device::directed<device::convert, To>(direction<M>, Exact(x)));
        else
            return result<M, To>(To(x));
    }
}

// The first operand goes to the high half.
template <typename M, typename To, typename From>
OW_BUILTIN To cvt_two(From high, From low) {
    return {cvt<M, typename To::Part, From>(low), cvt<M, typename To::Part, From>(high)};
}

template <typename M, typename To, typename From>
OW_BUILTIN To cvt_pair(From pair) {
    return cvt_two<M, To, typename From::Part>(pair.high, pair.low);
}

// What is left of the result comes from `rest`.
template <typename M, typename To, typename From, typename Rest = u32>
OW_BUILTIN u32 cvt_pack(From high, From low, Rest rest = 0) {
    constexpr int bits = 8 * sizeof(To);
    const u64 both = u64(Unsigned<To>(clamped<To>(high))) << bits | Unsigned<To>(clamped<To>(low));
    return u64(rest) << 2 * bits | both;
}

}  // namespace ow::ptx
