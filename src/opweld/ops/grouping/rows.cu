// Ragged and stacked batches, channels last: features [N, C], and [M, skip + C, k] for the result or its
// gradient.
//
// A thread owns `Width` channels of a `Run` of one query's slots. It moves a vector of channels for each
// point and a vector of slots for each channel, and transposes between them in registers.
#include "../clouds.h"
#include "slots.h"

struct Patch {
    bool spare;  // past the end: it repeats thread 0's loads, and writes nothing
    int channel;
    int64_t slot;   // in the indices
    int64_t value;  // in the result
    clouds::Span cloud;
};

// The host does not wait for the GPU to check a stacked batch's counts, so one thread checks them here.
template <typename Bound>
__device__ __forceinline__ void check_counts(const Bound* counts, int clouds, int rows) {
    if (sizeof(Bound) != 4 || thread_number() != 0) return;
    int64_t total = 0;
    for (int cloud = 0; cloud < clouds; ++cloud)
        total += counts[cloud] < 0 ? rows + int64_t(1) : counts[cloud];
    assert(total == rows && "a batch's counts must add up to its rows");
}

template <int Run, int Width, typename Bound>
__device__ __forceinline__ Patch find_patch(const Bound* point_bounds, int N, const Bound* query_bounds,
                                            int M, int clouds, int C, int k, int skip) {
    check_counts(point_bounds, clouds, N);
    check_counts(query_bounds, clouds, M);
    const int64_t runs = k / Run, patches = runs * (C / Width);
    const bool spare = thread_number() >= M * patches;
    const int64_t thread = spare ? 0 : thread_number(), query = quotient(thread, patches);
    const int64_t patch = thread - query * patches, word = quotient(patch, runs),
                  slot = (patch - word * runs) * Run;
    clouds::Span cloud{0, N};
    if (clouds > 1)
        cloud = clouds::span_of(point_bounds, N, clouds::cloud_of(query_bounds, M, clouds, query));
    return {spare, int(word * Width), query * k + slot, (query * (skip + C) + skip + word * Width) * k + slot,
            cloud};
}

// OpenPCDet marks an empty ball with index 0, even where the cloud has no point 0.
template <typename Bound>
__device__ __forceinline__ void finish(const IndexCheck& check, const Patch& patch) {
    if (sizeof(Bound) != 4 || patch.cloud.length) check.finish();
}

template <typename T, typename I, typename Bound, int Taps, int Run, int Width>
__global__ void __launch_bounds__(256)
    gather_rows(const T* __restrict__ features, const Bound* point_bounds, int N, const I* __restrict__ idx,
                const Bound* query_bounds, int M, int clouds, const ow::acc_t<T>* __restrict__ weight,
                T* __restrict__ out, int C, int k, int skip) {
    const Patch patch = find_patch<Run, Width>(point_bounds, N, query_bounds, M, clouds, C, k, skip);
    if (patch.spare) return;
    IndexCheck check;
    const Sources<ow::acc_t<T>, Taps, Run> sources(idx, weight, patch.slot, patch.cloud.length, check);
    const auto read = [&](int point) {
        if (point == patch.cloud.length) return zeros<T, Width>();
        return load<Width>(features + (patch.cloud.begin + point) * C + patch.channel);
    };
    Pack<T, Width> values[Run];
#pragma unroll
    for (int s = 0; s < Run; ++s) values[s] = sources.template mix<T, Width>(s, read);

    if (Run == 1 && k == 1 && skip == 0) {
        store(out + patch.value, values[0]);
    } else {
#pragma unroll
        for (int i = 0; i < Width; ++i) {
            Pack<T, Run> run;
#pragma unroll
            for (int s = 0; s < Run; ++s) run.at[s] = values[s].at[i];
            store(out + patch.value + int64_t(i) * k, run);
        }
    }
    finish<Bound>(check, patch);
}

template <typename Acc, int Width>
__device__ __forceinline__ void add(Acc* to, const Pack<Acc, Width>& values) {
#if __CUDA_ARCH__ >= 900
    if constexpr (sizeof(Acc) == 4 && Width == 4) {
        asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(values.at[0]),
                     "f"(values.at[1]), "f"(values.at[2]), "f"(values.at[3]));
        return;
    }
#endif
#pragma unroll
    for (int i = 0; i < Width; ++i) atomicAdd(to + i, values.at[i]);
}

// Adds into `into`. Aligned groups of `lanes` threads have the same query and channels.
template <typename T, typename I, typename Bound, int Taps, int Run, int Width>
__global__ void __launch_bounds__(256)
    scatter_rows(ow::acc_t<T>* __restrict__ into, const Bound* point_bounds, int N, const I* __restrict__ idx,
                 const Bound* query_bounds, int M, int clouds, const ow::acc_t<T>* __restrict__ weight,
                 const T* __restrict__ grad, int C, int k, int skip, int lanes) {
    using Acc = ow::acc_t<T>;
    const Patch patch = find_patch<Run, Width>(point_bounds, N, query_bounds, M, clouds, C, k, skip);
    Acc gradient[Run][Width];
    if (Run == 1 && k == 1 && skip == 0) {
        const auto values = load<Width>(grad + patch.value);
#pragma unroll
        for (int i = 0; i < Width; ++i) gradient[0][i] = Acc(values.at[i]);
    } else {
#pragma unroll
        for (int i = 0; i < Width; ++i) {
            const auto run = load<Run>(grad + patch.value + int64_t(i) * k);
#pragma unroll
            for (int s = 0; s < Run; ++s) gradient[s][i] = Acc(run.at[s]);
        }
    }
    IndexCheck check;
    Sources<Acc, Taps, Run> sources(idx, weight, patch.slot, patch.cloud.length, check);
    if constexpr (Taps == 1) sources.merge_repeats(gradient, patch.cloud.length, lanes);
    if (patch.spare) return;
#pragma unroll
    for (int i = 0; i < Run * Taps; ++i) {
        if (sources.point[i] == patch.cloud.length) continue;
        add(into + (patch.cloud.begin + sources.point[i]) * C + patch.channel,
            sources.template share<Width>(i / Taps, i % Taps, gradient[i / Taps]));
    }
    finish<Bound>(check, patch);
}
