// Where a field crosses its level between two neighbouring values.
#pragma once

namespace crossing {

template <typename T>
OW_INLINE bool is_finite(T value) {
    return value - value == 0;
}

// Where the level lies between a (0) and b (1). If only one end is finite, the crossing is at that end.
template <typename T>
OW_INLINE T fraction(T a, T b, T level) {
    if (is_finite(b - a)) return (level - a) / (b - a);
    if (is_finite(a) && is_finite(b)) return (level / 2 - a / 2) / (b / 2 - a / 2);
    return is_finite(a) ? T(0) : is_finite(b) ? T(1) : T(0.5);
}

}  // namespace crossing
