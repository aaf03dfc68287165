// Ball query's hashed grid. A cell is a little wider than the ball, so a ball touches two cells an axis.
// Cells are hashed rather than counted from a corner: no bounds are needed, and an outlier costs nothing.
#pragma once

#include "../clouds.h"

namespace cells {

struct Cell {
    uint32_t x, y, z;
};

constexpr int kTickBits = 8, kTicks = 1 << kTickBits;  // ticks across a cell; the radius is under half

// A coordinate in ticks, plus a constant; `scale` is cells per unit length. The product is taken in double,
// whose rounding stays inside the cell's margin at any coordinate. Adding 1.5 * 2^52 leaves it in the low
// bits.
CLOUDS_INLINE uint64_t ticks(float coordinate, double scale) {
    constexpr double kFarthest = int64_t(1) << 48, kWhole = int64_t(3) << 51;
    const double t = coordinate * (scale * kTicks), above = t > -kFarthest ? t : -kFarthest;
    return __builtin_bit_cast(uint64_t, (above < kFarthest ? above : kFarthest) + kWhole);
}

CLOUDS_INLINE Cell containing(clouds::Point p, double scale) {
    return {uint32_t(ticks(p.x, scale) >> kTickBits), uint32_t(ticks(p.y, scale) >> kTickBits),
            uint32_t(ticks(p.z, scale) >> kTickBits)};
}

// The low three bits are the cell's parities, so the eight cells of one ball never share a bucket.
CLOUDS_INLINE uint32_t bucket(Cell c, int bucket_bits) {
    uint32_t hash = c.x * 0x9e3779b1u + c.y * 0x85ebca77u + c.z * 0xc2b2ae3du;
    hash = (hash ^ (hash >> 15)) * 0x27d4eb2fu;
    return (hash >> (32 - bucket_bits) & ~7u) | (c.x & 1) | (c.y & 1) << 1 | (c.z & 1) << 2;
}

// The eight cells around a centre. Corner 0 holds the centre, and so most of the hits.
class Neighbourhood {
  public:
    CLOUDS_INLINE Neighbourhood(clouds::Point centre, double scale)
        : x_(ticks(centre.x, scale)), y_(ticks(centre.y, scale)), z_(ticks(centre.z, scale)) {}

    CLOUDS_INLINE Cell corner(int c) const { return {x_.cell(c & 1), y_.cell(c & 2), z_.cell(c & 4)}; }

    CLOUDS_INLINE bool touches(int c) const {
        return x_.gap2(c & 1) + y_.gap2(c & 2) + z_.gap2(c & 4) < kTicks * kTicks / 4;
    }

  private:
    struct Axis {
        uint32_t own;
        int within;

        CLOUDS_INLINE explicit Axis(uint64_t at)
            : own(uint32_t(at >> kTickBits)), within(int(at) & (kTicks - 1)) {}

        CLOUDS_INLINE uint32_t cell(bool other) const {
            return own + (!other ? 0 : within < kTicks / 2 ? -1 : 1);
        }

        // The squared distance to that cell in ticks, rounded down.
        CLOUDS_INLINE int gap2(bool other) const {
            const int gap = !other ? 0 : within < kTicks / 2 ? within : kTicks - 1 - within;
            return gap * gap;
        }
    };

    Axis x_, y_, z_;
};

}  // namespace cells
