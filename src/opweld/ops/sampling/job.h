// One cloud's part of a kernel's arguments.
#pragma once

#include "rules.h"

namespace sampling {

__device__ __forceinline__ Point point_of(float4 p) { return {p.x, p.y, p.z}; }

// The index of a cloud's first sample. `check_starts` has asserted that it is in range.
__device__ __forceinline__ int start_of(const int64_t* starts, int which, Span cloud) {
    return starts ? max(min(int(starts[which]), cloud.length - 1), 0) : 0;
}

struct Job {
    const float* points;
    float* nearest;  // may be null
    int32_t* idx;
    int length, samples, lanes, rules;
    int start, first_index, filler;
    float ceiling;  // where distances start if `nearest` is null

    __device__ __forceinline__ Job(const float* points, Span cloud, int32_t* idx, Span result, int start,
                                   int lanes, int rules, float ceiling, float* nearest)
        : points(points + 3 * cloud.begin),
          nearest(nearest ? nearest + cloud.begin : nullptr),
          idx(idx + result.begin),
          length(cloud.length),
          samples(result.length),
          lanes(lanes),
          rules(rules),
          start(start),
          first_index(rules & kGlobal ? int(cloud.begin) : 0),
          filler(no_sample(cloud, rules)),
          ceiling(ceiling) {}

    // The starting point. If it is not finite, sampling starts at the first point that is.
    __device__ __forceinline__ Point first_point() const {
        return length ? clouds::load_point(points, start) : Point{kInfinity, 0, 0};
    }

    // The point at a place of the result. The clamp guards against results that overlap because of wrong
    // counts.
    __device__ __forceinline__ Point sample(int place) const {
        return clouds::load_point(points, min(max(idx[place] - first_index, 0), length - 1));
    }

    // A point, which may lie past the cloud's end, and its distance before any sample.
    __device__ __forceinline__ float4 load(int index) const {
        const bool wanted = index < length && (index != start || rules & kRepeat);
        const Point p = wanted ? clouds::load_point(points, index) : Point{0, 0, 0};
        const float given = wanted && nearest ? nearest[index] : ceiling;
        return make_float4(p.x, p.y, p.z, wanted ? first_distance(p, given, rules) : kNever);
    }
};

}  // namespace sampling
