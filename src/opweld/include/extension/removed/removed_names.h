// Comes before every file that is built on torch's own headers: the old spellings that they have dropped.
#pragma once

#include "removed_macros.h"

// AT_DISPATCH_*(x.type(), ...) looks here. A template gives way to torch's own overload, where it has one.
namespace detail {
template <typename Type>
auto scalar_type(const Type& type) -> decltype(type.scalarType()) {
    return type.scalarType();
}
}  // namespace detail
