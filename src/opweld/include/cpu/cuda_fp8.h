// CUDA's 8-bit floats on the CPU. They only convert, as on a GPU.
#pragma once

#include "cuda_bf16.h"
#include "opweld/device/fp8_format.h"

typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
typedef unsigned __nv_fp8x4_storage_t;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

inline __nv_fp8_storage_t __nv_cvt_double_to_fp8(double x, __nv_saturation_t saturation,
                                                 __nv_fp8_interpretation_t format) {
    return format == __NV_E4M3 ? ow::device::Float8<true>::nearest(x, saturation)
                               : ow::device::Float8<false>::nearest(x, saturation);
}

inline __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t bits, __nv_fp8_interpretation_t format) {
    return __half(format == __NV_E4M3 ? ow::device::Float8<true>::widen(bits)
                                      : ow::device::Float8<false>::widen(bits));
}

#define OW_HOW __nv_saturation_t saturation, __nv_fp8_interpretation_t format
inline __nv_fp8_storage_t __nv_cvt_float_to_fp8(float x, OW_HOW) {
    return __nv_cvt_double_to_fp8(x, saturation, format);
}
inline __nv_fp8_storage_t __nv_cvt_halfraw_to_fp8(__half_raw x, OW_HOW) {
    return __nv_cvt_float_to_fp8(__half(x), saturation, format);
}
inline __nv_fp8_storage_t __nv_cvt_bfloat16raw_to_fp8(__nv_bfloat16_raw x, OW_HOW) {
    return __nv_cvt_float_to_fp8(__nv_bfloat16(x), saturation, format);
}
inline __nv_fp8x2_storage_t __nv_cvt_float2_to_fp8x2(float2 pair, OW_HOW) {
    return __nv_cvt_float_to_fp8(pair.x, saturation, format) |
           __nv_cvt_float_to_fp8(pair.y, saturation, format) << 8;
}
#undef OW_HOW
inline __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t bits, __nv_fp8_interpretation_t format) {
    return {__nv_cvt_fp8_to_halfraw(bits, format).x, __nv_cvt_fp8_to_halfraw(bits >> 8, format).x};
}

#define OW_FP8(name, format)                                                                                 \
    struct __nv_fp8_##name {                                                                                 \
        __nv_fp8_storage_t __x;                                                                              \
        __nv_fp8_##name() = default;                                                                         \
        template <typename From, typename = decltype(double(*(const From*)nullptr))>                         \
        explicit __nv_fp8_##name(From x) : __x(__nv_cvt_double_to_fp8(double(x), __NV_SATFINITE, format)) {} \
        template <typename To,                                                                               \
                  typename = ow::device::OneOf<To, float, double, __half, __nv_bfloat16, int, bool>>         \
        explicit operator To() const {                                                                       \
            return To(__half(__nv_cvt_fp8_to_halfraw(__x, format)));                                         \
        }                                                                                                    \
    };                                                                                                       \
    struct __nv_fp8x2_##name {                                                                               \
        __nv_fp8x2_storage_t __x;                                                                            \
        __nv_fp8x2_##name() = default;                                                                       \
        explicit __nv_fp8x2_##name(float2 x) : __x(__nv_cvt_float2_to_fp8x2(x, __NV_SATFINITE, format)) {}   \
        explicit __nv_fp8x2_##name(__half2 x) : __nv_fp8x2_##name(__half22float2(x)) {}                      \
        explicit __nv_fp8x2_##name(__nv_bfloat162 x) : __nv_fp8x2_##name(__bfloat1622float2(x)) {}           \
        explicit operator __half2() const { return __nv_cvt_fp8x2_to_halfraw2(__x, format); }                \
        explicit operator float2() const { return __half22float2(__nv_cvt_fp8x2_to_halfraw2(__x, format)); } \
    };                                                                                                       \
    struct __nv_fp8x4_##name {                                                                               \
        __nv_fp8x4_storage_t __x;                                                                            \
        __nv_fp8x4_##name() = default;                                                                       \
        explicit __nv_fp8x4_##name(float4 x)                                                                 \
            : __x(__nv_fp8x2_##name(float2{x.x, x.y}).__x |                                                  \
                  unsigned(__nv_fp8x2_##name(float2{x.z, x.w}).__x) << 16) {}                                \
        explicit operator float4() const {                                                                   \
            const float2 low = __half22float2(__nv_cvt_fp8x2_to_halfraw2(__x, format));                      \
            const float2 high = __half22float2(__nv_cvt_fp8x2_to_halfraw2(__x >> 16, format));               \
            return {low.x, low.y, high.x, high.y};                                                           \
        }                                                                                                    \
    };
OW_FP8(e4m3, __NV_E4M3)
OW_FP8(e5m2, __NV_E5M2)
#undef OW_FP8
