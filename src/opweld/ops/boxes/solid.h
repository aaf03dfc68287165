// Whether a box holds a point.
#pragma once

#include "box.h"

namespace boxes {

// With no margin, a box includes its surface. With a margin, the rule is OpenPCDet's: the sides move out by
// the margin and are excluded, and the difference in height is rounded to float32.
struct Solid {
    Footprint from_above;
    Height height;

    template <typename T>
    static CLOUDS_INLINE Solid of(const T* row, double margin) {
        Solid box{footprint_of<kExact>(row), height_of(row)};
        box.from_above.half_x += margin, box.from_above.half_y += margin;
        return box;
    }

    CLOUDS_INLINE Disc disc(int index) const {
        const double w = from_above.half_x, h = from_above.half_y;
        const bool is_valid = is_finite(from_above) && height.z * 0 + height.half * 0 == 0;
        if (!(is_valid && w >= 0 && h >= 0 && height.half >= 0)) return empty_disc(index);
        return disc_at(from_above.x, from_above.y, sqrt(w * w + h * h), index);
    }

    CLOUDS_INLINE bool holds(double x, double y, double z, bool has_margin) const {
        const Footprint& box = from_above;
        const double dx = x - box.x, dy = y - box.y, up = fabs(z - height.z);
        const double along = fabs(dx * box.cos + dy * box.sin), across = fabs(dy * box.cos - dx * box.sin);
        if (has_margin) return (along < box.half_x) & (across < box.half_y) & (float(up) <= height.half);
        return (along <= box.half_x) & (across <= box.half_y) & (up <= height.half);
    }
};

CLOUDS_INLINE Disc disc_of_point(double x, double y) {
    return x * 0 + y * 0 == 0 ? disc_at(x, y, 0, 0) : empty_disc(0);
}

}  // namespace boxes
