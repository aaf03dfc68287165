// Threads for host code. They are torch's own, so torch.set_num_threads applies.
#pragma once

#include "opweld/emulate/library.h"

namespace ow {

// How many threads parallel_for may use.
inline int num_threads() { return emulate::runtime->num_threads(); }

// Splits [begin, end) into parts and calls body(lo, hi) on each. There is at most one part for each thread,
// and at most one for every `grain` items. The first exception that a part throws is rethrown here.
template <typename Body>
void parallel_for(int64_t begin, int64_t end, int64_t grain, Body body) {
    const auto part = [](int64_t lo, int64_t hi, void* closure) { (*static_cast<Body*>(closure))(lo, hi); };
    emulate::runtime->parallel_for(begin, end, grain, part, &body);
}

}  // namespace ow
