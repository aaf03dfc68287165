// Arithmetic and conversions with a stated rounding (_rn, _rz, _ru, _rd), bit for bit as on a GPU.
#pragma once

#include "base.h"

extern "C" int fesetround(int) noexcept;

namespace ow::device {

// The values of FE_TOWARDZERO, FE_UPWARD and FE_DOWNWARD.
#if defined(__x86_64__)
enum Rounding { rz = 0xc00, ru = 0x800, rd = 0x400 };
#elif defined(__aarch64__)
enum Rounding { rz = 0xc00000, ru = 0x400000, rd = 0x800000 };
#else
#error "opweld runs CUDA source on x86-64 and AArch64 processors only"
#endif

OW_BUILTIN float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
OW_BUILTIN double fused(double a, double b, double c) { return __builtin_fma(a, b, c); }
OW_BUILTIN float root(float a) { return __builtin_sqrtf(a); }
OW_BUILTIN double root(double a) { return __builtin_sqrt(a); }

// A sum and a product that the compiler cannot contract with their neighbours.
#if defined(__FP_FAST_FMAF) && !defined(__clang__)
// GCC does not look inside a fused multiply-add, which vectorises where an asm barrier would not.
template <typename T>
OW_BUILTIN T sum(T a, T b) {
    return fused(a, T(1), b);
}
template <typename T>
OW_BUILTIN T product(T a, T b) {
    return fused(a, b, T(-0.0));
}
#else
template <typename T>
OW_BUILTIN T opaque(T x) {
#if defined(__aarch64__)
    __asm__("" : "+w"(x));
#elif defined(__FMA__) || defined(__FMA4__)
    __asm__("" : "+x"(x));
#endif
    return x;
}
template <typename T>
OW_BUILTIN T sum(T a, T b) {
    return opaque(a) + opaque(b);
}
template <typename T>
OW_BUILTIN T product(T a, T b) {
    return opaque(a * b);
}
#endif

// Dividing by a power of two compiles to a product, which could be contracted in turn.
template <typename T>
OW_BUILTIN T quotient(T a, T b) {
    return product(a / b, T(1));
}

enum Operation { add, multiply, divide, multiply_add, square_root, convert };

// One operation under another rounding mode. The volatiles hold it between the two switches.
template <Operation Which, typename Result, typename T>
__attribute__((__noinline__, __no_sanitize__("thread"))) Result directed(Rounding mode, T x, T y = 0,
                                                                         T z = 0) {
    const volatile T a = x, b = y, c = z;
    volatile Result result;
    fesetround(mode);
    if constexpr (Which == add) result = a + b;
    if constexpr (Which == multiply) result = a * b;
    if constexpr (Which == divide) result = a / b;
    if constexpr (Which == multiply_add) result = fused(a, b, c);
    if constexpr (Which == square_root) result = root(a);
    if constexpr (Which == convert) result = Result(a);
    fesetround(0);
    return result;
}

}  // namespace ow::device

#define OW_NEAREST(T, p, fma)                                               \
    OW_BUILTIN T p##add_rn(T a, T b) { return ow::device::sum(a, b); }      \
    OW_BUILTIN T p##sub_rn(T a, T b) { return ow::device::sum(a, -b); }     \
    OW_BUILTIN T p##mul_rn(T a, T b) { return ow::device::product(a, b); }  \
    OW_BUILTIN T p##div_rn(T a, T b) { return ow::device::quotient(a, b); } \
    OW_BUILTIN T p##rcp_rn(T a) { return 1 / a; }                           \
    OW_BUILTIN T p##sqrt_rn(T a) { return ow::device::root(a); }            \
    OW_BUILTIN T fma##_rn(T a, T b, T c) { return ow::device::fused(a, b, c); }
OW_NEAREST(float, __f, __fmaf)
OW_NEAREST(double, __d, __fma)
#undef OW_NEAREST

OW_BUILTIN float __fmaf_ieee_rn(float a, float b, float c) { return __fmaf_rn(a, b, c); }
OW_BUILTIN float __frsqrt_rn(float a) { return float(1 / __builtin_sqrt(a)); }

#define OW_DIRECTED(T, declarator, operation, mode, ...)                                      \
    OW_BUILTIN T declarator {                                                                 \
        return ow::device::directed<ow::device::operation, T>(ow::device::mode, __VA_ARGS__); \
    }
#define OW_ARITHMETIC(T, p, fma, mode)                            \
    OW_DIRECTED(T, p##add_##mode(T a, T b), add, mode, a, b)      \
    OW_DIRECTED(T, p##sub_##mode(T a, T b), add, mode, a, -b)     \
    OW_DIRECTED(T, p##mul_##mode(T a, T b), multiply, mode, a, b) \
    OW_DIRECTED(T, p##div_##mode(T a, T b), divide, mode, a, b)   \
    OW_DIRECTED(T, p##rcp_##mode(T a), divide, mode, T(1), a)     \
    OW_DIRECTED(T, p##sqrt_##mode(T a), square_root, mode, a)     \
    OW_DIRECTED(T, fma##_##mode(T a, T b, T c), multiply_add, mode, a, b, c)
#define OW_MODE(mode)                       \
    OW_ARITHMETIC(float, __f, __fmaf, mode) \
    OW_ARITHMETIC(double, __d, __fma, mode) \
    OW_BUILTIN float __fmaf_ieee_##mode(float a, float b, float c) { return __fmaf_##mode(a, b, c); }
OW_MODE(rz)
OW_MODE(ru)
OW_MODE(rd)
#undef OW_MODE
#undef OW_ARITHMETIC

// A long double holds every source value exactly, so these round once.
#define OW_TO_REAL(name, From, To)                                  \
    OW_BUILTIN To name##_rn(From x) { return To(x); }               \
    OW_DIRECTED(To, name##_rz(From x), convert, rz, (long double)x) \
    OW_DIRECTED(To, name##_ru(From x), convert, ru, (long double)x) \
    OW_DIRECTED(To, name##_rd(From x), convert, rd, (long double)x)
OW_TO_REAL(__int2float, int, float)
OW_TO_REAL(__uint2float, unsigned, float)
OW_TO_REAL(__ll2float, long long, float)
OW_TO_REAL(__ull2float, unsigned long long, float)
OW_TO_REAL(__double2float, double, float)
OW_TO_REAL(__ll2double, long long, double)
OW_TO_REAL(__ull2double, unsigned long long, double)
#undef OW_TO_REAL
#undef OW_DIRECTED
OW_BUILTIN double __int2double_rn(int x) { return x; }
OW_BUILTIN double __uint2double_rn(unsigned x) { return x; }

#define OW_TO_INTEGER(name, From, f, To)                                                       \
    OW_BUILTIN To name##_rn(From x) { return ow::device::saturate<To>(__builtin_rint##f(x)); } \
    OW_BUILTIN To name##_rz(From x) { return ow::device::saturate<To>(x); }                    \
    OW_BUILTIN To name##_ru(From x) { return ow::device::saturate<To>(__builtin_ceil##f(x)); } \
    OW_BUILTIN To name##_rd(From x) { return ow::device::saturate<To>(__builtin_floor##f(x)); }
OW_TO_INTEGER(__float2int, float, f, int)
OW_TO_INTEGER(__float2uint, float, f, unsigned)
OW_TO_INTEGER(__float2ll, float, f, long long)
OW_TO_INTEGER(__float2ull, float, f, unsigned long long)
OW_TO_INTEGER(__double2int, double, , int)
OW_TO_INTEGER(__double2uint, double, , unsigned)
OW_TO_INTEGER(__double2ll, double, , long long)
OW_TO_INTEGER(__double2ull, double, , unsigned long long)
#undef OW_TO_INTEGER
