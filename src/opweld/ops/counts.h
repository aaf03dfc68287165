// Checking the lengths of a batch's clouds, on the CPU.
#pragma once

#include <stdexcept>
#include <string>

namespace counts {

inline int64_t length_of(const int32_t* counts, int64_t cloud) { return counts[cloud]; }
inline int64_t length_of(const int64_t* offsets, int64_t cloud) {
    return offsets[cloud + 1] - offsets[cloud];
}

// Throws unless the clouds' lengths add up to `rows`. The message begins with `prefix`.
template <typename Bound>
void check(const Bound* bounds, int64_t clouds, int64_t rows, const char* prefix) {
    int64_t left = rows;
    for (int64_t cloud = 0; cloud < clouds && left >= 0; ++cloud) {
        const int64_t length = length_of(bounds, cloud);
        left = length < 0 ? -1 : left - length;
    }
    if (left == 0) return;
    std::string message = prefix + std::to_string(rows) + " rows, got [";
    for (int64_t cloud = 0; cloud < clouds; ++cloud)
        message += (cloud ? ", " : "") + std::to_string(length_of(bounds, cloud));
    throw std::invalid_argument(message + "]");
}

}  // namespace counts
