// Checks that a template parameter can hold its value, whatever typedef or macro spells its type. The entry
// is named a second time with a wrapper object in place of each number. The compiler converts the wrapper to
// the parameter's type, and the conversion does the check.
#pragma once

#include "opweld/kernel.h"

#define OW_TEMPLATE_VALUE(index, value, exists)                                                       \
    template <typename>                                                                               \
    struct ow_value_##index {                                                                         \
        template <typename T, typename = decltype(T(0) < T(0))>                                       \
        OW_INLINE constexpr operator T() const {                                                      \
            static_assert(                                                                            \
                exists && decltype(value)(T(value)) == (value) && (T(value) > T(0)) == ((value) > 0), \
                "no room for template argument " #index);                                             \
            return T(value);                                                                          \
        }                                                                                             \
    };

// If a wrapper cannot be converted, as for an `auto` parameter, the second overload skips the check.
#define OW_CHECK_TEMPLATE_VALUES(...)                                          \
    template <typename ow_Later>                                               \
    OW_INLINE auto ow_check_values(ow_Later) -> decltype(void(__VA_ARGS__)) {} \
    OW_INLINE void ow_check_values(...) {}                                     \
    using ow_CheckedValues = decltype(ow_check_values(0));
