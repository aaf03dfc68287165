// How a compiled entry tells the runtime what its parameters are: one code each, worked out by the
// compiler from the entry's type, so that typedefs, macros and templates cannot mislead.
#pragma once

#include "opweld/kernel.h"

struct CUstream_st;
struct CUtensorMap_st;
struct __nv_fp8x2_e4m3;
struct __nv_fp8x2_e5m2;
struct __nv_fp8x4_e4m3;
struct __nv_fp8x4_e5m2;

namespace ow::abi {

// Wheels of every earlier version must go on running. So what built code shares with the runtime only grows:
// add members at the end of a table or an enum, and raise this number with each addition.
constexpr int version = 5;

enum class Kind : unsigned {
    unsupported,
    scalar,
    pointer,
    tensor,
    ragged,
    list,
    optional,
    random,
    tensor_map,
    structure,
    field_offset
};
enum class Number : unsigned { other, any, boolean, signed_int, unsigned_int, floating, bfloat, e4m3, e5m2 };

// Bits 0-3 kind, 4-7 number, 8-11 bytes of a number, 12 const, 16-23 rank, 24-31 a pointee's alignment.
// A structure has its size in bits 16-31, and a number if it is a vector or an array of those. Where its
// fields are known they follow it, each as an offset (bits 16-31 again) and then its own code.
struct Parameter {
    unsigned code;

    OW_INLINE constexpr Kind kind() const { return Kind(code & 15); }
    OW_INLINE constexpr Number number() const { return Number(code >> 4 & 15); }
    OW_INLINE constexpr int bytes() const { return code >> 8 & 15; }
    OW_INLINE constexpr bool is_const() const { return code >> 12 & 1; }
    OW_INLINE constexpr int rank() const { return code >> 16 & 255; }
    OW_INLINE constexpr unsigned alignment() const { return code >> 24; }
    OW_INLINE constexpr int size() const { return code >> 16; }
};

template <unsigned Value>
struct Code {
    static constexpr unsigned code = Value;
};

template <typename T, bool = __is_enum(T)>
struct Scalar : Code<0> {};
template <typename T>
struct Scalar<T, true> : Scalar<__underlying_type(T)> {};

#define OW_SCALAR(type, number, bytes) \
    template <>                        \
    struct Scalar<type, false> : Code<unsigned(Number::number) << 4 | bytes << 8> {};
OW_SCALAR(bool, boolean, 1)
OW_SCALAR(char, signed_int, 1)
OW_SCALAR(signed char, signed_int, 1)
OW_SCALAR(short, signed_int, 2)
OW_SCALAR(int, signed_int, 4)
OW_SCALAR(long, signed_int, 8)
OW_SCALAR(long long, signed_int, 8)
OW_SCALAR(unsigned char, unsigned_int, 1)
OW_SCALAR(unsigned short, unsigned_int, 2)
OW_SCALAR(unsigned, unsigned_int, 4)
OW_SCALAR(unsigned long, unsigned_int, 8)
OW_SCALAR(unsigned long long, unsigned_int, 8)
OW_SCALAR(__half, floating, 2)
OW_SCALAR(__nv_bfloat16, bfloat, 2)
OW_SCALAR(__nv_fp8_e4m3, e4m3, 1)
OW_SCALAR(__nv_fp8_e5m2, e5m2, 1)
OW_SCALAR(float, floating, 4)
OW_SCALAR(double, floating, 8)
#undef OW_SCALAR

// What a pointer or view points at. A struct with a member x (float4, __half2) counts as its x.
template <typename T, typename = void>
struct Element : Scalar<T> {};
template <typename T>
struct Element<T, decltype(void(sizeof(T::x)))> : Scalar<decltype(T::x)> {};
template <>
struct Element<__nv_fp8x2_e4m3> : Scalar<__nv_fp8_e4m3> {};
template <>
struct Element<__nv_fp8x4_e4m3> : Scalar<__nv_fp8_e4m3> {};
template <>
struct Element<__nv_fp8x2_e5m2> : Scalar<__nv_fp8_e5m2> {};
template <>
struct Element<__nv_fp8x4_e5m2> : Scalar<__nv_fp8_e5m2> {};

template <typename T>
struct Pointee : Code<Element<T>::code | (alignof(T) < 128 ? unsigned(alignof(T)) : 128u) << 24> {};
template <>
struct Pointee<void> : Code<unsigned(Number::any) << 4 | 1 << 24> {};
template <>
struct Pointee<CUstream_st> : Code<1 << 24> {};  // only None fits: the current stream
template <typename T>
struct Pointee<const T> : Code<Pointee<T>::code | 1 << 12> {};
template <typename T>
struct Pointee<volatile T> : Pointee<T> {};
template <typename T>
struct Pointee<const volatile T> : Pointee<const T> {};

// A view's strides count elements, so its type must be a plain number, not a vector.
template <typename T>
struct Viewed : Code<Scalar<T>::code | 1 << 24> {};
template <typename T>
struct Viewed<const T> : Code<Viewed<T>::code | 1 << 12> {};

// The number that a struct such as float3 is made of; 0 for any other.
template <typename T, typename = void>
struct Lanes : Code<0> {};
template <typename T>
struct Lanes<T, decltype(void(sizeof(T::x)))>
    : Code<sizeof(T) <= 4 * sizeof(T::x) ? Scalar<decltype(T::x)>::code : 0> {};
template <typename T, size_t Count>
struct Lanes<T[Count], void> : Scalar<T> {};
template <typename T, size_t Rows, size_t Count>
struct Lanes<T[Rows][Count], void> : Lanes<T[Count]> {};

template <typename T>
struct Structure
    : Code<sizeof(T) < 65536 ? unsigned(Kind::structure) | Lanes<T>::code | unsigned(sizeof(T) << 16) : 0> {};

template <typename T, bool = !Scalar<T>::code && (__is_class(T) || __is_union(T))>
struct Value : Code<Scalar<T>::code ? unsigned(Kind::scalar) | Scalar<T>::code : 0> {};
template <typename T>
struct Value<T, true> : Code<__is_trivially_copyable(T) || Lanes<T>::code ? Structure<T>::code : 0> {};

template <typename T>
struct Describe : Value<T> {};
template <typename T>
struct Describe<T*> : Code<unsigned(Kind::pointer) | Pointee<T>::code> {};
template <typename T>
struct Describe<T* __restrict__> : Describe<T*> {};
template <typename T, int Rank>
struct Describe<Tensor<T, Rank>> : Code<unsigned(Kind::tensor) | Viewed<T>::code | Rank << 16> {};
template <typename T>
struct Describe<Ragged<T>> : Code<unsigned(Kind::ragged) | Viewed<T>::code> {};
template <typename T>
struct Describe<TensorList<T>> : Code<unsigned(Kind::list) | Viewed<T>::code> {};
template <typename T>
struct Describe<Optional<T>> : Code<Scalar<T>::code ? unsigned(Kind::optional) | Scalar<T>::code : 0> {};
template <>
struct Describe<Random> : Code<unsigned(Kind::random) | 1 << 12 | 8 << 24> {};
template <>
struct Describe<CUtensorMap_st> : Code<unsigned(Kind::tensor_map) | unsigned(Number::any) << 4 | 16 << 24> {};
template <typename T, size_t Count>
struct Describe<T[Count]> : Structure<T[Count]> {};
template <typename T>
struct Describe<const T&> : Describe<T> {};

template <unsigned... Code>
struct Codes {
    static constexpr int count = sizeof...(Code);
};

template <typename>
struct Table;
template <unsigned... Code>
struct Table<Codes<Code...>> {
    static constexpr unsigned codes[] = {Code..., 0};
};

// The codes of the fields of parameter number Index. source/structs.py specialises it; see opweld/fields.h.
template <int Index, typename T, typename = void>
struct Fields {
    using ow_Codes = Codes<>;  // no macro of the source has this name
};
template <int Index, typename T>
struct Fields<Index, const T&, void> : Fields<Index, T> {};

template <int Index, typename Done, typename More, typename... P>
struct Gather;
template <int Index, unsigned... Done, unsigned... More>
struct Gather<Index, Codes<Done...>, Codes<More...>> {
    using type = Codes<Done..., More...>;
};
template <int Index, unsigned... Done, unsigned... More, typename Next, typename... P>
struct Gather<Index, Codes<Done...>, Codes<More...>, Next, P...>
    : Gather<Index + 1, Codes<Done..., More..., Describe<Next>::code>, typename Fields<Index, Next>::ow_Codes,
             P...> {};

template <typename... P>
using CodesOf = typename Gather<0, Codes<>, Codes<>, P...>::type;

// decltype(codes_of(&entry)) is Codes<those of its parameters>.
template <typename Result, typename... P>
OW_INLINE CodesOf<P...> codes_of(Result (*)(P...)) {
    return {};
}

#ifdef __CUDACC_RTC__
// NVRTC hands back this variable's mangled name, which spells the codes out.
template <typename>
__device__ char described;
#endif

}  // namespace ow::abi
