// PTX's types and modifiers. A register is an unsigned integer, which each instruction reads as its own type.
#pragma once

#include "opweld/device/fp8_format.h"
#include "opweld/emulate/library.h"

namespace ow::ptx {

using device::bit_cast, device::same;
using emulate::Place;

namespace mod {
// clang-format off
enum Modifier {
    rn, rz, rm, rp, rna, rni, rzi, rmi, rpi, ftz, sat, satfinite, relu, NaN, xorsign, approx,
    lo, hi, cc, eq, ne, lt, le, gt, ge, ls, hs, equ, neu, ltu, leu, gtu, geu, num, nan,
    finite, infinite, number, notanumber, normal, subnormal,
    and_, or_, xor_, add, min, max, inc, dec, exch, cas, popc,
    l, r, clamp, wrap, shiftamt, f4e, b4e, rc8, ecl, ecr, rc16, shr7, shr15, po,
    vadd, vsub, vabsdiff, vmin, vmax, vshl, vshr, vadd2, vsub2, vavrg2, vabsdiff2, vmin2, vmax2,
    vadd4, vsub4, vavrg4, vabsdiff4, vmin4, vmax4,
    volatile_, relaxed, acquire, release, acq_rel, cta, to, shared,
    up, down, bfly, idx, all, any, uni, ballot, trans, parity, noinc, arrive_drop, read,
};
// clang-format on
}  // namespace mod

template <mod::Modifier... Given>
struct With {
    template <mod::Modifier... Wanted>
    static constexpr bool any_of() {
        return (has(Wanted) || ...);
    }
    static constexpr bool has(mod::Modifier wanted) { return ((Given == wanted) || ...); }
};

// Whether the instruction has one of these modifiers.
template <typename M, mod::Modifier... Wanted>
inline constexpr bool has = M::template any_of<Wanted...>();

using pred = bool;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long long;
using f32 = float;
using f64 = double;

template <typename Bits, typename Format_>
struct Narrow {
    using Format = Format_;
    Bits bits;
};
struct TensorFloat32 {
    static OW_BUILTIN float widen(u32 bits) { return bit_cast<float>(bits & ~0x1fffu); }
};
using f16 = Narrow<u16, device::Float16>;
using bf16 = Narrow<u16, device::BFloat16>;
using e4m3 = Narrow<u8, device::Float8<true>>;
using e5m2 = Narrow<u8, device::Float8<false>>;
using tf32 = Narrow<u32, TensorFloat32>;

// Types of less than a byte, which only matrices hold.
struct u4 {};
struct s4 {};

template <int Bytes>
struct OfSize;
#define OW_SIZE(bytes, Unsigned_, Signed_) \
    template <>                            \
    struct OfSize<bytes> {                 \
        using Unsigned = Unsigned_;        \
        using Signed = Signed_;            \
    };
OW_SIZE(1, u8, s8)
OW_SIZE(2, u16, s16)
OW_SIZE(4, u32, s32)
OW_SIZE(8, u64, s64)
OW_SIZE(16, __uint128_t, __int128_t)
#undef OW_SIZE
template <typename T>
using Unsigned = typename OfSize<sizeof(T)>::Unsigned;

template <bool Condition, typename Then, typename Else>
struct Choice : device::Enable<true, Then> {};
template <typename Then, typename Else>
struct Choice<false, Then, Else> : device::Enable<true, Else> {};
template <bool Condition, typename Then, typename Else>
using If = typename Choice<Condition, Then, Else>::type;

template <typename T>
inline constexpr bool is_signed = same<T, s8> || same<T, s16> || same<T, s32> || same<T, s64>;
template <typename T>
inline constexpr bool is_real = same<T, f32> || same<T, f64> || __is_class(T);

// An integer of twice the size.
template <typename T>
using Doubled =
    If<is_signed<T>, typename OfSize<2 * sizeof(T)>::Signed, typename OfSize<2 * sizeof(T)>::Unsigned>;

// Two values in one register, the first in its low half.
template <typename T>
struct Pair {
    using Part = T;
    T low, high;
};
using f16x2 = Pair<f16>;
using bf16x2 = Pair<bf16>;
using e4m3x2 = Pair<e4m3>;
using e5m2x2 = Pair<e5m2>;

// A vector of registers, or an instruction's results.
template <typename T, int Count>
struct Several {
#ifdef OW_PROFILED  // so that it counts as one access
    alignas((sizeof(T) * Count | 16) & -(sizeof(T) * Count | 16))
#endif
        T at[Count];
};

template <typename T>
OW_BUILTIN T get(u64 bits) {
    if constexpr (same<T, pred>)
        return bits;
    else
        return bit_cast<T>(Unsigned<T>(bits));
}

// A signed value fills a wider register with its sign.
template <typename T>
OW_BUILTIN u64 bits_of(T value) {
    if constexpr (is_real<T>)
        return bit_cast<Unsigned<T>>(value);
    else
        return u64(value);
}

// Between a register and an operand of the asm statement.
template <typename T>
OW_BUILTIN u64 from_operand(T value) {
    return bits_of(value);
}
template <typename T>
OW_BUILTIN void to_operand(T& operand, u64 bits) {
    if constexpr (is_real<T>)
        operand = get<T>(bits);
    else
        operand = (T)bits;
}
template <typename T>
OW_BUILTIN void to_operand(volatile T& operand, u64 bits) {
    T value;
    to_operand(value, bits);
    operand = value;
}

template <typename T>
OW_BUILTIN auto widen(T value) {
    if constexpr (__is_class(T))
        return T::Format::widen(value.bits);
    else
        return value;
}

template <typename T, typename Wide>
OW_BUILTIN T clamped(Wide value) {
    constexpr T lowest = is_signed<T> ? T(1ull << (8 * sizeof(T) - 1)) : 0, highest = T(~lowest);
    return value < Wide(lowest) ? lowest : value > Wide(highest) ? highest : T(value);
}

}  // namespace ow::ptx
