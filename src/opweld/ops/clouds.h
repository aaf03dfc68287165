// Distances, and finding a cloud in its batch, for every point-cloud kernel in CUDA and in plain C++.
// `_clouds.py` is the Python side.
#pragma once

#ifdef __CUDACC__
#define CLOUDS_INLINE __device__ __forceinline__
#else
#define CLOUDS_INLINE inline
#endif

namespace clouds {

template <typename T>
struct PointOf {
    T x, y, z;
};
using Point = PointOf<float>;

template <typename T>
CLOUDS_INLINE PointOf<T> load_point(const T* points, int64_t i) {
    return {points[3 * i], points[3 * i + 1], points[3 * i + 2]};
}

// The order of the roundings is part of every operator's result: it is why all devices agree bit for bit.
// Each step is monotonic, so the distance to a box never exceeds the distance to a point inside it.
CLOUDS_INLINE float squared_length(float dx, float dy, float dz) {
#ifdef __CUDA_ARCH__
    return __fmaf_rn(dz, dz, __fmaf_rn(dx, dx, __fmul_rn(dy, dy)));
#else
    return __builtin_fmaf(dz, dz, __builtin_fmaf(dx, dx, dy * dy));
#endif
}

CLOUDS_INLINE float squared_distance(Point a, Point b) {
    return squared_length(a.x - b.x, a.y - b.y, a.z - b.z);
}

// With a float64 point, the differences are taken before anything is rounded.
template <typename U, typename V>
CLOUDS_INLINE float squared_distance(PointOf<U> a, PointOf<V> b) {
    return squared_length(float(a.x - b.x), float(a.y - b.y), float(a.z - b.z));
}

// In more dimensions each further difference is added in turn, so a partial sum never exceeds the total.
CLOUDS_INLINE float add_square(float sum, float difference) {
#ifdef __CUDA_ARCH__
    return __fmaf_rn(difference, difference, sum);
#else
    return __builtin_fmaf(difference, difference, sum);
#endif
}

// For four coordinates at once: any type with x, y, z and w.
template <typename Quad>
CLOUDS_INLINE float add_squares(float sum, Quad a, Quad b) {
    return add_square(add_square(add_square(add_square(sum, a.x - b.x), a.y - b.y), a.z - b.z), a.w - b.w);
}

// Zero times a coordinate is NaN unless the coordinate is finite.
CLOUDS_INLINE bool is_finite(Point p) { return p.x * 0.0f + p.y * 0.0f + p.z * 0.0f == 0.0f; }

// One cloud: rows [begin, begin + length) of the batch's points.
struct Span {
    int64_t begin;
    int length;
};

// A batch reaches a kernel as `bounds` and `size`:
//
//   layout   bounds                        size
//   dense    null                          the points in each cloud
//   ragged   int64 offsets, clouds + 1     the points in all
//   stacked  int32 counts, one per cloud   the points in all
//
// So no cloud is longer than `size`. A kernel that takes stacked batches is a template on the type of
// `bounds`. On a GPU the bounds are not checked, so a span is clamped to the rows that exist.
CLOUDS_INLINE Span span_within(int64_t begin, int64_t end, int size) {
    begin = begin < 0 ? 0 : begin > size ? size : begin;
    end = end < begin ? begin : end > size ? size : end;
    return {begin, int(end - begin)};
}

CLOUDS_INLINE Span span_of(const int64_t* offsets, int size, int cloud) {
    if (!offsets) return {int64_t(cloud) * size, size};
    return span_within(offsets[cloud], offsets[cloud + 1], size);
}

CLOUDS_INLINE Span span_of(const int32_t* counts, int size, int cloud) {
    if (!counts) return {int64_t(cloud) * size, size};
    int64_t begin = 0;
    for (int earlier = 0; earlier < cloud; ++earlier) begin += counts[earlier] > 0 ? counts[earlier] : 0;
    return span_within(begin, begin + counts[cloud], size);
}

// Which of `count` clouds holds a row. A row past the last cloud's end counts as the last cloud's.
CLOUDS_INLINE int cloud_of(const int64_t* offsets, int size, int count, int64_t row) {
    if (!offsets) return row >> 32 ? int(row / size) : int(uint32_t(row) / uint32_t(size));
    int low = 0, high = count - 1;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (offsets[middle + 1] <= row) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

CLOUDS_INLINE int cloud_of(const int32_t* counts, int size, int count, int64_t row) {
    if (!counts) return cloud_of(static_cast<const int64_t*>(nullptr), size, count, row);
    int cloud = 0;
    for (; cloud < count - 1 && row >= counts[cloud]; ++cloud) row -= counts[cloud] > 0 ? counts[cloud] : 0;
    return cloud;
}

}  // namespace clouds
