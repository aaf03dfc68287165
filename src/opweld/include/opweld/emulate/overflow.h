// Conversions and shifts that C++ leaves undefined, with the results that a GPU gives. source/overflow.py
// inserts them.
#pragma once

#include "opweld/device/base.h"

namespace ow::emulate {

// The integer that a GPU converts to on the way to a T. Other types have none.
template <typename T>
struct Register {};
template <typename T>
struct Register<T&> : Register<T> {};
template <typename T>
struct Register<const T> : Register<T> {};
template <typename T>
struct Register<volatile T> : Register<T> {};
template <typename T>
struct Register<const volatile T> : Register<T> {};
#define OW_REGISTER(T, Signed)        \
    template <>                       \
    struct Register<signed T> {       \
        using type = Signed;          \
    };                                \
    template <>                       \
    struct Register<unsigned T> {     \
        using type = unsigned Signed; \
    };
OW_REGISTER(char, int)
OW_REGISTER(short, int)
OW_REGISTER(int, int)
OW_REGISTER(long, long)
OW_REGISTER(long long, long long)
#undef OW_REGISTER
template <>
struct Register<char> : Register<signed char> {};

template <typename Int, typename Real>
OW_BUILTIN constexpr Int saturated(Real x) {
    constexpr Int top_bit = Int(1ull << (8 * sizeof(Int) - 1)), least = Int(-1) < 0 ? top_bit : 0,
                  most = ~least;
    constexpr Int of_nan = sizeof(Int) == 8 || sizeof(Real) == 8 ? top_bit : 0;
    constexpr Real past = Real(most / 2 + 1) * 2;
    const Int inside = Int((x > Real(least)) & (x < past) ? x : 0);
    return x >= past ? most : x <= Real(least) ? least : x != x ? of_nan : inside;
}

// Only these types are converted.
float as_real(float*);
double as_real(double*);

// In `(Into<T>{}, x)` this is C++'s own comma, and gives `x`, unless a real number goes into an integer.
template <typename T>
struct Into {};
template <typename T, typename Real, typename = decltype(as_real((Real*)nullptr))>
OW_BUILTIN constexpr typename Register<T>::type operator,(Into<T>, Real x) {
    return saturated<typename Register<T>::type>(x);
}

// A literal on the left of a shift, as in `(1u << lanes) - 1`. A count of its width or more moves every bit
// out.
template <typename T>
struct Shifted {
    T bits;

    template <typename Count>
    OW_BUILTIN constexpr T operator<<(const Count& count) const {
        return unsigned(count) < 8 * sizeof(T) ? T((unsigned long long)bits << unsigned(count)) : 0;
    }
    template <typename Count>
    OW_BUILTIN constexpr T operator>>(const Count& count) const {
        return unsigned(count) < 8 * sizeof(T) ? bits >> unsigned(count) : 0;
    }
};
template <typename T>
Shifted(T) -> Shifted<T>;

}  // namespace ow::emulate
