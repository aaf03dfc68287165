// Macros and helper templates for the device library.
//
// The library shares its names with the C and C++ libraries, whose headers may come later:
// - A name that glibc declares, or may come to (sqrtf, __expf, rsqrt), has C linkage and is
//   noexcept, so that glibc's declaration is the same one.
// - An overload that <cmath> has too (sqrt(float)), or that CUDA programs write for themselves
//   (atomicAdd(double*, double)), is a template, and so gives way to the other without a clash.
#pragma once

// `artificial` makes checked mode and debuggers name the caller's line.
#define OW_BUILTIN inline __attribute__((__always_inline__, __artificial__))

// Replaces calls to a function of libm, so that loops around them vectorise. Needs C linkage.
#define OW_LIBM extern inline __attribute__((__gnu_inline__, __always_inline__, __artificial__))

namespace ow::device {

template <typename A, typename B>
inline constexpr bool same = false;
template <typename A>
inline constexpr bool same<A, A> = true;

template <bool Condition, typename T>
struct Enable {};
template <typename T>
struct Enable<true, T> {
    using type = T;
};

// T, in a place that takes no part in deducing it.
template <typename T>
using Given = typename Enable<true, T>::type;

// T, if it is one of Allowed; otherwise the overload drops out.
template <typename T, typename... Allowed>
using OneOf = typename Enable<(same<T, Allowed> || ...), T>::type;

template <typename To, typename From>
OW_BUILTIN constexpr To bit_cast(From value) {
    return __builtin_bit_cast(To, value);
}

// A whole number as an integer, as a GPU converts it: out of range it saturates, and NaN gives zero
// unless either type has 64 bits, when it gives the top bit alone.
template <typename Int, typename Real>
OW_BUILTIN Int saturate(Real whole) {
    constexpr Int top_bit = Int(1ull << (8 * sizeof(Int) - 1));
    constexpr Int lowest = top_bit < 0 ? top_bit : 0;
    constexpr Int highest = Int(~lowest);
    constexpr Real beyond = Real(highest / 2 + 1) * 2;
    constexpr Int of_nan = sizeof(Int) == 8 || sizeof(Real) == 8 ? top_bit : 0;
    const Int inside = Int(whole > Real(lowest) && whole < beyond ? whole : Real(lowest));
    return whole != whole ? of_nan : whole >= beyond ? highest : inside;
}

// The GPU's minimum and maximum: a NaN loses to a number, and -0 is less than +0.
template <typename Bits, typename Real>
OW_BUILTIN Real minimum(Real a, Real b) {
    const Real tie = bit_cast<Real>(bit_cast<Bits>(a) | bit_cast<Bits>(b));
    const Real less = b < a ? b : a;
    return a != a ? b : a == b ? tie : less;
}

template <typename Bits, typename Real>
OW_BUILTIN Real maximum(Real a, Real b) {
    const Real tie = bit_cast<Real>(bit_cast<Bits>(a) & bit_cast<Bits>(b));
    const Real more = b > a ? b : a;
    return a != a ? b : a == b ? tie : more;
}

// Replaces *address with change(*address) in one step, and returns the old value. Bits is the
// unsigned integer of T's size; comparing bits, not values, lets the loop end on a NaN.
template <typename Bits, typename T, typename Change>
OW_BUILTIN T update(T* address, Change change) {
    Bits* word = reinterpret_cast<Bits*>(address);
    Bits seen = __atomic_load_n(word, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(word, &seen, bit_cast<Bits>(T(change(bit_cast<T>(seen)))), false,
                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
    return bit_cast<T>(seen);
}

}  // namespace ow::device
