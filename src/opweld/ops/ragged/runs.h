// Items of up to four numbers on a GPU: each lane reads a run of neighbouring items as aligned 16-byte
// vectors, whichever rows they belong to.
//
// A warp's 32 runs are a window. The rows that lie wholly in it are reduced together by a segmented scan,
// which costs the same whatever their lengths, with no divergence.
#pragma once

#include "teams.h"

namespace ragged {

template <typename T, int K, int V,
          int N = (V == 1  ? 16
                   : V < 4 ? 8
                           : 4) /
                  (sizeof(typename Wider<T>::type) == 8 ? 2 : 1)>
struct Runs : Columns<T, K, V, N> {
    using Base = Columns<T, K, V, N>;
    using A = typename Base::A;
    using R = typename Base::R;
    using Item = typename Base::Item;
    using Batch = typename Base::Batch;
    using Numbers = Pack<A, V>;
    static constexpr int kWindow = 32 * N, kChunks = N * sizeof(Item) / 16;
    static constexpr int kTurns = V == 1 ? 4 : 2;  // a window has at most this many rows for each lane

    // A warp's shared memory. The constants are offsets into `numbers`. A run takes an odd number of vectors,
    // which avoids bank conflicts.
    struct Table {
        static constexpr int kPitch = (N * sizeof(Numbers) / 16 | 1) * 16 / sizeof(A);
        static constexpr int kCarries = 32 * kPitch, kSpare = kCarries + 32 * V, kNothing = kSpare + 32 * V;
        alignas(16) A numbers[kNothing + V];
        unsigned heads[32];

        static __device__ __forceinline__ unsigned place(unsigned item) {
            return item * V + item / N * (kPitch - N * V);
        }
    };

    static __device__ __forceinline__ Table& table() {
        __shared__ Table of_warp[kWarps];
        return of_warp[threadIdx.x / 32];
    }

    // In 16-byte vectors of Number.
    template <typename Number>
    static __device__ __forceinline__ void copy_run(void* to, const void* from) {
        using Vector = Pack<Number, 16 / sizeof(Number)>;
#pragma unroll
        for (int i = 0; i < N * V * sizeof(Number) / 16; ++i) {
            const Vector vector = static_cast<const Vector*>(from)[i];
            static_cast<Vector*>(to)[i] = vector;
        }
    }

    // The run from item `first` on, if it is `wanted`.
    __device__ __forceinline__ void load_run(Item (&run)[N], const Item* from, int first, bool wanted) const {
        const int left = int(this->items) - first;
#pragma unroll
        for (int i = 0; i < N; ++i) run[i] = Base::filler();
        if (wanted && left >= N) {
            copy_run<T>(run, from + first);
        } else if (wanted) {  // the end of the values
            alignas(16) Item rest[N];
#pragma unroll 1
            for (int i = 0; i < N; ++i) rest[i] = i < left ? from[first + i] : Base::filler();
            copy_run<T>(run, rest);
        }
    }

    __device__ __forceinline__ void load_run(Batch& batch, int first, bool wanted) const {
        load_run(batch.x, this->x, first, R::kReadsX && wanted);
        load_run(batch.y, this->y, first, R::kReadsY && wanted);
    }

    // Prefetches the run at item `first`, so that the latency overlaps the arithmetic of a map. A plain
    // reduction is faster without it.
    __device__ __forceinline__ void prefetch_run(int first) const {
#ifdef __CUDA_ARCH__
        if (!R::kMaps || first >= int(this->items)) return;
        if constexpr (R::kReadsX) asm volatile("prefetch.global.L2 [%0];" : : "l"(this->x + first));
        if constexpr (R::kReadsY) asm volatile("prefetch.global.L2 [%0];" : : "l"(this->y + first));
#endif
    }

    // Writes items [begin, end) of the window at item `first`. The runs are transposed through shared memory,
    // so that each store fills whole sectors.
    __device__ __forceinline__ void store_window(const Batch& batch, int first, int begin, int end) const {
        constexpr int kPitch = kChunks | 1, kCount = 16 / sizeof(T);
        const unsigned lane = threadIdx.x % 32;
        uint4* staged = reinterpret_cast<uint4*>(table().numbers);
        __syncwarp();
        copy_run<T>(staged + lane * kPitch, batch.x);
        __syncwarp();
        T* to = reinterpret_cast<T*>(this->out + first);
        const unsigned from = max(begin, 0) * V, until = min(end, kWindow) * V;
        const unsigned low = (from + kCount - 1) / kCount, high = max(until / kCount, low);
#pragma unroll
        for (unsigned i = 0; i < kChunks; ++i)
            if (const unsigned c = 32 * i + lane; c - low < high - low)
                reinterpret_cast<uint4*>(to)[c] = staged[c + c / kChunks * (kPitch - kChunks)];
        // The parts of a vector at either end.
        const unsigned at = (lane < kCount ? low : high) * kCount + lane - kCount;
        if (lane < 2 * kCount && at - from < until - from)
            to[at] = reinterpret_cast<const T*>(staged)[at + at / (N * V) * (kPitch - kChunks) * kCount];
    }

    static __device__ __forceinline__ int skipped(const Piece& piece) {
        return (piece.first + piece.from) & (N - 1);
    }

    template <bool IsBlock>
    __device__ __forceinline__ int rounds(const Piece& piece, Team<IsBlock>) const {
        return unsigned(max(skipped(piece) + piece.count - 1, 0)) / (N * (IsBlock ? THREADS : 32)) + 1;
    }

    template <bool IsBlock>
    __device__ __forceinline__ void load(Batch& batch, const Piece& piece, Team<IsBlock> team, int round,
                                         int next) const {
        const int at = (round * team.size + team.rank) * N - skipped(piece);
        load_run(batch, piece.first + piece.from + at, at < piece.count);
        if (const int ahead = at + (next - round) * team.size * N;
            ahead >= 0 && ahead < piece.count + (next > round) * kWindow)
            prefetch_run(piece.first + piece.from + ahead);
        batch.valid = at < piece.count ? ~0u : 0;
        if (R::kReduces && at < piece.count && (at < 0 || at + N > piece.count)) {
            batch.valid = ((1u << min(piece.count - at, N)) - 1) & ~0u << max(-at, 0);
#pragma unroll
            for (int i = 0; i < N; ++i)
                if (!(batch.valid >> i & 1)) batch.x[i] = batch.y[i] = Base::filler();
        }
    }

    template <bool IsBlock>
    __device__ __forceinline__ void store(const Batch& batch, const Piece& piece, Team<IsBlock> team,
                                          int round) const {
        const int at = (round * team.size + (team.rank & -32)) * N - skipped(piece);
        if (at < piece.count) store_window(batch, piece.first + piece.from + at, -at, piece.count - at);
    }

    // The rows of a window. Besides its run of items, lane l owns rows l, l + 32 and so on: one in each turn.
    // A head is the first item of a row.
    struct Window {
        int rows;
        int length[kTurns];
        // Places in the table. A row with no items reads kNothing and writes to kSpare, so it needs no
        // branch.
        unsigned head[kTurns], tail[kTurns], carry[kTurns];
        unsigned heads;      // the items of this lane's run that begin a row
        int lanes_back;      // to the last run with a head, this one included
        unsigned last_head;  // the place of the last head before this run

        // Items [begin, end), if `fits`, are this lane's row of the turn.
        __device__ __forceinline__ void add(int turn, bool fits, unsigned begin, unsigned end) {
            const bool has_items = fits && begin < end;
            const unsigned run = (end - 1) / N;
            if (has_items) atomicOr(table().heads + begin / N, 1u << begin % N);
            length[turn] = has_items ? end - begin : 0;
            head[turn] = has_items ? Table::place(begin) : Table::kSpare + threadIdx.x % 32 * V;
            tail[turn] = has_items ? Table::place(end - 1) : Table::kNothing;
            carry[turn] = has_items && begin < run * N ? Table::kCarries + (run - 1) * V : Table::kNothing;
        }

        __device__ __forceinline__ void find_heads() {
            const unsigned lane = threadIdx.x % 32;
            __syncwarp();
            heads = table().heads[lane];
            lanes_back = __clz(__ballot_sync(kAll, heads != 0) << (31 - lane));
            if constexpr (R::kMaps) {
                const int last = __shfl_sync(kAll, int(lane * N + 31 - __clz(heads)), lane - lanes_back);
                last_head = Table::place(__shfl_up_sync(kAll, last, 1));
            }
        }

        // Combines each row's values, and calls take(turn, v, result).
        template <typename Combine, typename Take>
        __device__ __forceinline__ void gather(const A (&values)[N][V], A nothing, Combine combine,
                                               Take take) const {
            const unsigned lane = threadIdx.x % 32;
            A* numbers = table().numbers;
            alignas(16) A scanned[N][V];
#pragma unroll
            for (int i = 0; i < N; ++i)
                for (int v = 0; v < V; ++v)
                    scanned[i][v] =
                        i == 0 || heads >> i & 1 ? values[i][v] : combine(scanned[i - 1][v], values[i][v]);
            __syncwarp();
            copy_run<A>(numbers + lane * Table::kPitch, scanned);
#pragma unroll
            for (int v = 0; v < V; ++v) {
                A through = scanned[N - 1][v];  // from the last head to the end of this run
#pragma unroll
                for (int step = 1; step < 32; step *= 2) {
                    const A earlier = __shfl_up_sync(kAll, through, step);
                    if (step <= lanes_back) through = combine(earlier, through);
                }
                numbers[Table::kCarries + lane * V + v] = through;
                if (lane == 0) numbers[Table::kNothing + v] = nothing;
            }
            __syncwarp();
#pragma unroll
            for (int k = 0; k < kTurns; ++k)
                for (int v = 0; v < V; ++v) take(k, v, combine(numbers[carry[k] + v], numbers[tail[k] + v]));
        }

        // Calls use(i, v, number) for each item of the run, with of_row(turn, v) of the row that it is in.
        template <typename OfRow, typename Use>
        __device__ __forceinline__ void scatter(OfRow of_row, Use use) const {
            A* numbers = table().numbers;
            __syncwarp();
#pragma unroll
            for (int k = 0; k < kTurns; ++k)
                for (int v = 0; v < V; ++v) numbers[head[k] + v] = of_row(k, v);
            __syncwarp();
            alignas(16) A at_heads[N][V];
            copy_run<A>(at_heads, numbers + threadIdx.x % 32 * Table::kPitch);
            A current[V];
            for (int v = 0; v < V; ++v) current[v] = numbers[last_head + v];
#pragma unroll
            for (int i = 0; i < N; ++i)
                for (int v = 0; v < V; ++v) {
                    if (heads >> i & 1) current[v] = at_heads[i][v];
                    use(i, v, current[v]);
                }
        }
    };

    // Items [begin, end) of the window at item `first`, which are whole rows from `row` on.
    __device__ __forceinline__ void window_rows(Window& window, int row, int first, int begin,
                                                int end) const {
        const int lane = threadIdx.x % 32;
        Batch batch;
        load_run(batch, first + lane * N, lane * N < end);
        prefetch_run(first + end + lane * N);
        window.find_heads();
        typename Base::State states[kTurns];
#pragma unroll
        for (int k = 0; k < kTurns; ++k) states[k] = this->fresh(row + 32 * k + lane, window.length[k]);

        const auto x = [&](int i, int v) { return R::kReadsX ? A(batch.x[i].at[v]) : A(0); };
        const auto y = [&](int i, int v) { return R::kReadsY ? A(batch.y[i].at[v]) : A(0); };
        A terms[N][V];
#pragma unroll
        for (int i = 0; i < N; ++i)
            for (int v = 0; v < V; ++v) terms[i][v] = R::kReadsY ? R::term(x(i, v), y(i, v), 0) : x(i, v);
        if constexpr (R::kPeaks)
            window.gather(
                terms, R::no_peak(), [](A a, A b) { return R::raise(a, b); },
                [&](int k, int v, A peak) { states[k].peak[v] = peak; });
        if constexpr (R::kMaps && (R::kPeaks || R::kReadsPeak))
            window.scatter([&](int k, int v) { return states[k].peak[v]; },
                           [&](int i, int v, A peak) { terms[i][v] = R::term(x(i, v), y(i, v), peak); });
        if constexpr (R::kAdds)
            window.gather(
                terms, 0, [](A a, A b) { return a + b; },
                [&](int k, int v, A total) { states[k].total[v] = total; });
#pragma unroll
        for (int k = 0; k < kTurns; ++k) {
            this->finalize(states[k], row + 32 * k + lane, window.length[k]);
            if (!R::kMaps && 32 * k + lane < window.rows) this->write_row(states[k], row + 32 * k + lane);
        }
        if constexpr (R::kMaps) {
            window.scatter([&](int k, int v) { return states[k].total[v]; },
                           [&](int i, int v, A factor) {
                               batch.x[i].at[v] = T(R::map(x(i, v), y(i, v), terms[i][v], factor));
                           });
            store_window(batch, first, begin, end);
        }
    }

    // A warp does the rows from `row` on that start before step `limit`, one window at a time. If the last
    // row is longer than `longest`, it is left undone and returned; otherwise this returns -1. The length of
    // the path must fit an int.
    __device__ __forceinline__ int warp_rows(const Path& path, int row, int limit, int longest, int) const {
        const int lane = threadIdx.x % 32, rows = path.rows;
        int origin = __shfl_sync(kAll, int(path.offsets[row]), 0), stops[kTurns];
        const auto look_ahead = [&] {
#pragma unroll
            for (int k = 0; k < kTurns; ++k) stops[k] = path.offsets[min(row + 32 * k + lane + 1, rows)];
        };
        if constexpr (R::kMaps && !R::kPeaks)  // scatter reads whole runs of the table
            for (int i = lane; i < Table::kCarries; i += 32) table().numbers[i] = 0;

        limit = min(limit, int(this->items) + rows);
        for (look_ahead(); origin + row < limit;) {
            const int first = origin & -N, begin = origin - first, this_row = row;
            if (const int length = __shfl_sync(kAll, stops[0], 0) - origin; length > kWindow - begin) {
                if (length > longest) return row;
                origin += length, ++row;
                look_ahead();
                whole(*this, {this_row, origin - length, length, 0, length}, Team<false>{lane, 32, 0});
                continue;
            }
            table().heads[lane] = lane == 0;
            __syncwarp();
            Window window;
            window.rows = 0;
            int end = begin;
#pragma unroll
            for (int k = 0; k < kTurns; ++k) {
                if (window.rows < 32 * k) {
                    window.add(k, false, 0, 0);
                    continue;
                }
                const int stop = stops[k] - first, before = __shfl_up_sync(kAll, stop, 1),
                          start = lane ? before : end;
                const bool fits = stop <= kWindow && start + 32 * k + lane < limit - first - row;
                const int count = __popc(__ballot_sync(kAll, fits)),
                          last = __shfl_sync(kAll, stop, count - 1);
                window.add(k, fits, start, stop);
                if (count) window.rows += count, end = last;
            }
            origin = first + end, row += window.rows;
            look_ahead();
            window_rows(window, this_row, first, begin, end);
        }
        return -1;
    }
};

}  // namespace ragged
