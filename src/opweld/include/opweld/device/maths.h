// The part of CUDA's maths API that C has too, its overloads, min and max, and the fast intrinsics.
#pragma once

#include "base.h"
#include "exponential.h"

// Declares name(double) and namef(float), and makes name(float) stay in single precision.
#define OW_UNARY_TO(Float, Double, name)      \
    extern "C" Double name(double) noexcept;  \
    extern "C" Float name##f(float) noexcept; \
    template <typename = void>                \
    OW_BUILTIN Float name(float x) {          \
        return name##f(x);                    \
    }
#define OW_UNARY(name) OW_UNARY_TO(float, double, name)

// The overload takes two floats only: mixed arguments go to double.
#define OW_BINARY(name)                                     \
    extern "C" double name(double, double) noexcept;        \
    extern "C" float name##f(float, float) noexcept;        \
    template <typename T>                                   \
    OW_BUILTIN ow::device::OneOf<T, float> name(T x, T y) { \
        return name##f(x, y);                               \
    }

#define OW_WITH(name, Second)                         \
    extern "C" double name(double, Second) noexcept;  \
    extern "C" float name##f(float, Second) noexcept; \
    template <typename = void>                        \
    OW_BUILTIN float name(float x, Second y) {        \
        return name##f(x, y);                         \
    }

// clang-format off
OW_UNARY(sqrt) OW_UNARY(cbrt) OW_UNARY(fabs)
OW_UNARY(exp) OW_UNARY(exp2) OW_UNARY(exp10) OW_UNARY(expm1)
OW_UNARY(log) OW_UNARY(log2) OW_UNARY(log10) OW_UNARY(log1p) OW_UNARY(logb)
OW_UNARY(sin) OW_UNARY(cos) OW_UNARY(tan) OW_UNARY(asin) OW_UNARY(acos) OW_UNARY(atan)
OW_UNARY(sinh) OW_UNARY(cosh) OW_UNARY(tanh) OW_UNARY(asinh) OW_UNARY(acosh) OW_UNARY(atanh)
OW_UNARY(erf) OW_UNARY(erfc) OW_UNARY(lgamma) OW_UNARY(tgamma)
OW_UNARY(j0) OW_UNARY(j1) OW_UNARY(y0) OW_UNARY(y1)
OW_UNARY(floor) OW_UNARY(ceil) OW_UNARY(trunc) OW_UNARY(round) OW_UNARY(rint) OW_UNARY(nearbyint)
OW_UNARY_TO(long, long, lrint) OW_UNARY_TO(long long, long long, llrint)
OW_UNARY_TO(long, long, lround) OW_UNARY_TO(long long, long long, llround)
OW_UNARY_TO(int, int, ilogb)
OW_BINARY(pow) OW_BINARY(atan2) OW_BINARY(hypot) OW_BINARY(fmod) OW_BINARY(remainder)
OW_BINARY(copysign) OW_BINARY(nextafter) OW_BINARY(fdim) OW_BINARY(fmin) OW_BINARY(fmax)
OW_WITH(ldexp, int) OW_WITH(scalbn, int) OW_WITH(scalbln, long) OW_WITH(frexp, int*)

#undef OW_WITH
#undef OW_BINARY
#undef OW_UNARY
#undef OW_UNARY_TO

extern "C" {
double fma(double, double, double) noexcept;
float fmaf(float, float, float) noexcept;
double modf(double, double*) noexcept;
float modff(float, float*) noexcept;
double remquo(double, double, int*) noexcept;
float remquof(float, float, int*) noexcept;
void sincos(double, double*, double*) noexcept;
void sincosf(float, float*, float*) noexcept;
double jn(int, double) noexcept;
float jnf(int, float) noexcept;
double yn(int, double) noexcept;
float ynf(int, float) noexcept;
double nan(const char*) noexcept;
float nanf(const char*) noexcept;
int abs(int) noexcept;
long labs(long) noexcept;
long long llabs(long long) noexcept;
}
// clang-format on

template <typename T>
OW_BUILTIN ow::device::OneOf<T, float> fma(T x, T y, T z) {
    return fmaf(x, y, z);
}
template <typename T>
OW_BUILTIN ow::device::OneOf<T, float> remquo(T x, T y, int* quotient) {
    return remquof(x, y, quotient);
}
template <typename = void>
OW_BUILTIN float modf(float x, float* whole) {
    return modff(x, whole);
}
template <typename = void>
OW_BUILTIN void sincos(float x, float* sine, float* cosine) {
    sincosf(x, sine, cosine);
}
template <typename = void>
OW_BUILTIN long abs(long x) {
    return labs(x);
}
template <typename = void>
OW_BUILTIN long long abs(long long x) {
    return llabs(x);
}
template <typename = void>
OW_BUILTIN float abs(float x) {
    return fabsf(x);
}
template <typename = void>
OW_BUILTIN double abs(double x) {
    return fabs(x);
}

#define OW_CLASSIFY(name)                                         \
    template <typename T, typename = ow::device::OneOf<T, float>> \
    OW_BUILTIN bool name(T x) {                                   \
        return __builtin_##name(x);                               \
    }                                                             \
    template <typename = void>                                    \
    OW_BUILTIN bool name(double x) {                              \
        return __builtin_##name(x);                               \
    }
OW_CLASSIFY(isnan)
OW_CLASSIFY(isinf)
OW_CLASSIFY(isfinite)
OW_CLASSIFY(signbit)
#undef OW_CLASSIFY

OW_LIBM float fminf(float a, float b) noexcept { return ow::device::minimum<int>(a, b); }
OW_LIBM float fmaxf(float a, float b) noexcept { return ow::device::maximum<int>(a, b); }
OW_LIBM double fmin(double a, double b) noexcept { return ow::device::minimum<long>(a, b); }
OW_LIBM double fmax(double a, double b) noexcept { return ow::device::maximum<long>(a, b); }

// Exactly CUDA's overloads, so that a call which is ambiguous there is ambiguous here.
#define OW_MIN_MAX(prefix, R, A, B)                                    \
    OW_BUILTIN R prefix##min(A a, B b) { return (R)b < (R)a ? b : a; } \
    OW_BUILTIN R prefix##max(A a, B b) { return (R)b > (R)a ? b : a; }
#define OW_MIN_MAX_OF(T)                             \
    OW_MIN_MAX(, T, T, T)                            \
    OW_MIN_MAX(, unsigned T, unsigned T, unsigned T) \
    OW_MIN_MAX(, unsigned T, T, unsigned T)          \
    OW_MIN_MAX(, unsigned T, unsigned T, T)
OW_MIN_MAX_OF(int)
OW_MIN_MAX_OF(long)
OW_MIN_MAX_OF(long long)
OW_MIN_MAX(u, unsigned, unsigned, unsigned)
OW_MIN_MAX(ll, long long, long long, long long)
OW_MIN_MAX(ull, unsigned long long, unsigned long long, unsigned long long)
#undef OW_MIN_MAX_OF
#undef OW_MIN_MAX

OW_BUILTIN float min(float a, float b) { return fminf(a, b); }
OW_BUILTIN float max(float a, float b) { return fmaxf(a, b); }
OW_BUILTIN double min(double a, double b) { return fmin(a, b); }
OW_BUILTIN double max(double a, double b) { return fmax(a, b); }
OW_BUILTIN double min(float a, double b) { return fmin(double(a), b); }
OW_BUILTIN double max(float a, double b) { return fmax(double(a), b); }
OW_BUILTIN double min(double a, float b) { return fmin(a, double(b)); }
OW_BUILTIN double max(double a, float b) { return fmax(a, double(b)); }

// The fast intrinsics are as accurate here as the functions that they approximate on a GPU.
extern "C" {
OW_BUILTIN float __expf(float x) noexcept { return expf(x); }
OW_BUILTIN float __exp10f(float x) noexcept { return exp10f(x); }
OW_BUILTIN float __logf(float x) noexcept { return logf(x); }
OW_BUILTIN float __log2f(float x) noexcept { return log2f(x); }
OW_BUILTIN float __log10f(float x) noexcept { return log10f(x); }
OW_BUILTIN float __sinf(float x) noexcept { return sinf(x); }
OW_BUILTIN float __cosf(float x) noexcept { return cosf(x); }
OW_BUILTIN float __tanf(float x) noexcept { return tanf(x); }
OW_BUILTIN float __tanhf(float x) noexcept { return tanhf(x); }
OW_BUILTIN void __sincosf(float x, float* sine, float* cosine) noexcept { sincosf(x, sine, cosine); }
// A GPU computes 2^(y log2 x), which is NaN for every negative x.
OW_BUILTIN float __powf(float x, float y) noexcept { return x < 0 ? __builtin_nanf("") : powf(x, y); }
}
OW_BUILTIN float fdividef(float x, float y) { return x / y; }
OW_BUILTIN float __fdividef(float x, float y) { return x / y; }
OW_BUILTIN float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
