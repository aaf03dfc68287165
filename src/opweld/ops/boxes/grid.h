// A hashed grid of discs, which needs no bounding box. Its cells are sized for all but the largest few discs,
// so a disc can only meet those in 2 x 2 cells and the oversized ones. Each cloud has a separate list of its
// oversized discs.
#pragma once

#include "box.h"

namespace boxes {

// For each octave (float exponent), the number of discs with such a radius and the bits of the largest.
struct RadiusHistogram {
    static constexpr int kOctaves = 256;
    int counts[kOctaves], largest[kOctaves];

    static CLOUDS_INLINE int octave_of(int radius_bits) { return radius_bits >> 23; }

    // The bits of the radius that the cells are sized for: the largest one up to two octaves above the radius
    // that covers 31 discs in 32. While many discs are still left out, it looks up to five octaves above,
    // since an oversized disc is tested against all the others.
    CLOUDS_INLINE int usual_radius() const {
        int total = 0, below = 0, past = 0, radius = 0;
        for (int octave = 0; octave < kOctaves; ++octave) total += counts[octave];
        for (int octave = 0; octave < kOctaves && past <= (total - below > 256 ? 5 : 2); ++octave) {
            radius = higher(radius, largest[octave]);
            below += counts[octave];
            past += below >= total - total / 32;
        }
        return radius;
    }
};

// Lists 0 to `buckets` - 1 hold cells, and list `buckets` + cloud the oversized discs.
class Grid {
  public:
    static constexpr int kAround = 5;

    // `buckets` is a power of two.
    CLOUDS_INLINE Grid(float usual_radius, int buckets, int cloud)
        : usual_(usual_radius), buckets_(buckets), cloud_(cloud), scale_(1 / (4.001 * usual_radius)) {}

    CLOUDS_INLINE bool is_oversized(Disc disc) const { return !(disc.radius <= usual_); }

    CLOUDS_INLINE int list_of(Disc disc) const {
        return is_oversized(disc) ? buckets_ + cloud_ : bucket(cell(disc.x), cell(disc.y));
    }

    // The lists that hold every disc that this one may meet, unless it is oversized itself. Its own list
    // comes first, and -1 stands for no list.
    CLOUDS_INLINE void lists_around(Disc disc, int (&lists)[kAround]) const {
        const double span = (double(disc.radius) + usual_) * 1.0001;
        const int64_t x = cell(disc.x), y = cell(disc.y), left = cell(disc.x - span),
                      low = cell(disc.y - span);
        const int64_t next_x = left < x ? left : cell(disc.x + span),
                      next_y = low < y ? low : cell(disc.y + span);
        lists[0] = bucket(x, y);
        lists[1] = next_x == x ? -1 : bucket(next_x, y);
        lists[2] = next_y == y ? -1 : bucket(x, next_y);
        lists[3] = next_x == x || next_y == y ? -1 : bucket(next_x, next_y);
        lists[4] = buckets_ + cloud_;
    }

  private:
    CLOUDS_INLINE int64_t cell(double at) const {
        return int64_t(floor(lower(higher(at * scale_, -1e18), 1e18)));
    }

    CLOUDS_INLINE int bucket(int64_t x, int64_t y) const {
        uint64_t mixed = uint64_t(x) * 0x9e3779b97f4a7c15 + uint64_t(y) * 0xc2b2ae3d27d4eb4f + cloud_;
        mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
        return int(mixed >> 33) & (buckets_ - 1);
    }

    float usual_;
    int buckets_, cloud_;
    double scale_;
};

}  // namespace boxes
