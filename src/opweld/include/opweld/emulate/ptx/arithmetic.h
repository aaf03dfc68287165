// PTX's arithmetic and comparisons, on integers and on reals.
#pragma once

#include "opweld/device/maths.h"
#include "opweld/emulate/ptx/reals.h"
#include "opweld/emulate/thread.h"

#define OW_PTX(name)                  \
    template <typename M, typename T> \
    static OW_BUILTIN auto name

namespace ow::ptx {

// The thread's carry flag, which lasts from one asm statement to the next.
static OW_INLINE u8& carry() {
    static thread_local u8 flags[1024];
    return flags[emulate::thread_rank()];
}

OW_PTX(add_carrying)(T a, T b, bool carried) {
    const Unsigned<T> sum = Unsigned<T>(a) + Unsigned<T>(b), total = sum + carried;
    if constexpr (has<M, mod::cc>) carry() = sum < Unsigned<T>(a) || total < sum;
    return T(total);
}

// A GPU subtracts by adding the complement, so the flag is set where there is no borrow.
OW_PTX(addc)(T a, T b) { return add_carrying<M, T>(a, b, carry()); }
OW_PTX(subc)(T a, T b) { return add_carrying<M, T>(a, ~b, carry()); }

OW_PTX(real_sum)(decltype(widen(T())) a, decltype(widen(T())) b) {
    if constexpr (is_directed<M>)
        return result<M, T>(device::directed<device::add, T>(direction<M>, a, b));
    else
        return result<M, T>(device::sum(a, b));
}

OW_PTX(add)(T a, T b) {
    if constexpr (is_real<T>)
        return real_sum<M, T>(operand<M>(a), operand<M>(b));
    else if constexpr (has<M, mod::sat>)
        return clamped<T>(s64(a) + b);
    else
        return add_carrying<M, T>(a, b, false);
}

OW_PTX(sub)(T a, T b) {
    if constexpr (is_real<T>)
        return real_sum<M, T>(operand<M>(a), -operand<M>(b));
    else if constexpr (has<M, mod::sat>)
        return clamped<T>(s64(a) - b);
    else
        return add_carrying<M, T>(a, ~b, true);
}

OW_PTX(mul_wide)(T a, T b) { return Doubled<T>(Doubled<T>(a) * Doubled<T>(b)); }
OW_PTX(mad_wide)(T a, T b, Doubled<T> c) { return Doubled<T>(u64(mul_wide<M, T>(a, b)) + u64(c)); }

OW_PTX(mul)(T a, T b) {
    if constexpr (has<M, mod::hi>)
        return T(mul_wide<M, T>(a, b) >> 8 * sizeof(T));
    else if constexpr (!is_real<T>)
        return T(u64(a) * u64(b));
    else if constexpr (is_directed<M>)
        return result<M, T>(
            device::directed<device::multiply, T>(direction<M>, operand<M>(a), operand<M>(b)));
    else if constexpr (same<T, bf16>)  // a float would round a subnormal product twice
        return result<M, T>(device::round_to_odd(double(widen(a)) * widen(b)));
    else
        return result<M, T>(device::product(operand<M>(a), operand<M>(b)));
}

OW_PTX(fma)(T a, T b, T c) {
    const auto x = operand<M>(a), y = operand<M>(b), z = operand<M>(c);
    if constexpr (__is_class(T))
        return result<M, T>(device::multiply_add_to_odd(x, y, z));
    else if constexpr (is_directed<M>)
        return result<M, T>(device::directed<device::multiply_add, T>(direction<M>, x, y, z));
    else
        return result<M, T>(device::fused(x, y, z));
}

OW_PTX(mad)(T a, T b, T c) { return add<M, T>(mul<M, T>(a, b), c); }
OW_PTX(madc)(T a, T b, T c) { return addc<M, T>(mul<M, T>(a, b), c); }

OW_PTX(mul24)(T a, T b) {
    const s64 product = s64(T(u32(a) << 8) >> 8) * s64(T(u32(b) << 8) >> 8);
    return T(has<M, mod::hi> ? product >> 16 : product);
}
OW_PTX(mad24)(T a, T b, T c) { return add<M, T>(mul24<M, T>(a, b), c); }
OW_PTX(sad)(T a, T b, T c) { return T(u64(c) + (a < b ? u64(b) - u64(a) : u64(a) - u64(b))); }

// Dividing an integer by zero gives all ones, and does not stop the kernel.
OW_PTX(div)(T a, T b) {
    if constexpr (!is_real<T>) {
        return b == 0 ? T(-1) : is_signed<T> && b == T(-1) ? T(-u64(a)) : T(a / b);
    } else if constexpr (is_directed<M>) {
        return result<M, T>(device::directed<device::divide, T>(direction<M>, operand<M>(a), operand<M>(b)));
    } else {
        const bool is_too_large = has<M, mod::approx> && __builtin_fabs(b) > 0x1p126;
        return result<M, T>(is_too_large ? operand<M>(a) * (1 / b * 0)
                                         : device::quotient(operand<M>(a), operand<M>(b)));
    }
}
OW_PTX(rem)(T a, T b) { return b == 0 ? T(-1) : is_signed<T> && b == T(-1) ? T(0) : T(a % b); }

OW_PTX(rcp)(T a) { return div<M, T>(1, a); }

OW_PTX(sqrt)(T a) {
    if constexpr (is_directed<M>)
        return result<M, T>(device::directed<device::square_root, T>(direction<M>, operand<M>(a)));
    else
        return result<M, T>(device::root(operand<M>(a)));
}

// A GPU computes these only approximately.
OW_PTX(rsqrt)(T a) { return result<M, T>(1 / device::root(operand<M>(a))); }
OW_PTX(sin)(T a) { return result<M, T>(::sinf(operand<M>(a))); }
OW_PTX(cos)(T a) { return result<M, T>(::cosf(operand<M>(a))); }
OW_PTX(lg2)(T a) { return result<M, T>(::log2f(operand<M>(a))); }
OW_PTX(ex2)(T a) { return result<M, T>(::exp2f(operand<M>(a))); }
OW_PTX(tanh)(T a) { return result<M, T>(::tanhf(operand<M>(a))); }

OW_PTX(neg)(T a) {
    if constexpr (is_real<T>)
        return result<M, T>(-operand<M>(a));
    else
        return T(-u64(a));
}

OW_PTX(abs)(T a) {
    if constexpr (is_real<T>)
        return __builtin_signbit(widen(a)) ? neg<M, T>(a) : result<M, T>(operand<M>(a));
    else
        return a < 0 ? neg<M, T>(a) : a;
}

OW_PTX(copysign)(T sign, T size) {
    constexpr u64 bit = 1ull << (8 * sizeof(T) - 1);
    return get<T>((bits_of(sign) & bit) | (bits_of(size) & ~bit));
}

template <typename M, bool IsMax, typename T>
OW_BUILTIN T extreme(T a, T b) {
    if constexpr (is_real<T>) {
        auto x = operand<M>(a), y = operand<M>(b);
        using Real = decltype(x);
        const bool differ = bool(__builtin_signbit(x)) != bool(__builtin_signbit(y));
        if constexpr (has<M, mod::xorsign>) x = __builtin_fabsf(x), y = __builtin_fabsf(y);
        Real found = IsMax ? device::maximum<Unsigned<Real>>(x, y) : device::minimum<Unsigned<Real>>(x, y);
        if (has<M, mod::NaN> && (x != x || y != y)) found = x + y;
        return result<M, T>(has<M, mod::xorsign> && differ ? -found : found);
    } else {
        const T found = (a < b) == IsMax ? b : a;
        return has<M, mod::relu> && found < 0 ? 0 : found;
    }
}
OW_PTX(min)(T a, T b) { return extreme<M, false>(a, b); }
OW_PTX(max)(T a, T b) { return extreme<M, true>(a, b); }

OW_PTX(testp)(T a) {
    const bool is_small = a != 0 && flushed<With<mod::ftz>>(a) == 0, is_finite = __builtin_isfinite(a);
    return has<M, mod::finite>       ? is_finite
           : has<M, mod::infinite>   ? a == a && !is_finite
           : has<M, mod::number>     ? a == a
           : has<M, mod::notanumber> ? a != a
           : has<M, mod::normal>     ? is_finite && !is_small
                                     : is_small;
}

template <typename M, typename T>
OW_BUILTIN bool compare(T first, T second) {
    using namespace mod;
    const auto a = operand<M>(first), b = operand<M>(second);
    return (has<M, lt, le, ne, lo, ls, ltu, leu, neu, num> && a < b) ||
           (has<M, gt, ge, ne, hi, hs, gtu, geu, neu, num> && a > b) ||
           (has<M, eq, le, ge, ls, hs, equ, leu, geu, num> && a == b) ||
           (has<M, equ, neu, ltu, leu, gtu, geu, mod::nan> && (a != a || b != b));
}

template <typename M>
OW_BUILTIN bool combine(bool a, bool b) {
    return has<M, mod::and_> ? a && b : has<M, mod::or_> ? a || b : has<M, mod::xor_> ? a != b : a;
}

template <typename M, int, typename T>
OW_BUILTIN Several<bool, 2> setp(T a, T b, bool c = false) {
    const bool holds = compare<M>(a, b);
    return {combine<M>(holds, c), combine<M>(!holds, c)};
}

template <typename M, typename To, typename T>
OW_BUILTIN To set(T a, T b, bool c = false) {
    const bool holds = combine<M>(compare<M>(a, b), c);
    if constexpr (is_real<To>)
        return result<With<>, To>(float(holds));
    else
        return -To(holds);
}

OW_PTX(selp)(T a, T b, bool c) { return c ? a : b; }

template <typename M, typename T, typename Sign>
OW_BUILTIN T slct(T a, T b, Sign c) {
    return operand<M>(c) >= 0 ? a : b;
}

// Dot products of four bytes, or of two halves with two bytes.
template <typename M, typename A, typename B>
OW_BUILTIN u32 dp4a(A a, B b, u32 c) {
    for (int i = 0; i < 32; i += 8) c += u32(A(u32(a) << i) >> 24) * u32(B(u32(b) << i) >> 24);
    return c;
}
template <typename M, typename A, typename B>
OW_BUILTIN u32 dp2a(A a, B b, u32 c) {
    for (int i = 0; i < 2; ++i)
        c += u32(A(u32(a) << 16 * i) >> 16) * u32(B(u32(b) << (8 * i + (has<M, mod::lo> ? 16 : 0))) >> 24);
    return c;
}

}  // namespace ow::ptx

#undef OW_PTX
