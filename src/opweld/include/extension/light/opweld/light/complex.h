// c10::complex, for host and device code, and its functions in namespace std.
#pragma once

#include <cmath>

#include "opweld/light/types.h"

#define OW_BOTH OW_LIGHT_INLINE C10_HOST_DEVICE
#define OW_OPERATOR(op, with_real)                                                               \
    friend OW_BOTH complex operator op(const complex& a, const T& b) { return with_real; }       \
    friend OW_BOTH complex operator op(const T& a, const complex& b) { return complex(a) op b; } \
    template <typename Other>                                                                    \
    OW_BOTH complex& operator op## = (const Other& other) {                                      \
        return *this = *this op other;                                                           \
    }

namespace c10 {

template <typename T>
struct alignas(2 * sizeof(T)) complex {
    using value_type = T;

    T real_ = T(0), imag_ = T(0);

    constexpr complex() = default;
    constexpr OW_BOTH complex(const T& real, const T& imag = T(0)) : real_(real), imag_(imag) {}
    // From and to another precision, std::complex and thrust::complex.
    template <typename U>
    constexpr OW_BOTH complex(const complex<U>& other) : real_(other.real_), imag_(other.imag_) {}
    template <typename Other, typename = decltype(std::declval<Other>().imag()),
              typename = typename Other::value_type>
    explicit constexpr OW_BOTH complex(const Other& other) : real_(other.real()), imag_(other.imag()) {}
    template <template <typename> class Other, typename U,
              typename = std::enable_if_t<!std::is_same_v<Other<U>, complex<U>>>,
              typename = decltype(std::declval<Other<U>>().imag())>
    explicit constexpr OW_BOTH operator Other<U>() const {
        return Other<U>(real_, imag_);
    }

    constexpr OW_BOTH T real() const { return real_; }
    constexpr OW_BOTH T imag() const { return imag_; }
    constexpr OW_BOTH void real(T value) { real_ = value; }
    constexpr OW_BOTH void imag(T value) { imag_ = value; }
    explicit constexpr OW_BOTH operator bool() const { return real_ || imag_; }

    friend OW_BOTH complex operator+(const complex& a) { return a; }
    friend OW_BOTH complex operator-(const complex& a) { return {-a.real_, -a.imag_}; }
    friend OW_BOTH complex operator+(const complex& a, const complex& b) {
        return {a.real_ + b.real_, a.imag_ + b.imag_};
    }
    friend OW_BOTH complex operator-(const complex& a, const complex& b) {
        return {a.real_ - b.real_, a.imag_ - b.imag_};
    }
    friend OW_BOTH complex operator*(const complex& a, const complex& b) {
        return {a.real_ * b.real_ - a.imag_ * b.imag_, a.real_ * b.imag_ + a.imag_ * b.real_};
    }
    // Scaled by the divisor's larger part, so that no square overflows.
    friend OW_BOTH complex operator/(const complex& a, const complex& b) {
        if (b.imag_ == 0) return a / b.real_;
        const bool upright = std::fabs(b.real_) < std::fabs(b.imag_);
        const complex turned = upright ? complex(b.real_ / b.imag_, -1) : complex(1, -b.imag_ / b.real_);
        return a * turned / (b * turned).real_;
    }
    friend OW_BOTH bool operator==(const complex& a, const complex& b) {
        return a.real_ == b.real_ && a.imag_ == b.imag_;
    }
    friend OW_BOTH bool operator!=(const complex& a, const complex& b) { return !(a == b); }
    OW_OPERATOR(+, complex(a.real_ + b, a.imag_))
    OW_OPERATOR(-, complex(a.real_ - b, a.imag_))
    OW_OPERATOR(*, complex(a.real_* b, a.imag_* b))
    OW_OPERATOR(/, complex(a.real_ / b, a.imag_ / b))
};

template <typename T>
struct is_complex : std::false_type {};
template <typename T>
struct is_complex<complex<T>> : std::true_type {};

template <typename T>
struct scalar_value_type {
    using type = T;
};
template <typename T>
struct scalar_value_type<complex<T>> {
    using type = T;
};

template <typename T>
std::string spelled(const complex<T>& z) {
    return str("(", z.real_, ",", z.imag_, ")");
}

template <typename T>
OW_BOTH complex<T> polar(const T& radius, const T& angle = T()) {
    return {radius * std::cos(angle), radius * std::sin(angle)};
}

}  // namespace c10

#define OW_FUNCTION(Result, name, ...)                     \
    template <typename T>                                  \
    OW_BOTH Result name(const c10::complex<T>& z) {        \
        [[maybe_unused]] const T x = z.real_, y = z.imag_; \
        return __VA_ARGS__;                                \
    }

namespace c10_complex_math {

OW_FUNCTION(T, abs, std::hypot(x, y))
OW_FUNCTION(T, arg, std::atan2(y, x))
OW_FUNCTION(T, norm, x* x + y * y)
OW_FUNCTION(T, real, x)
OW_FUNCTION(T, imag, y)
OW_FUNCTION(c10::complex<T>, conj, {x, -y})
OW_FUNCTION(c10::complex<T>, exp, c10::polar(std::exp(x), y))
OW_FUNCTION(c10::complex<T>, log, {std::log(std::hypot(x, y)), std::atan2(y, x)})
OW_FUNCTION(c10::complex<T>, sqrt, c10::polar(std::sqrt(std::hypot(x, y)), std::atan2(y, x) / 2))
OW_FUNCTION(c10::complex<T>, sin, {std::sin(x) * std::cosh(y), std::cos(x) * std::sinh(y)})
OW_FUNCTION(c10::complex<T>, cos, {std::cos(x) * std::cosh(y), -std::sin(x) * std::sinh(y)})

template <typename T, typename Exponent>
OW_BOTH c10::complex<T> pow(const c10::complex<T>& z, const Exponent& exponent) {
    const c10::complex<T> power(exponent);
    return z ? c10_complex_math::exp(c10_complex_math::log(z) * power) : c10::complex<T>(!power);
}

}  // namespace c10_complex_math

// This hides the function at::is_complex, which the namespace would otherwise see too.
namespace torch::headeronly {
using c10::is_complex;
}

// As torch does it.
using c10_complex_math::cos, c10_complex_math::exp, c10_complex_math::log, c10_complex_math::pow,
    c10_complex_math::sin, c10_complex_math::sqrt;
namespace std {
using c10_complex_math::abs, c10_complex_math::arg, c10_complex_math::conj, c10_complex_math::imag,
    c10_complex_math::norm, c10_complex_math::real;
using c10_complex_math::cos, c10_complex_math::exp, c10_complex_math::log, c10_complex_math::pow,
    c10_complex_math::sin, c10_complex_math::sqrt;
}  // namespace std

#undef OW_FUNCTION
#undef OW_OPERATOR
#undef OW_BOTH
