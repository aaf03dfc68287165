// cuda::std::numeric_limits, which unlike the standard's knows CUDA's halves.
#pragma once

#include <limits>

#include "../cuda_bf16.h"
#include "standard.h"

namespace cuda::std {

template <typename T>
struct numeric_limits : ::std::numeric_limits<T> {};

#define OW_LIMITS(Half, fraction, infinite)                                                \
    template <>                                                                            \
    struct numeric_limits<Half> {                                                          \
        static constexpr bool is_specialized = true, is_signed = true, is_integer = false; \
        static constexpr bool has_infinity = true, has_quiet_NaN = true;                   \
        static constexpr int digits = fraction + 1;                                        \
        static constexpr Half min() { return Half::Raw{1 << fraction}; }                   \
        static constexpr Half max() { return Half::Raw{infinite - 1}; }                    \
        static constexpr Half lowest() { return Half::Raw{0x8000 | (infinite - 1)}; }      \
        static constexpr Half epsilon() {                                                  \
            return Half::Raw{((infinite >> (fraction + 1)) - fraction) << fraction};       \
        }                                                                                  \
        static constexpr Half denorm_min() { return Half::Raw{1}; }                        \
        static constexpr Half infinity() { return Half::Raw{infinite}; }                   \
        static constexpr Half quiet_NaN() { return Half::Raw{0x7fff}; }                    \
    };
OW_LIMITS(__half, 10, 0x7c00)
OW_LIMITS(__nv_bfloat16, 7, 0x7f80)
#undef OW_LIMITS

}  // namespace cuda::std
