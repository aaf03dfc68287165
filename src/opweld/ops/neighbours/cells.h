// Ball query's hashed grid. A cell is a little wider than the ball, so a ball touches two cells an axis.
// Cells are hashed, so no bounding box is needed, and an outlier costs nothing.
#pragma once

#include "../clouds.h"

namespace cells {

struct Cell {
    uint32_t x, y, z;
};

constexpr int kTickBits = 8, kTicks = 1 << kTickBits;  // ticks across a cell; the radius is under half
constexpr int kSlabTicks = kTicks / 8;

// A coordinate in ticks, plus a constant. `scale` is cells per unit length. The product is taken in double,
// so its rounding error stays inside the cell's margin at any coordinate. Adding 1.5 * 2^52 moves the integer
// part into the low bits.
CLOUDS_INLINE uint64_t ticks(float coordinate, double scale) {
    constexpr double kFarthest = int64_t(1) << 48, kWhole = int64_t(3) << 51;
    const double t = coordinate * (scale * kTicks), above = t > -kFarthest ? t : -kFarthest;
    return __builtin_bit_cast(uint64_t, (above < kFarthest ? above : kFarthest) + kWhole);
}

CLOUDS_INLINE Cell containing(clouds::Point p, double scale) {
    return {uint32_t(ticks(p.x, scale) >> kTickBits), uint32_t(ticks(p.y, scale) >> kTickBits),
            uint32_t(ticks(p.z, scale) >> kTickBits)};
}

// A cell is cut into eight slabs along each axis. Gives a bit for the point's slab, in one byte for each
// axis.
CLOUDS_INLINE uint32_t slabs(clouds::Point p, double scale) {
    const auto slab = [scale](float x) { return 1u << uint32_t(ticks(x, scale)) % kTicks / kSlabTicks; };
    return slab(p.x) | slab(p.y) << 8 | slab(p.z) << 16;
}

// The low three bits are the cell's parities, so the eight cells of one ball never share a bucket.
CLOUDS_INLINE uint32_t bucket(Cell c, int bucket_bits) {
    uint32_t hash = c.x * 0x9e3779b1u + c.y * 0x85ebca77u + c.z * 0xc2b2ae3du;
    hash = (hash ^ (hash >> 15)) * 0x27d4eb2fu;
    return (hash >> (32 - bucket_bits) & ~7u) | (c.x & 1) | (c.y & 1) << 1 | (c.z & 1) << 2;
}

// Where a centre lies from a cell's origin, in ticks.
struct Offset {
    int at[3];

    // Whether its ball can reach a box in that cell, given as first and last slabs, with one octal digit per
    // axis.
    CLOUDS_INLINE bool reaches(uint32_t firsts, uint32_t lasts) const {
        int sum = 0;
        for (int axis = 0; axis < 3; ++axis) {
            const int below = int(firsts >> 3 * axis & 7) * kSlabTicks - 1 - at[axis];
            const int above = at[axis] - int((lasts >> 3 * axis & 7) + 1) * kSlabTicks;
            const int farther = below > above ? below : above,
                      gap = farther > 0 ? farther : 0;  // rounded down
            sum += gap * gap;
        }
        return sum < kTicks * kTicks / 4;
    }
};

// The eight cells around a centre. Corner 0 holds the centre, and so most of the hits.
class Neighbourhood {
  public:
    CLOUDS_INLINE Neighbourhood(clouds::Point centre, double scale)
        : x_(ticks(centre.x, scale)), y_(ticks(centre.y, scale)), z_(ticks(centre.z, scale)) {}

    CLOUDS_INLINE Cell corner(int c) const { return {x_.cell(c & 1), y_.cell(c & 2), z_.cell(c & 4)}; }

    // The centre, seen from the origin of a corner's cell.
    CLOUDS_INLINE Offset offset(int c) const {
        return {{x_.offset(c & 1), y_.offset(c & 2), z_.offset(c & 4)}};
    }

    CLOUDS_INLINE bool touches(int c) const { return offset(c).reaches(0, 0777); }

  private:
    struct Axis {
        uint32_t own;
        int within;

        CLOUDS_INLINE explicit Axis(uint64_t at)
            : own(uint32_t(at >> kTickBits)), within(int(at) & (kTicks - 1)) {}

        CLOUDS_INLINE uint32_t cell(bool other) const {
            return own + (!other ? 0 : within < kTicks / 2 ? -1 : 1);
        }

        CLOUDS_INLINE int offset(bool other) const {
            return within + (!other ? 0 : within < kTicks / 2 ? kTicks : -kTicks);
        }
    };

    Axis x_, y_, z_;
};

}  // namespace cells
