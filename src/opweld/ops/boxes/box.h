// A box seen from above, and a bounding disc that cheaply rules out most overlaps. For CUDA and plain C++.
//
// Geometry is in float64, and is built without automatic fused multiply-adds (`arguments.py`). The sine and
// cosine are computed here too, so every device gives the same bits.
#pragma once

#include <cmath>

#include "../clouds.h"

namespace boxes {

// The rule for overlaps, as in `arguments.py`.
constexpr int kExact = 0;
constexpr int kMargin = 1;   // OpenPCDet's: a corner counts if it is within a margin of the other box
constexpr int kUpright = 2;  // OpenPCDet's, with headings ignored

template <int Rule>
constexpr double kCornerMargin = Rule == kMargin ? 0.01 : 0;

// `Real` is a number, or a vector of them.
template <typename Real>
CLOUDS_INLINE Real lower(Real a, Real b) {
    return a < b ? a : b;
}

template <typename Real>
CLOUDS_INLINE Real higher(Real a, Real b) {
    return a > b ? a : b;
}

template <typename Real>
CLOUDS_INLINE Real magnitude(Real x) {
    return higher(x, -x);
}
CLOUDS_INLINE double magnitude(double x) { return fabs(x); }
CLOUDS_INLINE float magnitude(float x) { return fabsf(x); }

template <typename Real>
struct alignas(sizeof(Real) > 16 ? sizeof(Real) : 16) FootprintOf {
    Real x, y, cos, sin, half_x, half_y;

    CLOUDS_INLINE Real area() const { return 4 * half_x * half_y; }
};
using Footprint = FootprintOf<double>;

// The Taylor series of the cosine from term `Power` = 0, and of sin(x) / x from 1.
template <int Power>
CLOUDS_INLINE double series(double squared) {
    if constexpr (Power >= 16) {
        return 1;
    } else {
        return fma(squared * (-1.0 / ((Power + 1) * (Power + 2))), series<Power + 2>(squared), 1.0);
    }
}

CLOUDS_INLINE void set_heading(double heading, Footprint& box) {
    if (!(fabs(heading) < 1e15)) {  // the two-term range reduction below is not exact enough
        box.cos = cos(heading), box.sin = sin(heading);
        return;
    }
    const double quarters = rint(heading * 0.6366197723675814);
    const double rest = fma(quarters, -6.123233995736766e-17, fma(quarters, -1.5707963267948966, heading));
    const double c = series<0>(rest * rest), s = rest * series<1>(rest * rest);
    const int quadrant = int64_t(quarters) & 3;
    box.cos = quadrant == 0 ? c : quadrant == 1 ? -s : quadrant == 2 ? -c : s;
    box.sin = quadrant == 0 ? s : quadrant == 1 ? c : quadrant == 2 ? -s : -c;
}

// From a row (x, y, z, dx, dy, dz, heading).
template <int Rule, typename T>
CLOUDS_INLINE Footprint footprint_of(const T* row) {
    Footprint box{row[0], row[1], 1, 0, 0.5 * row[3], 0.5 * row[4]};
    if (Rule != kUpright) set_heading(row[6], box);
    return box;
}

CLOUDS_INLINE bool is_finite(const Footprint& box) {
    return box.x * 0 + box.y * 0 + box.cos * 0 + box.area() * 0 == 0;
}

struct Height {
    double z, half;
};

template <typename T>
CLOUDS_INLINE Height height_of(const T* row) {
    return {row[2], 0.5 * row[5]};
}

struct alignas(16) Disc {
    float x, y, radius;
    int index;

    CLOUDS_INLINE bool is_empty() const { return x != x; }
};

// A disc that meets no other, for a box that is not valid.
CLOUDS_INLINE Disc empty_disc(int index) { return {NAN, 0, 0, index}; }

// A float32 disc that contains the given one, despite the rounding here and in `meet`.
CLOUDS_INLINE Disc disc_at(double x, double y, double radius, int index) {
    const float near_x = higher(lower(x, 1e37), -1e37), near_y = higher(lower(y, 1e37), -1e37);
    return {near_x, near_y, float((radius + fabs(x - near_x) + fabs(y - near_y)) * 1.00001 + 1e-18), index};
}

template <typename Real>
CLOUDS_INLINE auto meet(Real x, Real y, Real radius, Disc other) {
    const Real dx = x - other.x, dy = y - other.y, both = radius + other.radius;
    return dx * dx + dy * dy <= both * both;
}

CLOUDS_INLINE bool meet(Disc a, Disc b) { return meet(a.x, a.y, a.radius, b); }

// Boxes whose discs do not meet have at most `share` of the sum of their areas in common.
//
// At most (1 - s / radius) / 2 of a rectangle lies beyond a line at distance s from its centre. So the higher
// the threshold, the smaller the discs: at an IoU of 0.85 they have a twelfth of the radius.
template <int Rule>
CLOUDS_INLINE Disc disc_of(const Footprint& box, double share, int index) {
    if (!is_finite(box) || (Rule != kMargin && !(box.half_x > 0 && box.half_y > 0))) return empty_disc(index);
    if (box.area() < 0) return disc_at(box.x, box.y, INFINITY, index);
    const double w = fabs(box.half_x) + kCornerMargin<Rule>, h = fabs(box.half_y) + kCornerMargin<Rule>;
    const double filled = Rule == kMargin ? box.area() / (4 * w * h) : 1;
    return disc_at(box.x, box.y, sqrt(w * w + h * h) * higher(1 - 2 * share * filled, 1e-9), index);
}

}  // namespace boxes
