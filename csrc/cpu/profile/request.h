// What one load, store or atomic of a warp costs a GPU, from sm_70 on.
#pragma once

#include <cstdint>

namespace ow::cpu {

enum class Use : uint8_t { none, load, store, atomic };

struct Request {
    Use use;
    unsigned bytes;  // per lane
    unsigned lanes;  // a bit for each that takes part
    uintptr_t addresses[32];
};

// In sectors of 32 bytes for global memory, and in passes over the 32 banks for shared memory.
struct Cost {
    unsigned units;
    unsigned least;  // the cost of the same bytes in the best layout
};

Cost global_cost(const Request& request);
Cost shared_cost(const Request& request);

// In bytes, from a lane's address to the next one's; `irregular` unless that is mostly the same.
constexpr int64_t irregular = INT64_MIN;
int64_t stride_of(const Request& request);

}  // namespace ow::cpu
