// How a compiled entry tells the runtime what its parameters are: one code each, worked out by the
// compiler from the entry's type, so that typedefs, macros and templates cannot mislead.
#pragma once

#include "opweld/kernel.h"

struct CUstream_st;

namespace ow::abi {

// Wheels of every earlier version must go on running. So what built code shares with the runtime only grows:
// add members at the end of a table or an enum, and raise this number with each addition.
constexpr int version = 4;

enum class Kind : unsigned { unsupported, scalar, pointer, tensor, ragged };
enum class Number : unsigned { other, any, boolean, signed_int, unsigned_int, floating, bfloat };

// Bits 0-3 kind, 4-7 number, 8-11 bytes of a number, 12 const, 16-23 rank, 24-31 a pointee's alignment.
struct Parameter {
    unsigned code;

    OW_INLINE constexpr Kind kind() const { return Kind(code & 15); }
    OW_INLINE constexpr Number number() const { return Number(code >> 4 & 15); }
    OW_INLINE constexpr int bytes() const { return code >> 8 & 15; }
    OW_INLINE constexpr bool is_const() const { return code >> 12 & 1; }
    OW_INLINE constexpr int rank() const { return code >> 16 & 255; }
    OW_INLINE constexpr unsigned alignment() const { return code >> 24; }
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
OW_SCALAR(float, floating, 4)
OW_SCALAR(double, floating, 8)
#undef OW_SCALAR

// What a pointer or view points at. A struct with a member x (float4, __half2) counts as its x.
template <typename T, typename = void>
struct Element : Scalar<T> {};
template <typename T>
struct Element<T, decltype(void(sizeof(T::x)))> : Scalar<decltype(T::x)> {};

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

// A view steps by whole elements, so it takes numbers alone, never vectors of them.
template <typename T>
struct Viewed : Code<Scalar<T>::code | 1 << 24> {};
template <typename T>
struct Viewed<const T> : Code<Viewed<T>::code | 1 << 12> {};

template <typename T>
struct Describe : Code<Scalar<T>::code ? unsigned(Kind::scalar) | Scalar<T>::code : 0> {};
template <typename T>
struct Describe<T*> : Code<unsigned(Kind::pointer) | Pointee<T>::code> {};
template <typename T>
struct Describe<T* __restrict__> : Describe<T*> {};
template <typename T, int Rank>
struct Describe<Tensor<T, Rank>> : Code<unsigned(Kind::tensor) | Viewed<T>::code | Rank << 16> {};
template <typename T>
struct Describe<Ragged<T>> : Code<unsigned(Kind::ragged) | Viewed<T>::code> {};
template <typename T>
struct Describe<const T&> : Describe<T> {};

template <unsigned... Code>
struct Codes {};

// decltype(codes_of(&entry)) is Codes<one code a parameter>.
template <typename Result, typename... P>
OW_INLINE Codes<Describe<P>::code...> codes_of(Result (*)(P...)) {
    return {};
}

#ifdef __CUDACC_RTC__
// NVRTC hands back this variable's mangled name, which spells the codes out.
template <typename>
__device__ char described;
#endif

}  // namespace ow::abi
