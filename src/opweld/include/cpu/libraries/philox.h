// cuRAND's Philox 4x32 generator with ten rounds, from "Parallel random numbers: as easy as 1, 2, 3".
#pragma once

#include "../opweld/device/vectors.h"

// `output` is the block of four numbers for `ctr`, and STATE counts those already taken.
struct curandStatePhilox4_32_10 {
    uint4 ctr, output;
    uint2 key;
    unsigned STATE;
    int has_spare, has_spare_double;
    float spare;
    double spare_double;
};
typedef curandStatePhilox4_32_10 curandStatePhilox4_32_10_t;

inline uint4 curand_Philox4x32_10(uint4 block, uint2 key) {
    for (int round = 0; round < 10; ++round, key.x += 0x9e3779b9, key.y += 0xbb67ae85) {
        const unsigned long long a = 0xd2511f53ull * block.x, b = 0xcd9e8d57ull * block.z;
        block = {unsigned(b >> 32) ^ block.y ^ key.x, unsigned(b), unsigned(a >> 32) ^ block.w ^ key.y,
                 unsigned(a)};
    }
    return block;
}

namespace ow::philox {

inline void advance(curandStatePhilox4_32_10* state, unsigned __int128 blocks) {
    const auto counter = device::bit_cast<unsigned __int128>(state->ctr) + blocks;
    state->ctr = device::bit_cast<uint4>(counter);
    state->output = curand_Philox4x32_10(state->ctr, state->key);
}

}  // namespace ow::philox

inline void skipahead(unsigned long long count, curandStatePhilox4_32_10* state) {
    const unsigned taken = state->STATE + count % 4;
    state->STATE = taken % 4;
    ow::philox::advance(state, count / 4 + taken / 4);
}

inline void skipahead_sequence(unsigned long long count, curandStatePhilox4_32_10* state) {
    ow::philox::advance(state, (unsigned __int128)count << 64);
}

inline void curand_init(unsigned long long seed, unsigned long long subsequence, unsigned long long offset,
                        curandStatePhilox4_32_10* state) {
    *state = {{0, 0, unsigned(subsequence), unsigned(subsequence >> 32)},
              {},
              {unsigned(seed), unsigned(seed >> 32)}};
    skipahead(offset, state);
}

inline unsigned curand(curandStatePhilox4_32_10* state) {
    const uint4 block = state->output;
    const unsigned taken = state->STATE++;
    if (taken == 3) state->STATE = 0, ow::philox::advance(state, 1);
    return taken == 0 ? block.x : taken == 1 ? block.y : taken == 2 ? block.z : block.w;
}

inline uint4 curand4(curandStatePhilox4_32_10* state) {
    return {curand(state), curand(state), curand(state), curand(state)};
}
