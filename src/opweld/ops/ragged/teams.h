// The steps that a team of GPU threads takes on one row, whatever the layout of its items. See rules.h.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "../warp.h"
#include "rules.h"

namespace ragged {

constexpr int kWarps = THREADS / 32;

template <typename Number>
struct Maths {
    static __device__ Number infinity() { return Number(__int_as_float(0x7f800000)); }
    static __device__ Number lowest() {
        return sizeof(Number) == 8 ? Number(-1.7976931348623157e308) : Number(-3.402823466e38f);
    }
    static __device__ __forceinline__ Number larger(Number a, Number b) { return a > b || a != a ? a : b; }
    static __device__ __forceinline__ Number larger_number(Number a, Number b) { return b > a ? b : a; }
    static __device__ __forceinline__ Number exp(Number x) { return ::exp(x); }
    static __device__ __forceinline__ Number reciprocal(Number x) { return 1 / x; }
};

// One instruction each. A result of exp that is too small to be normal becomes 0.
#ifdef __CUDA_ARCH__
#if __CUDA_ARCH__ >= 800
template <>
__device__ __forceinline__ float Maths<float>::larger(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif
template <>
__device__ __forceinline__ float Maths<float>::larger_number(float a, float b) {
    return fmaxf(a, b);
}
template <>
__device__ __forceinline__ float Maths<float>::exp(float x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
    return x;
}
template <>
__device__ __forceinline__ float Maths<float>::reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
#endif

template <typename T, int V>
struct alignas(V == 3               ? sizeof(T)
               : sizeof(T) * V < 16 ? sizeof(T) * V
                                    : 16) Pack {
    T at[V];
};

// Items [from, from + count) of a row of `length`, whose first item is `first`.
struct Piece {
    int64_t row, first, length, from;
    int count;
};

// The piece of a row that tile t owns.
__device__ __forceinline__ Piece piece_of(const Path& path, int64_t row, int64_t t) {
    const int64_t length = path.length(row), from = path.is_cut(length) ? path.items_before(row, t) : 0;
    const int64_t to = path.is_cut(length) ? path.items_before(row, t + 1) : length;
    return {row, path.offsets[row], length, from, int(to - from)};
}

// The threads that share a row: `size` of them along its items, times 1 << column_bits across its columns.
template <bool IsBlock>
struct Team {
    int rank, size, column_bits;

    // Leaves in every thread the combination of its column's values. Whole warps call it together.
    template <typename A, int V, typename Combine>
    __device__ __forceinline__ void all_reduce(A (&values)[V], Combine combine) const {
        for (int step = 1 << column_bits; step < (IsBlock ? 32 : size << column_bits); step *= 2)
            for (int v = 0; v < V; ++v)
                values[v] = combine(values[v], __shfl_xor_sync(kAll, values[v], step));
        if constexpr (IsBlock) {
            A(&of_warp)[kWarps][V][32] = shared_partials<A, V>();
            const int lane = threadIdx.x % 32;
            for (int v = 0; v < V; ++v) of_warp[threadIdx.x / 32][v][lane] = values[v];
            __syncthreads();
            for (int v = 0; v < V; ++v) {
                values[v] = of_warp[0][v][lane];
                for (int w = 1; w < kWarps; ++w) values[v] = combine(values[v], of_warp[w][v][lane]);
            }
            __syncthreads();
        }
    }

    template <typename A, int V>
    static __device__ __forceinline__ auto& shared_partials() {
        __shared__ A of_warp[kWarps][V][32];
        return of_warp;
    }
};

// One thread's pack of V columns, read N items at a time. Pointers are already at that pack, and `width`
// counts packs. strides.h and runs.h add the ways to read and write items.
template <typename T, int K, int V, int N>
struct Columns {
    using A = typename Wider<T>::type;
    using R = Rule<K, A, Maths<A>, T>;
    using Item = Pack<T, V>;
    using Out = typename Result<T, K>::type;

    struct State {
        A peak[V], total[V];
    };
    // Items that are not `valid` hold the filler.
    struct Batch {
        alignas(16) Item x[N], y[N];
        unsigned valid;
    };

    const Item *x, *y, *peaks, *given;
    Pack<Out, V>* out;
    State* partial;
    int64_t items;
    int width;
    bool mean, active;

    // An item that changes neither a maximum nor a sum.
    static __device__ __forceinline__ Item filler() {
        Item item;
        for (int v = 0; v < V; ++v) {
            if constexpr (kIsInteger<T>) {
                item.at[v] = R::kPeaks ? T(R::no_peak()) : 0;
            } else {
                item.at[v] = T(R::kPeaks ? -Maths<float>::infinity() : 0.f);
            }
        }
        return item;
    }

    __device__ __forceinline__ State fresh(int64_t row, bool has_items) const {
        State state = {};
        if constexpr (R::kPeaks)
            for (int v = 0; v < V; ++v) state.peak[v] = R::no_peak();
        if (R::kReadsPeak && active && has_items) {
            const Item peak = peaks[row * width];
            for (int v = 0; v < V; ++v) state.peak[v] = A(peak.at[v]);
        }
        return state;
    }

    static __device__ __forceinline__ void fold(State& state, const Batch& batch) {
        for (int v = 0; v < V; ++v) {
            if constexpr (R::kPeaks) {
                const A before = state.peak[v];
                for (int i = 0; i < N; ++i) state.peak[v] = R::raise(state.peak[v], A(batch.x[i].at[v]));
                state.total[v] = R::rebase(state.total[v], before, state.peak[v]);
            }
            if constexpr (R::kAdds) {
                A sum = 0;
                for (int i = 0; i < N; ++i)
                    if (K != kMaxGradient || batch.valid >> i & 1)
                        sum += R::term(A(batch.x[i].at[v]), A(batch.y[i].at[v]), state.peak[v]);
                state.total[v] += sum;
            }
        }
    }

    template <bool IsBlock>
    static __device__ __forceinline__ void join(State& state, Team<IsBlock> team) {
        if (!IsBlock && team.size == 1) return;
        if constexpr (R::kPeaks) {
            const State own = state;
            team.all_reduce(state.peak, [](A a, A b) { return R::raise(a, b); });
            for (int v = 0; v < V; ++v) state.total[v] = R::rebase(own.total[v], own.peak[v], state.peak[v]);
        }
        if constexpr (R::kAdds) team.all_reduce(state.total, [](A a, A b) { return a + b; });
    }

    // Turns the totals into the row's results, or into the factors of its map.
    __device__ __forceinline__ void finalize(State& state, int64_t row, int64_t length) const {
        Item of_row = {};
        if (R::kReadsGiven && active && length) of_row = given[row * width];
        for (int v = 0; v < V; ++v)
            state.total[v] = R::finalize(state.peak[v], state.total[v], A(of_row.at[v]), mean, A(length));
    }

    __device__ __forceinline__ void write_row(const State& state, int64_t row) const {
        Pack<Out, V> result;
        for (int v = 0; v < V; ++v) result.at[v] = Out(state.total[v]);
        if (active) out[row * width] = result;
    }

    // The results take the place of `x`.
    static __device__ __forceinline__ void map(Batch& batch, const State& state) {
        for (int i = 0; i < N; ++i)
            for (int v = 0; v < V; ++v)
                batch.x[i].at[v] = T(
                    R::map_at_peak(A(batch.x[i].at[v]), A(batch.y[i].at[v]), state.peak[v], state.total[v]));
    }

    // The state of a cut row, from those of its pieces.
    __device__ __forceinline__ State merge(const Path& path, int64_t row, Team<true> team) const {
        const int64_t first = path.first_tile(row), last = active ? path.last_tile(row) : -1;
        State state = fresh(row, true);
#pragma unroll 4
        for (int64_t t = first + team.rank; t <= last; t += team.size) {
            const State other = partial[slot_of(t, t == first) * width];
            for (int v = 0; v < V; ++v) {
                const A peak = R::kPeaks ? R::raise(state.peak[v], other.peak[v]) : state.peak[v];
                state.total[v] = R::rebase(state.total[v], state.peak[v], peak) +
                                 R::rebase(other.total[v], other.peak[v], peak);
                state.peak[v] = peak;
            }
        }
        join(state, team);
        return state;
    }
};

// A team reads a piece in `columns.rounds(piece, team)` rounds, with one batch per thread in each. The last
// batch is left in `batch`.
template <typename C, bool IsBlock>
__device__ __forceinline__ void reduce(const C& columns, const Piece& piece, Team<IsBlock> team,
                                       typename C::State& state, typename C::Batch& batch) {
    const int rounds = columns.rounds(piece, team);
    int round = 0;
#pragma unroll 1
    do {
        columns.load(batch, piece, team, round, round + 1);
        C::fold(state, batch);
    } while (++round < rounds);
    C::join(state, team);
}

// Goes backwards from the last round: what was read last is still in `batch`, or in cache.
template <typename C, bool IsBlock>
__device__ __forceinline__ void map(const C& columns, const Piece& piece, Team<IsBlock> team,
                                    typename C::State& state, typename C::Batch& batch) {
    columns.finalize(state, piece.row, piece.length);
#pragma unroll 1
    for (int round = columns.rounds(piece, team) - 1;;) {
        C::map(batch, state);
        columns.store(batch, piece, team, round);
        if (--round < 0) break;
        columns.load(batch, piece, team, round, round - 1);
    }
}

// Maps a piece of a row whose totals are known.
template <typename C, bool IsBlock>
__device__ __forceinline__ void apply(const C& columns, const Piece& piece, Team<IsBlock> team,
                                      typename C::State state) {
    typename C::Batch batch;
    const int last = columns.rounds(piece, team) - 1;
    columns.load(batch, piece, team, last, last - 1);
    map(columns, piece, team, state, batch);
}

// All the steps, for a piece that is a whole row. A team that is not `wanted` writes nothing, and only takes
// part in the shuffles of its warp.
template <typename C, bool IsBlock>
__device__ __forceinline__ void whole(const C& columns, const Piece& piece, Team<IsBlock> team,
                                      bool wanted = true) {
    typename C::State state = columns.fresh(piece.row, piece.count);
    if constexpr (C::R::kReduces) {
        typename C::Batch batch;
        reduce(columns, piece, team, state, batch);
        if constexpr (C::R::kMaps) {
            map(columns, piece, team, state, batch);
        } else if (wanted && team.rank == 0) {
            columns.finalize(state, piece.row, piece.length);
            columns.write_row(state, piece.row);
        }
    } else {
        apply(columns, piece, team, state);
    }
}

}  // namespace ragged
