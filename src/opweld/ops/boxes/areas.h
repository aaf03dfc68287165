// The area that two boxes have in common, and the ratios made from it.
#pragma once

#include "box.h"

namespace boxes {

// Box b in the frame of box a, which is then upright and at the origin.
template <typename Real>
CLOUDS_INLINE FootprintOf<Real> seen_from(const FootprintOf<Real>& a, const FootprintOf<Real>& b) {
    const Real dx = b.x - a.x, dy = b.y - a.y, one = Real{} + 1;
    const Real cos = a.cos * b.cos + a.sin * b.sin, sin = a.cos * b.sin - a.sin * b.cos;
    return {dx * a.cos + dy * a.sin, dy * a.cos - dx * a.sin, sin == 0 ? one : cos, sin, b.half_x, b.half_y};
}

// The length shared by two intervals, from their centres' offset and their half lengths.
template <typename Real>
CLOUDS_INLINE Real shared_length(Real offset, Real p, Real q) {
    return higher(lower(2 * lower(p, q), p + q - magnitude(offset)), Real{});
}

// The box, enlarged by the rule's margin.
template <int Rule, typename Real>
CLOUDS_INLINE FootprintOf<Real> widened(FootprintOf<Real> box) {
    if constexpr (Rule == kMargin) {
        box.half_x = magnitude(box.half_x) + kCornerMargin<Rule>;
        box.half_y = magnitude(box.half_y) + kCornerMargin<Rule>;
    }
    return box;
}

// An upper bound of the common area, from each box's overlap with the other's bounding box along its own
// axes. It is zero for boxes that are apart, and exact for parallel ones. Here and below, b is in the frame
// of a.
template <int Rule, typename Real>
CLOUDS_INLINE Real area_bound(const FootprintOf<Real>& a, const FootprintOf<Real>& b) {
    const Real aw = widened<Rule>(a).half_x, ah = widened<Rule>(a).half_y;
    const Real bw = widened<Rule>(b).half_x, bh = widened<Rule>(b).half_y;
    const Real c = magnitude(b.cos), s = magnitude(b.sin);
    return lower(shared_length(b.x, aw, c * bw + s * bh) * shared_length(b.y, ah, s * bw + c * bh),
                 shared_length(b.x * b.cos + b.y * b.sin, bw, c * aw + s * ah) *
                     shared_length(b.y * b.cos - b.x * b.sin, bh, s * aw + c * ah));
}

// Twice the integral of x dy along the edge from p to q, each of whose points is first moved to the nearest
// point of [-w, w] x [-h, h].
template <typename Real>
CLOUDS_INLINE Real clamped_edge(Real px, Real py, Real qx, Real qy, Real w, Real h) {
    const auto clamped = [](Real v, Real half) { return lower(higher(v, -half), half); };
    const Real one = Real{} + 1, y0 = clamped(py, h), y1 = clamped(qy, h);
    const Real slope = (qx - px) / (y0 == y1 ? one : qy - py);
    const Real x0 = px + (y0 - py) * slope, x1 = qx + (y1 - qy) * slope;
    const Real c0 = clamped(x0, w), c1 = clamped(x1, w);
    return (y1 - y0) * (c0 + c1 + (c1 - c0) * (((x1 - c1) + (x0 - c0)) / (c0 == c1 ? one : x1 - x0)));
}

// Clamping b's outline to a gives a polygon that encloses exactly the common area. The sum is continuous in
// every input and has no branch, so edges that touch, coincide or are nearly parallel need no special case.
template <typename Real>
CLOUDS_INLINE Real exact_area(const FootprintOf<Real>& a, const FootprintOf<Real>& b) {
    const Real ux = b.cos * b.half_x, uy = b.sin * b.half_x, vx = -b.sin * b.half_y, vy = b.cos * b.half_y;
    const Real x0 = b.x + (ux + vx), x1 = b.x - (ux - vx), x2 = b.x - (ux + vx), x3 = b.x + (ux - vx);
    const Real y0 = b.y + (uy + vy), y1 = b.y - (uy - vy), y2 = b.y - (uy + vy), y3 = b.y + (uy - vy);
    const Real w = a.half_x, h = a.half_y;
    return 0.5 * ((clamped_edge(x0, y0, x1, y1, w, h) + clamped_edge(x2, y2, x3, y3, w, h)) +
                  (clamped_edge(x1, y1, x2, y2, w, h) + clamped_edge(x3, y3, x0, y0, w, h)));
}

// Points in any order, which enclose an area once they are sorted by their angle around their mean.
class Outline {
  public:
    CLOUDS_INLINE void add(float x, float y) {
        points_[count_++] = {x, y, 0};
        sum_x_ += x, sum_y_ += y;
    }

    // Zero if the points are collinear to within `rounding`. Otherwise rounding noise, divided by the floor
    // of a union, could give a large IoU.
    CLOUDS_INLINE float area(float rounding) {
        if (count_ < 3) return 0;
        const float mean_x = sum_x_ / count_, mean_y = sum_y_ / count_;
        float extent = 0;
#pragma unroll 1
        for (int i = 0; i < count_; ++i) {
            const float x = points_[i].x - mean_x, y = points_[i].y - mean_y;
            const float rise = y / higher(fabsf(x) + fabsf(y), 1e-30f), angle = x < 0 ? 2 - rise : rise;
            extent = higher(extent, fabsf(x) + fabsf(y));
            int to = i;
#pragma unroll 1
            for (; to > 0 && points_[to - 1].angle > angle; --to) points_[to] = points_[to - 1];
            points_[to] = {x, y, angle};
        }
        float twice = 0;
        Point last = points_[count_ - 1];
#pragma unroll 1
        for (int i = 0; i < count_; last = points_[i++])
            twice += last.x * points_[i].y - last.y * points_[i].x;
        return fabsf(twice) > 4 * extent * rounding ? 0.5f * fabsf(twice) : 0;
    }

  private:
    struct Point {
        float x, y, angle;  // a pseudo-angle, which sorts like the true one
    };
    Point points_[24];
    int count_ = 0;
    float sum_x_ = 0, sum_y_ = 0;
};

// OpenPCDet's area, in float32. Its polygon has the crossings of the edges, and the corners that lie within a
// margin of the other box.
CLOUDS_INLINE double margin_area(const Footprint& a, const Footprint& b) {
    constexpr float margin = kCornerMargin<kMargin>;
    const float x = b.x, y = b.y, cos = b.cos, sin = b.sin, w = a.half_x, h = a.half_y;
    const float bw = b.half_x, bh = b.half_y;
    Outline outline;
    float px = x + (cos * bw + sin * bh), py = y + (sin * bw - cos * bh);
#pragma unroll 1
    for (int corner = 0; corner < 4; ++corner) {
        const float along = corner == 0 || corner == 3 ? 1 : -1, across = corner < 2 ? 1 : -1;
        const float qx = x + (cos * (along * bw) - sin * (across * bh));
        const float qy = y + (sin * (along * bw) + cos * (across * bh));
        for (int side = -1; side <= 1; side += 2) {
            if (const float at = side * w; (px < at) != (qx < at)) {
                const float crossing = py + (at - px) / (qx - px) * (qy - py);
                if (fabsf(crossing) < fabsf(h)) outline.add(at, crossing);
            }
            if (const float at = side * h; (py < at) != (qy < at)) {
                const float crossing = px + (at - py) / (qy - py) * (qx - px);
                if (fabsf(crossing) < fabsf(w)) outline.add(crossing, at);
            }
        }
        if (fabsf(qx) < w + margin && fabsf(qy) < h + margin) outline.add(qx, qy);
        const float dx = along * w - x, dy = across * h - y;
        if (fabsf(dx * cos + dy * sin) < bw + margin && fabsf(dy * cos - dx * sin) < bh + margin)
            outline.add(along * w, across * h);
        px = qx, py = qy;
    }
    return outline.area(0x1p-22f * (fabsf(w) + fabsf(h) + fabsf(bw) + fabsf(bh)));
}

// Whether OpenPCDet's area may differ from the exact one: only if a corner lies in the other box's margin or
// on its edge.
template <typename Real>
CLOUDS_INLINE auto margin_matters(const FootprintOf<Real>& a, const FootprintOf<Real>& b) {
    const auto is_marginal = [](Real x, Real y, const FootprintOf<Real>& box) {
        const Real outside = higher(magnitude(x) - box.half_x, magnitude(y) - box.half_y);
        return magnitude(outside - 0.5 * kCornerMargin<kMargin>) < 0.501 * kCornerMargin<kMargin>;
    };
    auto matters = lower(lower(a.half_x, a.half_y), lower(b.half_x, b.half_y)) <= 0;
#pragma unroll 1
    for (int corner = 0; corner < 4; ++corner) {
        const double along = corner & 1 ? 1 : -1, across = corner & 2 ? 1 : -1;
        const Real u = along * b.half_x, v = across * b.half_y;
        const Real dx = along * a.half_x - b.x, dy = across * a.half_y - b.y;
        matters |= is_marginal(b.x + (u * b.cos - v * b.sin), b.y + (u * b.sin + v * b.cos), a);
        matters |= is_marginal(dx * b.cos + dy * b.sin, dy * b.cos - dx * b.sin, b);
    }
    return matters;
}

template <typename Real>
CLOUDS_INLINE Real within(Real area, Real bound) {
    return lower(higher(area, Real{}), bound);
}

template <int Rule>
CLOUDS_INLINE double common_area(const Footprint& a, const Footprint& b, double bound) {
    if constexpr (Rule == kUpright) return bound;
    return within(Rule == kMargin && margin_matters(a, b) ? margin_area(a, b) : exact_area(a, b), bound);
}

// OpenPCDet keeps a union from falling below `floor`.
template <int Rule>
CLOUDS_INLINE double over_union(double common, double both, double floor) {
    const double ratio = common / higher(both - common, Rule == kExact ? common : floor);
    return ratio > 0 ? ratio : 0;
}

// What to compute from the common area, as in `arguments.py`.
constexpr int kArea = 0, kIouFromAbove = 1, kIou3d = 2;

template <int Rule>
CLOUDS_INLINE double measured(int measure, double common, double area_a, double area_b, Height a, Height b) {
    if (measure == kArea) return common;
    if (measure == kIouFromAbove) return over_union<Rule>(common, area_a + area_b, 1e-8);
    const double volumes = area_a * (2 * a.half) + area_b * (2 * b.half);
    return over_union<Rule>(common * shared_length(a.z - b.z, a.half, b.half), volumes, 1e-6);
}

// For boxes whose discs meet.
template <int Rule>
CLOUDS_INLINE double measure_pair(int measure, const Footprint& a, const Footprint& b, Height az, Height bz) {
    const Footprint seen = seen_from(a, b);
    const double bound = area_bound<Rule>(a, seen);
    if (!(bound > 0)) return 0;
    return measured<Rule>(measure, common_area<Rule>(a, seen, bound), a.area(), b.area(), az, bz);
}

template <int Rule, typename T>
CLOUDS_INLINE double measure_rows(int measure, const T* row_a, const T* row_b) {
    const Footprint a = footprint_of<Rule>(row_a), b = footprint_of<Rule>(row_b);
    if (!meet(disc_of<Rule>(a, 0, 0), disc_of<Rule>(b, 0, 0))) return 0;
    return measure_pair<Rule>(measure, a, b, height_of(row_a), height_of(row_b));
}

// An IoU above the threshold needs more than this share of the sum of both areas. It errs on the low side.
CLOUDS_INLINE double least_share_for(double threshold) {
    const double safe = 0.999 * lower(threshold, 1e30);
    return safe / (1 + safe);
}

// Tests whether a box suppresses a later one: `may_share` is a cheap filter, and `exceed` the exact test. The
// IoU is rounded to T, so that it agrees with the IoU matrix.
template <int Rule, typename T>
class BoxPair {
  public:
    CLOUDS_INLINE BoxPair(const Footprint& earlier, const Footprint& later)
        : a_(earlier), b_(seen_from(earlier, later)), bound_(area_bound<Rule>(a_, b_)) {}

    CLOUDS_INLINE bool may_share(double share) const { return bound_ > higher(share * areas(), 0.0); }

    CLOUDS_INLINE bool exceed(double threshold) const {
        return T(over_union<Rule>(common_area<Rule>(a_, b_, bound_), areas(), 1e-8)) > T(threshold);
    }

  private:
    CLOUDS_INLINE double areas() const { return a_.area() + b_.area(); }

    Footprint a_, b_;
    double bound_;
};

}  // namespace boxes
