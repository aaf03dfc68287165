// The function objects that libcu++, Thrust and CUB share. With no type given, each takes any.
#pragma once

#include <type_traits>

namespace ow::functors {

#define OW_FUNCTOR(name, Result, result)                                             \
    template <typename T = void>                                                     \
    struct name {                                                                    \
        constexpr Result operator()(const T& a, const T& b) const { return result; } \
    };                                                                               \
    template <>                                                                      \
    struct name<void> {                                                              \
        template <typename Left, typename Right>                                     \
        constexpr auto operator()(const Left& a, const Right& b) const {             \
            return result;                                                           \
        }                                                                            \
    };
OW_FUNCTOR(plus, T, a + b)
OW_FUNCTOR(minimum, T, b < a ? b : a)
OW_FUNCTOR(maximum, T, a < b ? b : a)
OW_FUNCTOR(less, bool, a < b)
OW_FUNCTOR(equal_to, bool, a == b)
#undef OW_FUNCTOR

struct identity {
    template <typename T>
    constexpr T&& operator()(T&& value) const {
        return static_cast<T&&>(value);
    }
};

}  // namespace ow::functors
