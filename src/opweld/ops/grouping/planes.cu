// Dense batches, channels first: features [B, C, N], and [B, skip + C, slots] for the result or its gradient.
//
// A block owns a tile of one cloud's channels and a part of its slots. A team of neighbouring threads owns
// runs of slots across the tile, so each index is read once per tile. Each member of the team owns a word of
// `Width` channels. With `Staged`, the block keeps the tile in shared memory, with a team's words side by
// side for each point. The scattered accesses are then few, wide and on the chip, and device memory is only
// streamed. A wider team has fewer bank conflicts. The launch bounds ask for one block, so that the compiler
// can spend registers on issuing all of a run's loads at once.
#include "slots.h"

extern __shared__ uint4 stage[];

// One thread's part of its block's work. A team has 2^team_bits threads. If it has several, all their words
// are full.
struct Tile {
    int channels;
    int team, teams, member;
    int64_t first_point;  // in the features
    int64_t first_value;  // in the result
    int64_t first_slot;   // in the indices
    int64_t begin, end;   // the block's slots

    __device__ Tile(int width, int C, int N, int64_t slots, int skip, int parts, int64_t part_size,
                    int team_bits) {
        team = threadIdx.x >> team_bits;
        teams = blockDim.x >> team_bits;
        member = threadIdx.x - (team << team_bits);
        const unsigned tiles = (C + width - 1) / width >> team_bits, tile = blockIdx.x / parts;
        const int first_channel = (tile % tiles << team_bits) * width;
        const int64_t cloud = tile / tiles, channel = first_channel + member * width;
        channels = min(width, C - first_channel);  // the same for the whole block, which saves registers
        first_point = (cloud * C + channel) * N;
        first_value = (cloud * (skip + C) + skip + channel) * slots;
        first_slot = cloud * slots;
        begin = blockIdx.x % parts * part_size;
        end = begin + part_size < slots ? begin + part_size : slots;
    }
};

template <typename T, typename I, int Taps, int Run, int Width, bool Staged>
__global__ void __launch_bounds__(1024, 1)
    gather_planes(const T* __restrict__ features, const I* __restrict__ idx,
                  const ow::acc_t<T>* __restrict__ weight, T* __restrict__ out, int C, int N, int64_t slots,
                  int skip, int parts, int64_t part_size, int team_bits) {
    using Word = Pack<T, Width>;
    const Tile tile(Width, C, N, slots, skip, parts, part_size, team_bits);
    Word* words = reinterpret_cast<Word*>(stage) + tile.member;
    features += tile.first_point;
    out += tile.first_value;

    const auto read_planes = [&](int point) {
        Word values;
#pragma unroll
        for (int i = 0; i < Width; ++i) {
            values.at[i] = point < N && i < tile.channels ? features[int64_t(i) * N + point] : T(0.0f);
        }
        return values;
    };
    const auto read = [&](int point) -> Word {
        if constexpr (Staged) return words[point << team_bits];
        return read_planes(point);
    };
    if constexpr (Staged) {
        // Vectors keep more bytes in flight, where the planes are aligned for them.
        const int in_vectors = N % 4 == 0 ? N : 0;
        for (int point = 4 * tile.team; point < in_vectors; point += 4 * tile.teams) {
            Word transposed[4];
#pragma unroll
            for (int i = 0; i < Width; ++i) {
                const auto run =
                    i < tile.channels ? load<4>(features + int64_t(i) * N + point) : zeros<T, 4>();
#pragma unroll
                for (int s = 0; s < 4; ++s) transposed[s].at[i] = run.at[s];
            }
#pragma unroll
            for (int s = 0; s < 4; ++s) words[(point + s) << team_bits] = transposed[s];
        }
        for (int point = in_vectors + tile.team; point <= N; point += tile.teams)
            words[point << team_bits] = read_planes(point);  // point N stands for the index -1
        __syncthreads();
    }

    IndexCheck check;
    for (int64_t slot = tile.begin + tile.team * Run; slot < tile.end; slot += tile.teams * Run) {
        const Sources<ow::acc_t<T>, Taps, Run> sources(idx, weight, tile.first_slot + slot, N, check);
        Pack<T, Run> runs[Width];
#pragma unroll
        for (int s = 0; s < Run; ++s) {
            const Word values = sources.template mix<T, Width>(s, read);
#pragma unroll
            for (int i = 0; i < Width; ++i) runs[i].at[s] = values.at[i];
        }
#pragma unroll
        for (int i = 0; i < Width; ++i) {
            if (i < tile.channels) store(out + i * slots + slot, runs[i]);
        }
    }
    check.finish();
}

// Puts `given` in a word of shared memory, and returns what was there.
template <typename Word>
__device__ __forceinline__ Word exchange(Word* word, Word given) {
    unsigned long long bits[sizeof(Word) / 8];
    memcpy(bits, &given, sizeof(Word));
    if constexpr (sizeof(Word) == 8) {
        bits[0] = atomicExch(reinterpret_cast<unsigned long long*>(word), bits[0]);
    } else {
#if __CUDA_ARCH__ >= 900
        asm volatile(
            "{ .reg .b128 given, found; mov.b128 given, {%0, %1};"
            "atom.shared.exch.b128 found, [%2], given; mov.b128 {%0, %1}, found; }"
            : "+l"(bits[0]), "+l"(bits[1])
            : "r"(unsigned(__cvta_generic_to_shared(word)))
            : "memory");
#else
        static_assert(sizeof(Word) == 8, "a 16-byte word needs sm_90");
#endif
    }
    memcpy(&given, bits, sizeof(Word));
    return given;
}

template <typename Acc, int Width>
__device__ __forceinline__ bool is_zero(const Pack<Acc, Width>& values) {
    bool zero = true;
#pragma unroll
    for (int i = 0; i < Width; ++i) zero &= values.at[i] == 0;
    return zero;
}

// Adds `values` to a word of shared memory, or returns false with what is still to be added in `values`.
//
// In shared memory, a floating-point atomicAdd is a compare-and-swap loop. Two exchanges cost less, and serve
// a whole word. The first takes the sum out and leaves zeros, and the second puts it back increased. Whatever
// another thread stored in between comes out of the second, and is added in the next try. The tries are
// unrolled, because a warp diverges in a retry loop and then runs several times slower.
template <int Tries, typename Acc, int Width>
__device__ __forceinline__ bool try_to_add(Pack<Acc, Width>* word, Pack<Acc, Width>& values) {
    bool added = false;
#pragma unroll
    for (int attempt = 0; attempt < Tries; ++attempt) {
        if (added) continue;
        Pack<Acc, Width> sum = exchange(word, zeros<Acc, Width>());
#pragma unroll
        for (int i = 0; i < Width; ++i) sum.at[i] += values.at[i];
        values = exchange(word, sum);
        added = is_zero(values);
    }
    return added;
}

// If all of a warp's queries have the same points, as when the balls hold the whole cloud, this sums their
// gradients into the last query's. Each query has `lanes` threads.
template <typename Acc, int Run, int Width>
__device__ __forceinline__ void merge_queries(int (&point)[Run], Acc (&gradient)[Run][Width], int none,
                                              int lanes) {
    for (int step = lanes; step < 32; step *= 2) {
#pragma unroll
        for (int s = 0; s < Run; ++s) {
            if (!__all_sync(~0u, __shfl_xor_sync(~0u, point[s], step) == point[s])) return;
        }
#pragma unroll
        for (int s = 0; s < Run; ++s) {
#pragma unroll
            for (int i = 0; i < Width; ++i) gradient[s][i] += __shfl_xor_sync(~0u, gradient[s][i], step);
            if (!(threadIdx.x & step)) point[s] = none;
        }
    }
}

// Adds the gradient to `into`. With `clear`, the block zeroes its tile first, which needs `Staged` and one
// block per tile. An addition whose word is contended goes straight to device memory, so no pattern of
// indices is much slower than one atomic per value.
template <typename T, typename I, int Taps, int Run, int Width, bool Staged>
__global__ void __launch_bounds__(1024, 1)
    scatter_planes(const T* __restrict__ grad, const I* __restrict__ idx,
                   const ow::acc_t<T>* __restrict__ weight, ow::acc_t<T>* __restrict__ into, int C, int N,
                   int64_t slots, int skip, int parts, int64_t part_size, int team_bits, int lanes,
                   bool clear) {
    using Acc = ow::acc_t<T>;
    using Word = Pack<Acc, Width>;
    const Tile tile(Width, C, N, slots, skip, parts, part_size, team_bits);
    Word* words = reinterpret_cast<Word*>(stage) + tile.member;
    into += tile.first_point;
    grad += tile.first_value;

    const auto add_to_planes = [&](int point, const Word values) {
        Acc* to = into + point;
#pragma unroll
        for (int i = 0; i < Width; ++i, to += N) {
            if (i == 0 || i < tile.channels) atomicAdd(to, values.at[i]);
        }
    };
    if constexpr (Staged) {
        for (int point = tile.team; point < N; point += tile.teams)
            words[point << team_bits] = zeros<Acc, Width>();
        for (int i = tile.team; clear && i < tile.channels * N; i += tile.teams) into[i] = 0;
        __syncthreads();
    }

    IndexCheck check;
    for (int64_t first = tile.begin; first < tile.end; first += tile.teams * Run) {
        const bool spare = first + tile.team * Run >= tile.end;  // idle, but takes part in shuffles
        const int64_t slot = spare ? first : first + tile.team * Run;
        Acc gradient[Run][Width];
#pragma unroll
        for (int i = 0; i < Width; ++i) {
            const auto run = i < tile.channels ? load<Run>(grad + i * slots + slot) : zeros<T, Run>();
#pragma unroll
            for (int s = 0; s < Run; ++s) gradient[s][i] = Acc(run.at[s]);
        }
        Sources<Acc, Taps, Run> sources(idx, weight, tile.first_slot + slot, N, check);
#pragma unroll
        for (int i = 0; i < Run * Taps; ++i) sources.point[i] = spare ? N : sources.point[i];
        if constexpr (Taps == 1) {  // teams then have one thread
            merge_queries(sources.point, gradient, N, lanes);
            sources.merge_repeats(gradient, N, lanes);
        }
#pragma unroll
        for (int tap = 0; tap < Taps; ++tap) {
            Word values;  // neighbouring queries of a scan often share a point, and then add to it once
#pragma unroll
            for (int s = 0; s < Run; ++s) {
                const int at = s * Taps + tap, point = sources.point[at];
                const bool continued = Taps > 1 && s > 0 && point == sources.point[at - Taps];
                const Word share = sources.template share<Width>(s, tap, gradient[s]);
#pragma unroll
                for (int i = 0; i < Width; ++i)
                    values.at[i] = continued ? values.at[i] + share.at[i] : share.at[i];
                if (point == N || (Taps > 1 && s < Run - 1 && point == sources.point[at + Taps])) continue;
                if constexpr (Staged) {
                    constexpr int kTries = Taps == 1 ? 1 : 2;  // a group's repeats have been merged
                    if (try_to_add<kTries>(words + (point << team_bits), values)) continue;
                }
                add_to_planes(point, values);
            }
        }
    }

    if constexpr (Staged) {
        __syncthreads();
        for (int point = tile.team; point < N; point += tile.teams) {
            const Word sums = words[point << team_bits];
            if (!is_zero(sums)) add_to_planes(point, sums);
        }
    }
    check.finish();
}
