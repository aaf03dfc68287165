#pragma once

namespace shapes {
struct Extent {
    int rows, columns;
};
}  // namespace shapes

struct Base {
    short first;
};

template <typename T>
struct Job : Base {
    static constexpr int unused = 3;
    using Value = T;

    const T* __restrict__ x;
    char tag = 'a';
    shapes::Extent extent;
    float3 shift;
    int64_t steps[2];
    T* out;

    __device__ int count() const { return extent.rows * extent.columns; }
};
