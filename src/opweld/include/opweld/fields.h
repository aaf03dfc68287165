// Tells the runtime the fields of a struct parameter. Their names are scanned from the source; their places
// and types are the compiler's. A struct that lacks one of the names stays without fields.
#pragma once

#include "opweld/abi.h"

namespace ow::abi {

// This header comes after the source's macros, which may have any short name.
template <typename ow_Type>
struct Field : Describe<ow_Type> {};
template <typename ow_Type>
struct Field<const ow_Type> : Describe<ow_Type> {};

}  // namespace ow::abi

#if defined(__CUDACC_RTC__)
#define OW_OFFSET(path) __INTADDR__(&((ow_Struct*)0)->path)
#else
#pragma GCC diagnostic ignored "-Winvalid-offsetof"
#define OW_OFFSET(path) __builtin_offsetof(ow_Struct, path)
#endif

#define OW_HAS(path) void(&((ow_Struct*)0)->path)
#define OW_FIELD(path)                                                         \
    unsigned(::ow::abi::Kind::field_offset) | unsigned(OW_OFFSET(path)) << 16, \
        ::ow::abi::Field<decltype(((ow_Struct*)0)->path)>::code

// OW_FIELDS(2, (OW_HAS(a), OW_HAS(b.c)), OW_FIELD(a), OW_FIELD(b.c))
#define OW_FIELDS(index, has, ...)                           \
    template <typename ow_Struct>                            \
    struct ow::abi::Fields<index, ow_Struct, decltype has> { \
        using ow_Codes = ::ow::abi::Codes<__VA_ARGS__>;      \
    };
