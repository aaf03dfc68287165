// Replaces ATen/Dispatch_v2.h, whose macro takes a list of dtypes.
#pragma once

#include "opweld/light/dispatch.h"

#define AT_WRAP(...) __VA_ARGS__
#define AT_EXPAND(...) __VA_ARGS__
#define AT_FLOATING_TYPES ::c10::kDouble, ::c10::kFloat
#define AT_INTEGRAL_TYPES ::c10::kByte, ::c10::kChar, ::c10::kInt, ::c10::kLong, ::c10::kShort
#define AT_BAREBONES_UNSIGNED_TYPES ::c10::kUInt16, ::c10::kUInt32, ::c10::kUInt64
#define AT_INTEGRAL_TYPES_V2 AT_INTEGRAL_TYPES, AT_BAREBONES_UNSIGNED_TYPES
#define AT_COMPLEX_TYPES ::c10::kComplexDouble, ::c10::kComplexFloat
#define AT_FLOAT8_TYPES \
    ::c10::kFloat8_e5m2, ::c10::kFloat8_e5m2fnuz, ::c10::kFloat8_e4m3fn, ::c10::kFloat8_e4m3fnuz
#define AT_ALL_TYPES AT_INTEGRAL_TYPES, AT_FLOATING_TYPES
#define AT_ALL_TYPES_AND_COMPLEX AT_ALL_TYPES, AT_COMPLEX_TYPES

// The brackets keep the body's commas in one argument.
#define AT_DISPATCH_V2(dtype, name, body, ...) AT_DISPATCH_SWITCH(dtype, name, OW_CASES((body), __VA_ARGS__))

#define THO_DISPATCH_V2 AT_DISPATCH_V2
#define THO_DISPATCH_SWITCH AT_DISPATCH_SWITCH
#define THO_DISPATCH_CASE AT_DISPATCH_CASE

// clang-format off
#define OW_CASES(body, ...) \
    C10_CONCATENATE(OW_CASES_, OW_COUNT(__VA_ARGS__, \
        24, 23, 22, 21, 20, 19, 18, 17, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0))(body, __VA_ARGS__)
#define OW_COUNT(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, count, ...) count
#define OW_CASES_1(body, dtype) AT_DISPATCH_CASE(dtype, body)
#define OW_CASES_2(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_1(body, __VA_ARGS__)
#define OW_CASES_3(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_2(body, __VA_ARGS__)
#define OW_CASES_4(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_3(body, __VA_ARGS__)
#define OW_CASES_5(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_4(body, __VA_ARGS__)
#define OW_CASES_6(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_5(body, __VA_ARGS__)
#define OW_CASES_7(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_6(body, __VA_ARGS__)
#define OW_CASES_8(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_7(body, __VA_ARGS__)
#define OW_CASES_9(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_8(body, __VA_ARGS__)
#define OW_CASES_10(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_9(body, __VA_ARGS__)
#define OW_CASES_11(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_10(body, __VA_ARGS__)
#define OW_CASES_12(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_11(body, __VA_ARGS__)
#define OW_CASES_13(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_12(body, __VA_ARGS__)
#define OW_CASES_14(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_13(body, __VA_ARGS__)
#define OW_CASES_15(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_14(body, __VA_ARGS__)
#define OW_CASES_16(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_15(body, __VA_ARGS__)
#define OW_CASES_17(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_16(body, __VA_ARGS__)
#define OW_CASES_18(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_17(body, __VA_ARGS__)
#define OW_CASES_19(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_18(body, __VA_ARGS__)
#define OW_CASES_20(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_19(body, __VA_ARGS__)
#define OW_CASES_21(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_20(body, __VA_ARGS__)
#define OW_CASES_22(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_21(body, __VA_ARGS__)
#define OW_CASES_23(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_22(body, __VA_ARGS__)
#define OW_CASES_24(body, dtype, ...) AT_DISPATCH_CASE(dtype, body) OW_CASES_23(body, __VA_ARGS__)
// clang-format on
