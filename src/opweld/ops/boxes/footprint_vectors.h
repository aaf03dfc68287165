// FourFootprints boxes in the lanes of vectors, on the CPU.
#pragma once

#include "../vectors.h"
#include "box.h"

namespace boxes {

using Doubles = simd::Vectors<double>::Vector;
using FourFootprints = FootprintOf<Doubles>;

OW_INLINE FourFootprints packed(const Footprint& p, const Footprint& q, const Footprint& r,
                                const Footprint& s) {
    const auto of = [&](double Footprint::* field) {
        return Doubles{p.*field, q.*field, r.*field, s.*field};
    };
    return {of(&Footprint::x),   of(&Footprint::y),      of(&Footprint::cos),
            of(&Footprint::sin), of(&Footprint::half_x), of(&Footprint::half_y)};
}

OW_INLINE FourFootprints repeated(const Footprint& box) { return packed(box, box, box, box); }

// Loads the boxes at `indices`. Lanes from `count` on repeat the first box.
OW_INLINE FourFootprints gathered(const Footprint* boxes, const int* indices, int count) {
    const auto box = [&](int lane) -> const Footprint& { return boxes[indices[lane < count ? lane : 0]]; };
    return packed(box(0), box(1), box(2), box(3));
}

}  // namespace boxes
