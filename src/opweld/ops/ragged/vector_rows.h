// What one CPU thread does to rows and to pieces of cut rows. See rules.h.
//
// Rows of wide items are vectorised across the item, and rows of single numbers along the row. Short rows of
// single numbers go in groups, with as many rows as a vector has lanes.
#pragma once

#include "../vectors.h"
#include "rules.h"

namespace ragged {

// A whole row is done in one pass. The pieces of a cut row take two, with a merge between.
enum Pass { kWhole, kReduce, kFinish };

template <typename T, int K, typename Out = typename Result<T, K>::type>
struct Rows {
    using A = typename Wider<T>::type;
    using S = simd::Vectors<A>;
    using Vector = typename S::Vector;
    using R = Rule<K, Vector, S, T>;
    static constexpr int kLanes = S::kLanes, kShort = 4 * kLanes, kSweptRows = 256;
    // A softmax keeps its exponentials in the result and scales them there, unless that would round them.
    static constexpr bool kKeepsTerms = K == kSoftmax && sizeof(T) == sizeof(A);

    const T *x, *y, *peaks, *given;
    Out* out;
    Path path;
    int64_t width;
    bool mean;

    // Elements [begin, end) of `row`. The thread may overwrite results up to `own_end`, because it writes
    // them later. A piece of a cut row has a `state`: `width` peaks, as many totals, and a copy of the peaks
    // that merging leaves alone. `merged` is the whole row's state.
    struct Piece {
        int64_t row, begin, end, own_end;
        A* state;
        const A* merged;
    };

    // Each takes the vector at element `at`, or as much of it as is `left`.
    OW_INLINE Vector xs(int64_t at, int64_t left) const {
        return R::kReadsX ? S::load(x + at, left) : Vector{};
    }
    OW_INLINE Vector ys(int64_t at, int64_t left) const {
        return R::kReadsY ? S::load(y + at, left) : Vector{};
    }
    OW_INLINE void map(int64_t at, int64_t left, Vector peak, Vector factor, bool kept) const {
        const Vector own_x = xs(at, left), own_y = ys(at, left);
        const Vector term = kept ? S::load(out + at, left) : R::term(own_x, own_y, peak);
        S::store(out + at, R::map(own_x, own_y, term, factor), left);
    }

    // While the exponentials keep the core busy, the next row or piece can arrive from memory.
    OW_INLINE void prefetch(int64_t at) const {
        if constexpr (K != kSoftmax) return;
        __builtin_prefetch(x + at, 0, 2);
        __builtin_prefetch(out + at, 1, 2);
    }

    OW_INLINE Vector length_of(int64_t row) const { return S::all(A(path.length(row))); }
    static OW_INLINE Vector raise(Vector a, Vector b) { return R::raise(a, b); }
    static OW_INLINE Vector add(Vector a, Vector b) { return a + b; }

    // Combines value(at, left) over a run of single numbers, in four chains so that none waits for another.
    template <typename Value, typename Combine>
    static OW_INLINE Vector fold(const Piece& piece, Vector nothing, Value value, Combine combine) {
        const int64_t end = piece.end, own_end = piece.own_end;
        int64_t at = piece.begin;
        Vector chains[4] = {nothing, nothing, nothing, nothing};
        for (; at + kShort <= end; at += kShort)
            for (int i = 0; i < 4; ++i) chains[i] = combine(chains[i], value(at + i * kLanes, kLanes));
        for (; at < end; at += kLanes) {
            const Vector found = value(at, own_end - at);
            chains[0] = combine(chains[0], S::first(end - at) ? found : nothing);
        }
        return S::across(combine(combine(chains[0], chains[1]), combine(chains[2], chains[3])), combine);
    }

    // A row of single numbers, or a piece of one.
    template <Pass P>
    OW_INLINE void along(const Piece& piece) const {
        const int64_t row = piece.row, begin = piece.begin, end = piece.end, own_end = piece.own_end;
        Vector peak = R::kReadsPeak ? S::all(A(peaks[row])) : Vector{}, total = {};
        if constexpr (P == kFinish && R::kReduces) {
            peak = S::all(piece.merged[0]), total = S::all(piece.merged[1]);
        } else {
            const auto item = [&](int64_t at, int64_t left) { return xs(at, left); };
            const auto term = [&](int64_t at, int64_t left) {
                const Vector found = R::term(xs(at, left), ys(at, left), peak);
                prefetch(at + end - begin);
                if constexpr (kKeepsTerms) S::store(out + at, found, left);
                return found;
            };
            if constexpr (R::kPeaks) peak = fold(piece, R::no_peak(), item, raise);
            if constexpr (R::kAdds) total = fold(piece, Vector{}, term, add);
        }
        if constexpr (P == kReduce) {
            piece.state[0] = piece.state[2] = peak[0], piece.state[1] = total[0];
            return;
        }
        Vector factor =
            R::finalize(peak, total, R::kReadsGiven ? S::all(A(given[row])) : Vector{}, mean, length_of(row));
        if constexpr (kKeepsTerms && P == kFinish) factor = R::rebase(factor, S::all(piece.state[2]), peak);
        if constexpr (!R::kMaps) {
            out[row] = Out(factor[0]);
        } else {
            int64_t at = begin;
            for (; at + kLanes <= end; at += kLanes) map(at, kLanes, peak, factor, kKeepsTerms);
            if (at < end) map(at, own_end - at, peak, factor, kKeepsTerms);
        }
    }

    // Lane i of the result combines the lanes of part(i), in the order that `S::across` would. Each step
    // halves two vectors into one, so it takes half the instructions of reducing them one by one.
    template <int Step = 1, typename Part, typename Combine>
    static OW_INLINE Vector reduce_each(Part part, Combine combine, int first = 0) {
        if constexpr (Step == kLanes) {
            return part(first);
        } else {
            const Vector a = reduce_each<2 * Step>(part, combine, first);
            const Vector b = reduce_each<2 * Step>(part, combine, first + Step);
            const auto of_b = (simd::Lanes<A>::kIndex & Step) != 0;
            return combine(of_b ? b : a, S::template swapped<Step>(of_b ? a : b));
        }
    }

    // kLanes rows of single numbers from `row` on, each of at most N vectors. With N = 1 there is no branch
    // to mispredict. The vector after the last row must be there to read, and to overwrite.
    template <int N>
    OW_INLINE void along_group(int64_t row) const {
        const int64_t* const bounds = path.offsets + row;
        const auto each_vector = [&](int i, auto step) __attribute__((always_inline)) {
            int n = 0;
            int64_t at = bounds[i];
            do step(n, at);
            while (++n < N && (at += kLanes) < bounds[i + 1]);
        };
        const auto reduce = [&](Vector nothing, auto value, auto combine) __attribute__((always_inline)) {
            const auto part = [&](int i) __attribute__((always_inline)) {
                Vector so_far = nothing;
                each_vector(i, [&](int n, int64_t at) {
                    const Vector found = value(i, n, at),
                                 own = S::first(bounds[i + 1] - at) ? found : nothing;
                    so_far = N > 1 ? combine(so_far, own) : own;
                });
                return so_far;
            };
            return combine(nothing, reduce_each(part, combine));
        };
        Vector peak = R::kReadsPeak ? S::load(peaks + row) : Vector{}, total = {}, lengths = {},
               terms[kLanes][N];
        const auto item = [&](int, int, int64_t at) { return xs(at, kLanes); };
        const auto term = [&](int i, int n, int64_t at) {
            return terms[i][n] = R::term(xs(at, kLanes), ys(at, kLanes), S::all(peak[i]));
        };
        if constexpr (R::kPeaks) peak = reduce(R::no_peak(), item, raise);
        if constexpr (R::kAdds) total = reduce(Vector{}, term, add);
        for (int i = 0; mean && i < kLanes; ++i) lengths[i] = int(bounds[i + 1] - bounds[i]);
        const Vector factor =
            R::finalize(peak, total, R::kReadsGiven ? S::load(given + row) : Vector{}, mean, lengths);
        if constexpr (!R::kMaps) return S::store(out + row, factor);
#pragma GCC unroll 8
        for (int i = 0; i < kLanes; ++i)
            each_vector(i, [&](int n, int64_t at) {
                const Vector own = R::kAdds ? terms[i][n] : Vector{};
                S::store(out + at, R::map(xs(at, kLanes), ys(at, kLanes), own, S::all(factor[i])));
            });
    }

    // N vectors of columns from `column` on, of which the first `repeated` are done already. An item narrower
    // than a vector leaves lanes idle.
    template <Pass P, int N>
    OW_INLINE void across(const Piece& piece, int64_t column, int repeated) const {
        const int64_t begin = piece.begin + column, end = piece.end, own_end = piece.own_end;
        const int64_t at_row = piece.row * width + column, results = path.rows * width;
        const int64_t room = N > 1 ? kLanes : width;
        const bool keeps = kKeepsTerms && room >= kLanes;  // narrower items' vectors would overlap
        const auto each = [&](auto step) __attribute__((always_inline)) {
            for (int64_t at = begin; at < end; at += width)
                for (int i = 0; i < N; ++i) step(i, at + i * kLanes, N > 1 ? kLanes : own_end - at);
        };
        const auto in_state = [&](auto* state, int part, int i) {
            return state + part * width + column + i * kLanes;
        };
        Vector peak[N], total[N] = {};
        for (int i = 0; i < N; ++i)
            peak[i] = R::kReadsPeak ? S::load(peaks + at_row + i * kLanes, results - at_row) : R::no_peak();
        if constexpr (P == kFinish && R::kReduces) {
            for (int i = 0; i < N; ++i) {
                peak[i] = S::load(in_state(piece.merged, 0, i), room);
                total[i] = S::load(in_state(piece.merged, 1, i), room);
            }
        } else {
            if constexpr (R::kPeaks)
                each([&](int i, int64_t at, int64_t left) { peak[i] = raise(peak[i], xs(at, left)); });
            if constexpr (R::kAdds)
                each([&](int i, int64_t at, int64_t left) {
                    const Vector term = R::term(xs(at, left), ys(at, left), peak[i]);
                    if (i % 2 == 0) prefetch(at + end - piece.begin);
                    if (keeps) S::store(out + at, term, left);
                    total[i] += term;
                });
        }
        for (int i = 0; i < N; ++i) {
            if constexpr (P == kReduce) {
                S::store(in_state(piece.state, 0, i), peak[i], room);
                S::store(in_state(piece.state, 1, i), total[i], room);
                if (keeps) S::store(in_state(piece.state, 2, i), peak[i], room);
                continue;
            }
            const Vector row =
                R::kReadsGiven ? S::load(given + at_row + i * kLanes, results - at_row) : Vector{};
            total[i] = R::finalize(peak[i], total[i], row, mean, length_of(piece.row));
            if constexpr (!R::kMaps) S::store(out + at_row + i * kLanes, total[i], room);
            if (keeps && P == kFinish) {
                const Vector own_peak = S::load(in_state(piece.state, 2, i), room);
                total[i] = S::first(repeated) ? S::all(1) : R::rebase(total[i], own_peak, peak[i]);
            }
        }
        if constexpr (P != kReduce && R::kMaps)
            each([&](int i, int64_t at, int64_t left) { map(at, left, peak[i], total[i], keeps); });
    }

    template <Pass P>
    OW_INLINE void run(const Piece& piece) const {
        if (width == 1) return along<P>(piece);
        int64_t column = 0;
        for (; column + 4 * kLanes <= width; column += 4 * kLanes) across<P, 4>(piece, column, 0);
        // The last vector steps back to end with the item, and so repeats a few columns.
        const int64_t last = width < kLanes ? 0 : width - kLanes;
        for (; column < width; column += kLanes) {
            const int repeated = column < last ? 0 : column - last;
            across<P, 1>(piece, column - repeated, repeated);
        }
    }

    // The softmax of rows [begin, end), which are whole groups of one-vector rows. Three sweeps subtract each
    // row's maximum, take the exponentials, and divide by each row's sum. So the exponentials use full
    // vectors, and each sweep's dependency chains are short enough for the core to overlap one group with the
    // next.
    OW_INLINE void softmax_groups(int64_t begin, int64_t end) const {
        const int64_t first = path.offsets[begin], count = path.offsets[end] - first;
        A terms[(kSweptRows + 1) * kLanes];
        // `terms`, indexed as `x` is.
        A* const by_element = reinterpret_cast<A*>(size_t(terms) - first * sizeof(A));
        const Rows<T, kShift, A> shift = {x, {}, {}, {}, by_element, path};
        const Rows<A, kNormalise, T> normalise = {by_element, {}, {}, {}, out, path};
        for (int64_t row = begin; row < end; row += kLanes) shift.template along_group<1>(row);
        for (int64_t at = 0; at < count; at += kLanes) {
            prefetch(first + count + at);
            S::store(terms + at, S::exp(S::load(terms + at)));
        }
        for (int64_t row = begin; row < end; row += kLanes) normalise.template along_group<1>(row);
    }

    // Does groups of short rows from `row` on. Returns the first row that is left.
    __attribute__((flatten, noinline)) int64_t run_groups(int64_t row, int64_t end, int64_t own_end) const {
        const Rows copy = *this;  // which stores cannot alias
        const int64_t limit = R::kMaps ? own_end : path.offsets[path.rows];
        const auto is_group = [&](int64_t first, int64_t longest) {
            return first + kLanes <= end && copy.path.offsets[first + kLanes] + kLanes <= limit &&
                   copy.are_at_most(first, longest);
        };
        for (int64_t stop;; row = stop) {
            stop = row + kLanes;
            if (!is_group(row, kLanes)) {
                if (!is_group(row, kShort - 1)) return row;
                copy.along_group<4>(row);
            } else if constexpr (K == kSoftmax) {
                while (stop < row + kSweptRows && is_group(stop, kLanes)) stop += kLanes;
                copy.softmax_groups(row, stop);
            } else {
                copy.along_group<1>(row);
            }
        }
    }

    // Whether kLanes rows from `row` on all have at most so many items.
    OW_INLINE bool are_at_most(int64_t row, int64_t items) const {
        using Offsets = simd::Vectors<int64_t>;
        Offsets::Vector slack = {};
        for (const int64_t* at = path.offsets + row; at < path.offsets + row + kLanes; at += Offsets::kLanes)
            slack |= items + Offsets::load(at) - Offsets::load(at + 1);
        return Offsets::across(slack, [](auto a, auto b) { return a | b; })[0] >= 0;
    }

    // Rows [begin, end), none of them cut.
    __attribute__((flatten, noinline)) void run_whole(int64_t begin, int64_t end) const {
        const Rows copy = *this;  // which stores cannot alias
        const int64_t *const offsets = path.offsets, own_end = offsets[end] * width;
        for (int64_t row = begin; row < end;) {
            if (width == 1) row = run_groups(row, end, own_end);
            for (const int64_t stop = row + kLanes; row < stop && row < end; ++row)
                if (!R::kMaps || offsets[row] < offsets[row + 1])
                    copy.run<kWhole>(
                        {row, offsets[row] * copy.width, offsets[row + 1] * copy.width, own_end});
        }
    }

    // What tile t holds of a cut row.
    template <Pass P>
    __attribute__((flatten, noinline)) void run_piece(int64_t row, int64_t t, A* state,
                                                      const A* merged) const {
        const Rows copy = *this;
        const int64_t first = path.offsets[row], end = (first + path.items_before(row, t + 1)) * width;
        copy.run<P>({row, (first + path.items_before(row, t)) * width, end, end, state, merged});
    }

    // Adds one piece's state to another's.
    void merge(A* into, const A* other) const {
        for (int64_t c = 0; c < width; c += kLanes) {
            const Vector a = S::load(into + c, width - c), b = S::load(other + c, width - c);
            const Vector peak = R::kPeaks ? raise(a, b) : a;
            const Vector total = R::rebase(S::load(into + width + c, width - c), a, peak) +
                                 R::rebase(S::load(other + width + c, width - c), b, peak);
            S::store(into + c, peak, width - c);
            S::store(into + width + c, total, width - c);
        }
    }
};

}  // namespace ragged
