// AT_DISPATCH_*: runs a lambda with `scalar_t` naming a tensor's element type. The macros for a family of
// dtypes and some more, such as AT_DISPATCH_ALL_TYPES_AND2, are made from these for each source that names
// one.
#pragma once

#include "opweld/aten/dispatch.h"
#include "opweld/light/types.h"

#define AT_DISPATCH_SWITCH(dtype, name, ...)                                                   \
    [&] {                                                                                      \
        const ::c10::ScalarType ow_dtype = dtype;                                              \
        switch (ow_dtype) {                                                                    \
            __VA_ARGS__                                                                        \
            default:                                                                           \
                ::ow::extension::fail(::ow::extension::Fault::not_implemented, "", "\"", name, \
                                      "\" not implemented for '", ow_dtype, "'");              \
        }                                                                                      \
    }()

#define OW_CASE(alias, dtype, ...)                              \
    case dtype: {                                               \
        using alias = ::c10::impl::ScalarTypeToCPPTypeT<dtype>; \
        return __VA_ARGS__();                                   \
    }
#define AT_DISPATCH_CASE(dtype, ...) OW_CASE(scalar_t, dtype, __VA_ARGS__)

// clang-format off
#define AT_DISPATCH_CASE_FLOATING_TYPES(...) \
    AT_DISPATCH_CASE(::c10::kDouble, __VA_ARGS__) AT_DISPATCH_CASE(::c10::kFloat, __VA_ARGS__)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...) \
    AT_DISPATCH_CASE(::c10::kByte, __VA_ARGS__) AT_DISPATCH_CASE(::c10::kChar, __VA_ARGS__) \
    AT_DISPATCH_CASE(::c10::kShort, __VA_ARGS__) AT_DISPATCH_CASE(::c10::kInt, __VA_ARGS__) \
    AT_DISPATCH_CASE(::c10::kLong, __VA_ARGS__)
#define AT_DISPATCH_CASE_ALL_TYPES(...) \
    AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__) AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__)
#define AT_DISPATCH_CASE_REDUCED_FLOATING_TYPES(...) \
    AT_DISPATCH_CASE(::c10::kHalf, __VA_ARGS__) AT_DISPATCH_CASE(::c10::kBFloat16, __VA_ARGS__)
#define AT_DISPATCH_CASE_COMPLEX_TYPES(...) \
    AT_DISPATCH_CASE(::c10::kComplexDouble, __VA_ARGS__) AT_DISPATCH_CASE(::c10::kComplexFloat, __VA_ARGS__)
#define AT_DISPATCH_CASE_FLOATING_AND_COMPLEX_TYPES(...) \
    AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE_COMPLEX_TYPES(__VA_ARGS__)
#define AT_DISPATCH_CASE_ALL_TYPES_AND_COMPLEX(...) \
    AT_DISPATCH_CASE_ALL_TYPES(__VA_ARGS__) AT_DISPATCH_CASE_COMPLEX_TYPES(__VA_ARGS__)

#define AT_DISPATCH_INDEX_TYPES(dtype, name, ...) \
    AT_DISPATCH_SWITCH(dtype, name, OW_CASE(index_t, ::c10::kInt, __VA_ARGS__) OW_CASE(index_t, ::c10::kLong, __VA_ARGS__))

// Each applies `_` to pairs of a C++ type and the name of its dtype.
#define AT_FORALL_INT_TYPES(_) _(uint8_t, Byte) _(int8_t, Char) _(int16_t, Short) _(int, Int) _(int64_t, Long)
#define AT_FORALL_SCALAR_TYPES(_) AT_FORALL_INT_TYPES(_) _(float, Float) _(double, Double)
#define AT_FORALL_SCALAR_TYPES_AND(A, _) AT_FORALL_SCALAR_TYPES(_) OW_TYPE_AND_NAME(A, _)
#define AT_FORALL_SCALAR_TYPES_AND2(A, B, _) AT_FORALL_SCALAR_TYPES_AND(A, _) OW_TYPE_AND_NAME(B, _)
#define AT_FORALL_SCALAR_TYPES_AND3(A, B, C, _) AT_FORALL_SCALAR_TYPES_AND2(A, B, _) OW_TYPE_AND_NAME(C, _)
#define OW_TYPE_AND_NAME(Name, _) _(::c10::impl::ScalarTypeToCPPTypeT<::c10::ScalarType::Name>, Name)
// clang-format on

namespace at {

template <typename T>
struct OpMathType {
    using type = std::conditional_t<std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>, float, T>;
};
template <int Exponent, bool HasInfinity, bool HasNegativeZero>
struct OpMathType<Float8<Exponent, HasInfinity, HasNegativeZero>> {
    using type = float;
};
template <typename T>
struct OpMathType<c10::complex<T>> {
    using type = c10::complex<typename OpMathType<T>::type>;
};
template <typename T>
using opmath_type = typename OpMathType<T>::type;

constexpr ScalarType toOpMathType(ScalarType dtype) {
    return isReducedFloatingType(dtype) ? kFloat : dtype == kComplexHalf ? kComplexFloat : dtype;
}
constexpr ScalarType toAccumulateType(ScalarType dtype, bool on_gpu) {
    if (isIntegralType(dtype)) return kLong;
    if (!on_gpu && (dtype == kFloat || dtype == kComplexFloat))
        return dtype == kFloat ? kDouble : kComplexDouble;
    return toOpMathType(dtype);
}

template <typename T, bool OnGpu>
using acc_type =
    std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, int64_t,
                       std::conditional_t<std::is_same_v<T, float> && !OnGpu, double,
                                          std::conditional_t<std::is_same_v<T, c10::complex<float>> && !OnGpu,
                                                             c10::complex<double>, opmath_type<T>>>>;
template <typename T, bool OnGpu>
struct AccumulateType {
    using type = acc_type<T, OnGpu>;
};

}  // namespace at
