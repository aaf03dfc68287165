// Where a field crosses its level between two neighbouring values.
#pragma once

namespace crossing {

template <typename T>
OW_INLINE bool is_finite(T value) {
    return value - value == 0;
}

// How far from a to b the level lies. An end that is not finite pushes it to the other.
template <typename T>
OW_INLINE T fraction(T a, T b, T level) {
    if (is_finite(b - a)) return (level - a) / (b - a);
    if (is_finite(a) && is_finite(b)) return (level / 2 - a / 2) / (b / 2 - a / 2);
    return is_finite(a) ? T(0) : is_finite(b) ? T(1) : T(0.5);
}

}  // namespace crossing
