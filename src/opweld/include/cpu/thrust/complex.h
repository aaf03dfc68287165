// thrust::complex on the CPU: the standard's, but a type of its own, as torch overloads on both.
#pragma once

#include <complex>

#include "cpu/libraries/thrust_types.h"

namespace thrust {

template <typename T>
struct alignas(2 * sizeof(T)) complex : std::complex<T> {
    constexpr complex(T real = T(), T imaginary = T()) : std::complex<T>(real, imaginary) {}
    template <typename Other>
    constexpr complex(const std::complex<Other>& z) : std::complex<T>(z.real(), z.imag()) {}

    constexpr const std::complex<T>& standard() const { return *this; }
};

template <typename Left, typename Right>
using ComplexOf = complex<std::enable_if_t<std::is_arithmetic_v<Left> && std::is_arithmetic_v<Right>,
                                           std::common_type_t<Left, Right>>>;

// For two complex numbers, or one and a real number, of any precisions.
#define OW_MIXED(name, result)                                                                       \
    template <typename Left, typename Right>                                                         \
    ComplexOf<Left, Right> name(const complex<Left>& left, const complex<Right>& right) {            \
        const std::complex<std::common_type_t<Left, Right>> a(left.standard()), b(right.standard()); \
        return result;                                                                               \
    }                                                                                                \
    template <typename Left, typename Right>                                                         \
    ComplexOf<Left, Right> name(const complex<Left>& left, const Right& right) {                     \
        const std::complex<std::common_type_t<Left, Right>> a(left.standard());                      \
        const std::common_type_t<Left, Right> b = right;                                             \
        return result;                                                                               \
    }                                                                                                \
    template <typename Left, typename Right>                                                         \
    ComplexOf<Left, Right> name(const Left& left, const complex<Right>& right) {                     \
        const std::common_type_t<Left, Right> a = left;                                              \
        const std::complex<std::common_type_t<Left, Right>> b(right.standard());                     \
        return result;                                                                               \
    }
OW_MIXED(operator+, a + b)
OW_MIXED(operator-, a - b)
OW_MIXED(operator*, a* b)
OW_MIXED(operator/, a / b)
OW_MIXED(pow, std::pow(a, b))
#undef OW_MIXED

#define OW_OF_ONE(name, Result)         \
    template <typename T>               \
    Result name(const complex<T>& z) {  \
        return std::name(z.standard()); \
    }
#define OW_COMPLEX(name) OW_OF_ONE(name, complex<T>)
// clang-format off
OW_OF_ONE(abs, T) OW_OF_ONE(arg, T) OW_OF_ONE(norm, T) OW_COMPLEX(operator-) OW_COMPLEX(conj) OW_COMPLEX(proj)
OW_COMPLEX(exp) OW_COMPLEX(log) OW_COMPLEX(log10) OW_COMPLEX(sqrt)
OW_COMPLEX(sin) OW_COMPLEX(cos) OW_COMPLEX(tan) OW_COMPLEX(asin) OW_COMPLEX(acos) OW_COMPLEX(atan)
OW_COMPLEX(sinh) OW_COMPLEX(cosh) OW_COMPLEX(tanh) OW_COMPLEX(asinh) OW_COMPLEX(acosh) OW_COMPLEX(atanh)
#undef OW_COMPLEX
#undef OW_OF_ONE

template <typename T>
complex<T> polar(const T& size, const T& angle = T()) { return std::polar(size, angle); }
// clang-format on

}  // namespace thrust
