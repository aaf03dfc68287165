// What the grouping kernels for CUDA share. A slot is one position of the result, across all channels. It
// reads `Taps` points: one to gather, or three with weights to interpolate. A thread takes a `Run` of
// consecutive slots, so that it moves whole vectors.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <typename T, int Size>
struct alignas(sizeof(T) * Size < 16 ? sizeof(T) * Size : 16) Pack {
    T at[Size];
};

template <int Size, typename T>
__device__ __forceinline__ Pack<T, Size> load(const T* from) {
    return *reinterpret_cast<const Pack<T, Size>*>(from);
}

template <typename Bits, typename Values>
__device__ __forceinline__ void store_as(void* to, const Values& values) {
    Bits bits[sizeof(Values) / sizeof(Bits)];
    memcpy(bits, &values, sizeof(Values));
#pragma unroll
    for (int i = 0; i < sizeof(Values) / sizeof(Bits); ++i) __stwb(static_cast<Bits*>(to) + i, bits[i]);
}

// Stores a pack to device memory as vectors. The compiler would split a plain assignment into scalars.
template <typename T, int Size>
__device__ __forceinline__ void store(T* to, const Pack<T, Size>& values) {
    if constexpr (sizeof(values) >= 16) {
        store_as<uint4>(to, values);
    } else if constexpr (sizeof(values) == 8) {
        store_as<uint2>(to, values);
    } else {
        *reinterpret_cast<Pack<T, Size>*>(to) = values;
    }
}

template <typename T, int Size>
__device__ __forceinline__ Pack<T, Size> zeros() {
    Pack<T, Size> values;
#pragma unroll
    for (int i = 0; i < Size; ++i) values.at[i] = T(0.0f);
    return values;
}

// Remembers an index out of range until the thread ends, which keeps the assertion out of the inner loops.
struct IndexCheck {
    bool all_in_range = true;

    // The index, or `length` if it is -1 or out of range.
    template <typename I>
    __device__ __forceinline__ int operator()(I index, int length) {
        const bool found =
            sizeof(I) == 4 ? uint32_t(index) < uint32_t(length) : uint64_t(index) < uint64_t(length);
        all_in_range &= found | (index == -1);
        return found ? int(index) : length;
    }

    __device__ __forceinline__ void finish() const { assert(all_in_range && "index out of range"); }
};

// The points that a run of slots reads, and their weights. The index -1 becomes the cloud's length, with a
// weight of zero.
template <typename Acc, int Taps, int Run>
struct Sources {
    int point[Run * Taps];
    Acc weight[Run * Taps];

    template <typename I>
    __device__ __forceinline__ Sources(const I* idx, const Acc* weights, int64_t slot, int length,
                                       IndexCheck& check) {
#pragma unroll
        for (int part = 0; part < Taps; ++part) {
            const auto indices = load<Run>(idx + slot * Taps + part * Run);
            const auto given = Taps > 1 ? load<Run>(weights + slot * Taps + part * Run) : zeros<Acc, Run>();
#pragma unroll
            for (int i = 0; i < Run; ++i) {
                point[part * Run + i] = check(indices.at[i], length);
                weight[part * Run + i] = point[part * Run + i] == length ? Acc(0) : given.at[i];
            }
        }
    }

    // One slot's channels, from `read(point)`. The roundings are in the original kernels' order.
    template <typename T, int Width, typename Read>
    __device__ __forceinline__ Pack<T, Width> mix(int slot, Read read) const {
        Pack<T, Width> a = read(point[slot * Taps]);
        if constexpr (Taps == 3) {
            const Pack<T, Width> b = read(point[slot * 3 + 1]), c = read(point[slot * 3 + 2]);
            const Acc* w = weight + slot * 3;
#pragma unroll
            for (int i = 0; i < Width; ++i) {
                a.at[i] = T(fma(w[2], Acc(c.at[i]), fma(w[0], Acc(a.at[i]), w[1] * Acc(b.at[i]))));
            }
        }
        return a;
    }

    // What one tap of a slot adds to its point's gradient.
    template <int Width>
    __device__ __forceinline__ Pack<Acc, Width> share(int slot, int tap, const Acc* gradient) const {
        Pack<Acc, Width> values;
#pragma unroll
        for (int i = 0; i < Width; ++i)
            values.at[i] = Taps > 1 ? gradient[i] * weight[slot * Taps + tap] : gradient[i];
        return values;
    }

    // A ball query pads its rows with one index, whose atomic additions would be serialised. This sums such
    // repeats into the last of them, within the run and then among aligned groups of `lanes` threads (a power
    // of two), and sets the others to `none`. The whole warp calls it.
    template <int Width>
    __device__ __forceinline__ void merge_repeats(Acc (&gradient)[Run][Width], int none, int lanes) {
        int& last = point[Run - 1];
#pragma unroll
        for (int slot = 0; slot < Run - 1; ++slot) {
            if (point[slot] != last) continue;
            point[slot] = none;
#pragma unroll
            for (int i = 0; i < Width; ++i) gradient[Run - 1][i] += gradient[slot][i];
        }
        for (int step = 1; step < lanes; step *= 2) {
            const bool same = __shfl_xor_sync(~0u, last, step) == last && last != none;
            if (!__any_sync(~0u, same)) continue;
#pragma unroll
            for (int i = 0; i < Width; ++i) {
                const Acc other = __shfl_xor_sync(~0u, gradient[Run - 1][i], step);
                if (same) gradient[Run - 1][i] += other;
            }
            if (same && !(threadIdx.x & step)) last = none;
        }
    }
};

// A 64-bit division costs several times a 32-bit one.
__device__ __forceinline__ int64_t quotient(int64_t a, int64_t b) {
    return (a | b) >> 32 ? a / b : int64_t(uint32_t(a) / uint32_t(b));
}

__device__ __forceinline__ int64_t thread_number() { return blockIdx.x * int64_t(blockDim.x) + threadIdx.x; }
