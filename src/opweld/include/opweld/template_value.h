// Checks that a template parameter can hold its value, whatever typedef or macro spells its type.
// The entry is named once more, with an object for each number, and converting that tells it the type.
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

// Where the objects will not do, as for an `auto` parameter, the second overload is taken.
#define OW_CHECK_TEMPLATE_VALUES(...)                                          \
    template <typename ow_Later>                                               \
    OW_INLINE auto ow_check_values(ow_Later) -> decltype(void(__VA_ARGS__)) {} \
    OW_INLINE void ow_check_values(...) {}                                     \
    using ow_CheckedValues = decltype(ow_check_values(0));
