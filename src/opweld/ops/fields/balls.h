// The terms of a metaball field, for CUDA and for the CPU. A 3-D field is a stack of images, and a 2-D field
// has a depth of 1. A ball has `Axes` coordinates, then its radius.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace balls {

constexpr double kSoftening = 0.1;

// A ball, relative to one image. `least` is the denominator of its term at (x, y).
template <typename Number>
struct alignas(16) Ball {
    Number x, y, r2, least, r, dz;

    // Division is the slowest step, so two terms share one: a/b + c/d = (ad + cb) / bd. That cannot overflow
    // if both balls pass this test, which NaN fails.
    OW_INLINE bool is_moderate() const {
        const Number most = 1e8f;
        return x <= most && x >= -most && y <= most && y >= -most && r2 <= most * most &&
               least <= most * most;
    }
};

// For k >= count, a ball that adds nothing.
template <int Axes, typename T>
OW_INLINE Ball<ow::acc_t<T>> ball_at(const T* balls, int64_t k, int64_t count, int z) {
    using Number = ow::acc_t<T>;
    if (k >= count) return {0, 0, 0, Number(kSoftening), 0, 0};
    const T* row = balls + (Axes + 1) * k;
    const Number r = Number(row[Axes]), dz = Axes == 3 ? Number(z) - Number(row[2]) : 0;
    return {Number(row[0]), Number(row[1]), r * r, dz * dz + Number(kSoftening), r, dz};
}

// The gradient is summed in strips of STRIP rows. The strips of a field are divided into `parts`, and each
// part writes its own partial sums for each ball.
struct Strips {
    int depth, height, width;
    int64_t parts;

    OW_INLINE int down() const { return (height + STRIP - 1) / STRIP; }
    OW_INLINE int64_t first(int64_t part) const { return part * (int64_t(depth) * down()) / parts; }
};

}  // namespace balls
