// CUDA's complex numbers on the CPU: a float2 or a double2, whose x is the real part.
#pragma once

#include "../opweld/device/vectors.h"

typedef float2 cuFloatComplex, cuComplex;
typedef double2 cuDoubleComplex;

// `f` is what CUDA adds to the names for single precision.
#define OW_COMPLEX(Complex, Real, f)                                                                        \
    OW_BUILTIN Complex make_##Complex(Real real, Real imaginary) { return {real, imaginary}; }              \
    OW_BUILTIN Real cuCreal##f(Complex z) { return z.x; }                                                   \
    OW_BUILTIN Real cuCimag##f(Complex z) { return z.y; }                                                   \
    OW_BUILTIN Real cuCabs##f(Complex z) { return __builtin_hypot##f(z.x, z.y); }                           \
    OW_BUILTIN Complex cuConj##f(Complex z) { return {z.x, -z.y}; }                                         \
    OW_BUILTIN Complex cuCadd##f(Complex a, Complex b) { return {a.x + b.x, a.y + b.y}; }                   \
    OW_BUILTIN Complex cuCsub##f(Complex a, Complex b) { return {a.x - b.x, a.y - b.y}; }                   \
    OW_BUILTIN Complex cuCmul##f(Complex a, Complex b) {                                                    \
        return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};                                              \
    }                                                                                                       \
    OW_BUILTIN Complex cuCfma##f(Complex a, Complex b, Complex c) { return cuCadd##f(cuCmul##f(a, b), c); } \
    /* Both are scaled first, so that the divisor's square neither overflows nor vanishes. */               \
    OW_BUILTIN Complex cuCdiv##f(Complex a, Complex b) {                                                    \
        const Real size = __builtin_fabs##f(b.x) + __builtin_fabs##f(b.y);                                  \
        const Complex unit{b.x / size, b.y / size};                                                         \
        const Complex product = cuCmul##f({a.x / size, a.y / size}, cuConj##f(unit));                       \
        const Real square = unit.x * unit.x + unit.y * unit.y;                                              \
        return {product.x / square, product.y / square};                                                    \
    }
OW_COMPLEX(cuFloatComplex, float, f)
OW_COMPLEX(cuDoubleComplex, double, )
#undef OW_COMPLEX

OW_BUILTIN cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
OW_BUILTIN cuDoubleComplex cuComplexFloatToDouble(cuFloatComplex z) { return {z.x, z.y}; }
OW_BUILTIN cuFloatComplex cuComplexDoubleToFloat(cuDoubleComplex z) { return {float(z.x), float(z.y)}; }
