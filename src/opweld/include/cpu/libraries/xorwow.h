// cuRAND's default generator, XORWOW.
#pragma once

#include "../opweld/device/vectors.h"

struct curandStateXORWOW {
    unsigned d, v[5];
    int has_spare, has_spare_double;
    float spare;
    double spare_double;
};
typedef curandStateXORWOW curandState, curandState_t, curandStateXORWOW_t;

namespace ow::xorwow {

// The shifts are linear over the 160 bits, so many steps at once are a matrix: row i is where bit i goes.
struct Jump {
    unsigned rows[160][5];
};

inline void step(unsigned (&v)[5]) {
    const unsigned t = v[0] ^ v[0] >> 2;
    for (int i = 0; i < 4; ++i) v[i] = v[i + 1];
    v[4] = v[4] ^ v[4] << 4 ^ t ^ t << 1;
}

__attribute__((noinline, no_sanitize("thread"))) inline void apply(const Jump& jump, unsigned (&v)[5]) {
    unsigned sum[5] = {};
    for (int word = 0; word < 5; ++word)
        for (unsigned bits = v[word]; bits; bits &= bits - 1)
            for (int i = 0; i < 5; ++i) sum[i] ^= jump.rows[32 * word + __builtin_ctz(bits)][i];
    for (int i = 0; i < 5; ++i) v[i] = sum[i];
}

// Subsequences are 2^67 steps apart.
constexpr int subsequence_bits = 67, jump_count = subsequence_bits + 64;

// Jump n makes 2^n steps.
__attribute__((noinline)) inline const Jump* jumps() {
    static const Jump* const all = [] {
        Jump* made = new Jump[jump_count]();
        for (int bit = 0; bit < 160; ++bit) made->rows[bit][bit / 32] = 1u << bit % 32, step(made->rows[bit]);
        for (int n = 1; n < jump_count; ++n) {
            made[n] = made[n - 1];
            for (auto& row : made[n].rows) apply(made[n - 1], row);
        }
        return made;
    }();
    return all;
}

inline void skip(unsigned long long count, int shift, unsigned (&v)[5]) {
    for (; count; count &= count - 1) apply(jumps()[shift + __builtin_ctzll(count)], v);
}

}  // namespace ow::xorwow

inline void skipahead(unsigned long long count, curandState* state) {
    state->d += 362437 * unsigned(count);
    ow::xorwow::skip(count, 0, state->v);
}

inline void skipahead_sequence(unsigned long long count, curandState* state) {
    ow::xorwow::skip(count, ow::xorwow::subsequence_bits, state->v);
}

inline void curand_init(unsigned long long seed, unsigned long long subsequence, unsigned long long offset,
                        curandState* state) {
    const unsigned low = 1099087573u * (unsigned(seed) ^ 0xaad26b49u);
    const unsigned high = 2591861531u * (unsigned(seed >> 32) ^ 0xf7dcefddu);
    *state = {6615241 + low + high,
              {123456789 + low, 362436069 ^ low, 521288629 + high, 88675123 ^ high, 5783321 + low}};
    skipahead_sequence(subsequence, state);
    skipahead(offset, state);
}

inline unsigned curand(curandState* state) {
    ow::xorwow::step(state->v);
    return state->v[4] + (state->d += 362437);
}
