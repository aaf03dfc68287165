// torch's dtypes: the one table that the runtime, Python and the light headers read.
#pragma once

// The name in Python and in ATen, torch's number, the type in a kernel and in ATen, what kind of number it
// is, and the bytes of one.
#define OW_REAL_DTYPES(X)                                              \
    X(float32, Float, 6, float, float, floating, 4)                    \
    X(float64, Double, 7, double, double, floating, 8)                 \
    X(float16, Half, 5, __half, c10::Half, floating, 2)                \
    X(bfloat16, BFloat16, 15, __nv_bfloat16, c10::BFloat16, bfloat, 2) \
    X(int8, Char, 1, int8_t, int8_t, signed_int, 1)                    \
    X(int16, Short, 2, int16_t, int16_t, signed_int, 2)                \
    X(int32, Int, 3, int32_t, int32_t, signed_int, 4)                  \
    X(int64, Long, 4, int64_t, int64_t, signed_int, 8)                 \
    X(uint8, Byte, 0, uint8_t, uint8_t, unsigned_int, 1)               \
    X(uint16, UInt16, 27, uint16_t, uint16_t, unsigned_int, 2)         \
    X(uint32, UInt32, 28, uint32_t, uint32_t, unsigned_int, 4)         \
    X(uint64, UInt64, 29, uint64_t, uint64_t, unsigned_int, 8)         \
    X(bool, Bool, 11, bool, bool, boolean, 1)

// The same for complex dtypes, with the kind and bytes of one part.
#define OW_COMPLEX_DTYPES(X)                                                \
    X(complex64, ComplexFloat, 9, float2, c10::complex<float>, floating, 4) \
    X(complex128, ComplexDouble, 10, double2, c10::complex<double>, floating, 8)

// The names, numbers and bytes of the 8-bit floats that kernels take.
#define OW_FP8_DTYPES(X) X(float8_e5m2, Float8_e5m2, 23, 1) X(float8_e4m3fn, Float8_e4m3fn, 24, 1)

// The same, with those that kernels cannot take, and that an extension may pass on.
#define OW_OTHER_DTYPES(X)                       \
    X(complex32, ComplexHalf, 8, 4)              \
    OW_FP8_DTYPES(X)                             \
    X(float8_e5m2fnuz, Float8_e5m2fnuz, 25, 1)   \
    X(float8_e4m3fnuz, Float8_e4m3fnuz, 26, 1)   \
    X(float8_e8m0fnu, Float8_e8m0fnu, 44, 1)     \
    X(float4_e2m1fn_x2, Float4_e2m1fn_x2, 45, 1) \
    X(qint8, QInt8, 12, 1)                       \
    X(quint8, QUInt8, 13, 1)                     \
    X(qint32, QInt32, 14, 4)                     \
    X(quint4x2, QUInt4x2, 16, 1)                 \
    X(quint2x4, QUInt2x4, 17, 1)
