// The order of a radix sort.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../opweld/device/base.h"

namespace ow::libraries {

// An unsigned number that sorts as bits [begin, end) of the key do. The two zeros are equal, and a NaN
// lies beyond the infinity of its sign.
template <typename Key>
OW_BUILTIN auto radix_key(const Key& key, bool descending, int begin, int end) {
    static_assert(std::is_convertible_v<Key, double> && sizeof(Key) <= 8,
                  "on the CPU a radix sort takes numbers of at most 64 bits as keys");
    using Bits = std::conditional_t<(sizeof(Key) > 4), uint64_t, uint32_t>;
    constexpr Bits sign = Bits(1) << (8 * sizeof(Key) - 1);
    Bits bits = 0;
    __builtin_memcpy(&bits, &key, sizeof key);
    if constexpr (!std::is_integral_v<Key>)
        bits = bits > sign ? ~bits : bits | sign;
    else if constexpr (std::is_signed_v<Key>)
        bits ^= sign;
    if (end <= begin) return Bits(0);
    return Bits((descending ? ~bits : bits) >> begin & ~Bits(0) >> (8 * sizeof(Bits) - (end - begin)));
}

}  // namespace ow::libraries
