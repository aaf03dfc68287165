// Sets of a warp's lanes, as bits.
#pragma once

#include "core/error.h"
#include "cpu/guard.h"

namespace ow::cpu {

inline unsigned lowest(unsigned set) { return __builtin_ctz(set); }
inline unsigned lowest_bits(unsigned count) { return count >= 32 ? ~0u : (1u << count) - 1; }

template <typename Test>
unsigned lanes_where(Test test) {
    unsigned lanes = 0;
    for (unsigned lane = 0; lane < 32; ++lane) lanes |= unsigned(test(lane)) << lane;
    return lanes;
}

// The error message for a warp operation whose mask names a lane that waits elsewhere.
inline std::string deadlock(unsigned mask, unsigned missing, bool is_exchanging, emulate::Place elsewhere) {
    return join("deadlock: the mask 0x", std::hex, mask, std::dec, " of this warp operation names lane ",
                missing, ", which waits ", is_exchanging ? "with another mask" : "at a barrier", " at ",
                place_name(elsewhere));
}

}  // namespace ow::cpu
