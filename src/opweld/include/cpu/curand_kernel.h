// cuRAND's device calls on the CPU. Integers and uniform numbers are the GPU's; the rest differ by rounding.
#pragma once

#include "curand.h"
#include "libraries/philox.h"
#include "libraries/xorwow.h"

// Uniform numbers lie in (0, 1].
inline float _curand_uniform(unsigned bits) { return bits * 0x1p-32f + 0x1p-33f; }
inline double _curand_uniform_double_hq(unsigned low, unsigned high) {
    return (low ^ (unsigned long long)high << 21) * 0x1p-53 + 0x1p-54;
}

namespace ow::libraries {

template <typename State>
double draw_53_bits(State* state) {
    const unsigned low = curand(state);
    return _curand_uniform_double_hq(low, curand(state));
}

// Normal numbers come in pairs, so every other call takes the spare one.
template <typename Real, typename Draw>
Real one_of_pair(int& has_spare, Real& spare, Draw draw) {
    if (!(has_spare = !has_spare)) return spare;
    const auto pair = draw();
    return spare = pair.y, pair.x;
}

}  // namespace ow::libraries

inline double curand_uniform_double(curandState* state) { return ow::libraries::draw_53_bits(state); }
inline double curand_uniform_double(curandStatePhilox4_32_10* state) {
    return curand(state) * 0x1p-32 + 0x1p-32;
}

#define OW_DISTRIBUTIONS(State)                                                                       \
    inline float curand_uniform(State* state) { return _curand_uniform(curand(state)); }              \
    inline float2 curand_normal2(State* state) {                                                      \
        const float radius = __builtin_sqrtf(-2 * __builtin_logf(curand_uniform(state)));             \
        const float angle = 6.2831855f * curand_uniform(state);                                       \
        return {radius * __builtin_sinf(angle), radius * __builtin_cosf(angle)};                      \
    }                                                                                                 \
    inline double2 curand_normal2_double(State* state) {                                              \
        const double radius = __builtin_sqrt(-2 * __builtin_log(ow::libraries::draw_53_bits(state))); \
        const double angle = 6.283185307179586 * ow::libraries::draw_53_bits(state);                  \
        return {radius * __builtin_sin(angle), radius * __builtin_cos(angle)};                        \
    }                                                                                                 \
    inline float curand_normal(State* state) {                                                        \
        return ow::libraries::one_of_pair(state->has_spare, state->spare,                             \
                                          [=] { return curand_normal2(state); });                     \
    }                                                                                                 \
    inline double curand_normal_double(State* state) {                                                \
        return ow::libraries::one_of_pair(state->has_spare_double, state->spare_double,               \
                                          [=] { return curand_normal2_double(state); });              \
    }                                                                                                 \
    inline float curand_log_normal(State* state, float mean, float deviation) {                       \
        return __builtin_expf(mean + deviation * curand_normal(state));                               \
    }                                                                                                 \
    inline double curand_log_normal_double(State* state, double mean, double deviation) {             \
        return __builtin_exp(mean + deviation * curand_normal_double(state));                         \
    }
OW_DISTRIBUTIONS(curandState)
OW_DISTRIBUTIONS(curandStatePhilox4_32_10)
#undef OW_DISTRIBUTIONS

inline float4 curand_uniform4(curandStatePhilox4_32_10* state) {
    return {curand_uniform(state), curand_uniform(state), curand_uniform(state), curand_uniform(state)};
}
inline double2 curand_uniform2_double(curandStatePhilox4_32_10* state) {
    return {ow::libraries::draw_53_bits(state), ow::libraries::draw_53_bits(state)};
}
inline float4 curand_normal4(curandStatePhilox4_32_10* state) {
    const float2 a = curand_normal2(state), b = curand_normal2(state);
    return {a.x, a.y, b.x, b.y};
}
