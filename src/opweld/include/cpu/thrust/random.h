// Thrust's default engine and uniform distributions, which give the numbers that they do on a GPU.
#pragma once

#include <random>

#include "cpu/libraries/thrust_types.h"

namespace thrust {

inline namespace random {

struct minstd_rand : std::minstd_rand {
    explicit minstd_rand(uint32_t seed = 1) : std::minstd_rand(seed) {}

    // Each thread commonly skips to its own place, so this takes no time in proportion to the count.
    void discard(unsigned long long count) {
        if (!count--) return;
        uint64_t state = (*this)();
        for (uint64_t factor = multiplier; count; count /= 2, factor = factor * factor % modulus)
            if (count % 2) state = state * factor % modulus;
        seed(state);
    }
};
using default_random_engine = minstd_rand;

template <typename Real = double>
class uniform_real_distribution {
    Real low_, high_;

  public:
    explicit uniform_real_distribution(Real low = 0, Real high = 1) : low_(low), high_(high) {}

    template <typename Engine>
    Real operator()(Engine& engine) const {
        const Real part = Real(engine() - Engine::min()) / (1 + Real(Engine::max() - Engine::min()));
        return part * (high_ - low_) + low_;
    }
};

template <typename Int = int>
class uniform_int_distribution {
    uniform_real_distribution<double> reals_;

  public:
    explicit uniform_int_distribution(Int low = 0, Int high = std::numeric_limits<Int>::max())
        : reals_(low, high + 1.0) {}

    template <typename Engine>
    Int operator()(Engine& engine) const {
        return Int(reals_(engine));
    }
};

}  // namespace random

}  // namespace thrust
