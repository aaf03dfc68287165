// Rounds float32 sums to 16 bits. A thread owns a run of them, which it moves as one vector.
#include "slots.h"

constexpr int kRun = 4;

template <typename T>
__global__ void narrow(const float* __restrict__ sums, int64_t count, T* __restrict__ out) {
    const int64_t first = thread_number() * kRun;
    if (first + kRun > count) {
        for (int64_t i = first; i < count; ++i) out[i] = T(sums[i]);
        return;
    }
    const auto given = load<kRun>(sums + first);
    Pack<T, kRun> rounded;
#pragma unroll
    for (int i = 0; i < kRun; ++i) rounded.at[i] = T(given.at[i]);
    store(out + first, rounded);
}
