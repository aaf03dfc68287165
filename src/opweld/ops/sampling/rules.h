// The rules that all devices share: which point wins a tie, and which points may be picked.
#pragma once

#include "../clouds.h"

namespace sampling {

using clouds::Point;
using clouds::Span;

constexpr float kNever = -1.0f;  // the distance of a point that cannot be picked; no minimum raises it
constexpr float kInfinity = __builtin_bit_cast(float, 0x7f800000);

// The bits of `rules`. With none set, the result is that of `opweld.ops`.
constexpr int kRepeat = 1;      // once only duplicates are left, repeat the first of them in tie order
constexpr int kGlobal = 2;      // indices count from the start of the batch
constexpr int kSkipOrigin = 4;  // points near the origin are never picked, unless they come first

// The order in which points win ties: by bit-reversed `index % lanes`, then by index. A rank is a place in
// that order. Fewer than half of the ranks belong to indices past the end of the cloud.
struct TieOrder {
    int bits, depth;

    CLOUDS_INLINE TieOrder(int length, int lanes) : bits(0) {
        while ((1 << bits) < lanes && (1 << bits) < length) ++bits;
        depth = (length + (1 << bits) - 1) >> bits;
    }

    CLOUDS_INLINE int ranks() const { return depth << bits; }

    CLOUDS_INLINE int index(int rank) const {
        if (bits == 0) return rank;
        const unsigned lane = unsigned(rank) / unsigned(depth);
        return (rank - lane * depth) << bits | reversed(lane);
    }

    CLOUDS_INLINE int rank(int index) const {
        return bits ? reversed(index) * depth + (index >> bits) : index;
    }

    CLOUDS_INLINE unsigned reversed(unsigned lane) const {
#ifdef __CUDA_ARCH__
        return __brev(lane) >> (32 - bits);
#else
        lane = (lane & 0x55555555) << 1 | (lane >> 1 & 0x55555555);
        lane = (lane & 0x33333333) << 2 | (lane >> 2 & 0x33333333);
        lane = (lane & 0x0f0f0f0f) << 4 | (lane >> 4 & 0x0f0f0f0f);
        return __builtin_bswap32(lane) >> (32 - bits);
#endif
    }
};

// A squared length. pointnet2_ops says "<= 1e-3" in double, which lies just under this float.
constexpr float kOriginReach = 1e-3f;

CLOUDS_INLINE bool may_pick(Point p, int rules) {
    return clouds::is_finite(p) &&
           !(rules & kSkipOrigin && clouds::squared_length(p.x, p.y, p.z) < kOriginReach);
}

// A starting distance given by the caller, with NaN and -0 replaced so that its bits order as integers.
CLOUDS_INLINE float given_distance(float nearest) { return nearest == nearest ? nearest + 0.0f : kInfinity; }

// A point's distance before any sample. `nearest` is the distance given by the caller, or the ceiling.
CLOUDS_INLINE float first_distance(Point p, float nearest, int rules) {
    return may_pick(p, rules) ? given_distance(nearest) : kNever;
}

// What fills the result of a cloud that has no point left to pick.
CLOUDS_INLINE int no_sample(Span cloud, int rules) {
    return rules & kGlobal ? int(cloud.begin) : rules & kRepeat ? 0 : -1;
}

CLOUDS_INLINE Span cloud_span(const int64_t* offsets, const int32_t* counts, int size, int cloud) {
    return counts ? clouds::span_of(counts, size, cloud) : clouds::span_of(offsets, size, cloud);
}

}  // namespace sampling
