// at::Half and at::BFloat16: 16 bits that compute as a float.
#pragma once

#include <stdint.h>

#include <limits>
#include <type_traits>

#include "opweld/device/half_format.h"
#include "opweld/light/macros.h"

struct __half;
struct __nv_bfloat16;

// Always inlined, so that checked mode names the caller's line.
#define OW_LIGHT_INLINE inline __attribute__((always_inline))

// A mixed operation with an integer stays narrow; one with a float or a double is of that type.
#define OW_OPERATOR(Name, op)                                                                \
    friend C10_HOST_DEVICE Name operator op(Name a, Name b) { return float(a) op float(b); } \
    friend C10_HOST_DEVICE float operator op(Name a, float b) { return float(a) op b; }      \
    friend C10_HOST_DEVICE float operator op(float a, Name b) { return a op float(b); }      \
    friend C10_HOST_DEVICE double operator op(Name a, double b) { return float(a) op b; }    \
    friend C10_HOST_DEVICE double operator op(double a, Name b) { return a op float(b); }    \
    template <typename Int, typename = std::enable_if_t<std::is_integral_v<Int>>>            \
    friend C10_HOST_DEVICE Name operator op(Name a, Int b) {                                 \
        return a op Name(float(b));                                                          \
    }                                                                                        \
    template <typename Int, typename = std::enable_if_t<std::is_integral_v<Int>>>            \
    friend C10_HOST_DEVICE Name operator op(Int a, Name b) {                                 \
        return Name(float(a)) op b;                                                          \
    }                                                                                        \
    friend OW_LIGHT_INLINE C10_HOST_DEVICE Name& operator op## = (Name & a, Name b) { return a = a op b; }

// CUDA's own type is incomplete unless its header was included, hence the templates.
#define OW_NARROW_FLOAT(Name, Cuda)                                                                         \
    unsigned short x;                                                                                       \
    struct from_bits_t {};                                                                                  \
    static constexpr C10_HOST_DEVICE from_bits_t from_bits() { return {}; }                                 \
    Name() = default;                                                                                       \
    constexpr C10_HOST_DEVICE Name(unsigned short bits, from_bits_t) : x(bits) {}                           \
    template <typename Other, std::enable_if_t<std::is_same_v<Other, Cuda>, int> = 0>                       \
    C10_HOST_DEVICE Name(const Other& value) {                                                              \
        x = *reinterpret_cast<const unsigned short*>(&value);                                               \
    }                                                                                                       \
    template <typename Other, std::enable_if_t<std::is_same_v<Other, Cuda>, int> = 0>                       \
    C10_HOST_DEVICE operator Other() const {                                                                \
        return *reinterpret_cast<const Other*>(&x);                                                         \
    }                                                                                                       \
    friend C10_HOST_DEVICE Name operator-(Name a) { return {(unsigned short)(a.x ^ 0x8000), from_bits()}; } \
    OW_OPERATOR(Name, +) OW_OPERATOR(Name, -) OW_OPERATOR(Name, *) OW_OPERATOR(Name, /)

namespace c10 {

struct Half {
    OW_NARROW_FLOAT(Half, __half)

    C10_HOST_DEVICE Half(float value) {
#if defined(__CUDA_ARCH__) && !defined(OW_ON_CPU)
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(x) : "f"(value));
#else
        x = ow::device::Float16::nearest(value);
#endif
    }
    OW_LIGHT_INLINE C10_HOST_DEVICE operator float() const {
#if defined(__CUDA_ARCH__) && !defined(OW_ON_CPU)
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(x));
        return value;
#else
        return ow::device::Float16::widen(x);
#endif
    }
};

struct BFloat16 {
    OW_NARROW_FLOAT(BFloat16, __nv_bfloat16)

    C10_HOST_DEVICE BFloat16(float value) {
#if __CUDA_ARCH__ >= 800 && !defined(OW_ON_CPU)
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(x) : "f"(value));
#elif defined(__CUDA_ARCH__) && !defined(OW_ON_CPU)
        const unsigned bits = __float_as_uint(value);
        x = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#else
        x = ow::device::BFloat16::nearest(value);
#endif
    }
    OW_LIGHT_INLINE C10_HOST_DEVICE operator float() const {
#if defined(__CUDA_ARCH__) && !defined(OW_ON_CPU)
        return __uint_as_float(unsigned(x) << 16);
#else
        return ow::device::BFloat16::widen(x);
#endif
    }
};

#ifdef __CUDACC__
OW_LIGHT_INLINE __device__ Half __ldg(const Half* address) {
    return {::__ldg(&address->x), Half::from_bits()};
}
OW_LIGHT_INLINE __device__ BFloat16 __ldg(const BFloat16* address) {
    return {::__ldg(&address->x), BFloat16::from_bits()};
}
#endif

}  // namespace c10

namespace at {
using namespace c10;
namespace native {}
}  // namespace at
namespace torch {
using namespace at;
}

#define OW_LIMITS(Name, digit_count, least, most, step, infinite)                          \
    template <>                                                                            \
    struct std::numeric_limits<c10::Name> {                                                \
        static constexpr bool is_specialized = true, is_signed = true, is_integer = false; \
        static constexpr bool has_infinity = true, has_quiet_NaN = true;                   \
        static constexpr int digits = digit_count;                                         \
        static constexpr c10::Name min() { return {least, {}}; }                           \
        static constexpr c10::Name max() { return {most, {}}; }                            \
        static constexpr c10::Name lowest() { return {0x8000 | most, {}}; }                \
        static constexpr c10::Name epsilon() { return {step, {}}; }                        \
        static constexpr c10::Name infinity() { return {infinite, {}}; }                   \
        static constexpr c10::Name quiet_NaN() { return {0x7fff, {}}; }                    \
    };
OW_LIMITS(Half, 11, 0x0400, 0x7bff, 0x1400, 0x7c00)
OW_LIMITS(BFloat16, 8, 0x0080, 0x7f7f, 0x3c00, 0x7f80)

#undef OW_LIMITS
#undef OW_NARROW_FLOAT
#undef OW_OPERATOR
