// Reductions and maps over ragged rows on the CPU. See rules.h.
//
// Threads share out tiles whose size does not depend on their number, so neither do the results. Rows of
// single numbers are vectorised along the row, a short one being one masked vector with no branch to
// mispredict; rows of wider items are vectorised across the item.
#include "../huge_pages.h"
#include "../vectors.h"
#include "rules.h"

namespace ragged {

template <typename Element>
struct Buffer {
    Element* const at;
    explicit Buffer(int64_t size) : at(new Element[size]) {}
    Buffer(const Buffer&) = delete;
    ~Buffer() { delete[] at; }
};

// A whole row takes all its steps at once. A piece of a cut row takes them in two goes, with a merge between.
enum Go { kWhole, kReduce, kFinish };

template <typename T, int K>
struct Rows {
    using A = typename Wider<T>::type;
    using Out = typename Result<T, K>::type;
    using S = simd::Vectors<A>;
    using Vector = typename S::Vector;
    using R = Rule<K, Vector, S, T>;
    static constexpr int kLanes = S::kLanes;

    const T *x, *y, *peaks, *given;
    Out* out;
    Path path;
    int64_t width, elements;
    bool mean;

    // Elements [begin, end) of `row`. The thread may scribble on results up to `own_end`, for it writes them
    // later. `state` is `width` peaks and `width` totals, for a cut row.
    struct Piece {
        int64_t row, begin, end, own_end;
        A* state;
    };

    OW_INLINE Vector xs(int64_t at) const { return R::kReadsX ? S::load(x + at, elements - at) : Vector{}; }
    OW_INLINE Vector ys(int64_t at) const { return R::kReadsY ? S::load(y + at, elements - at) : Vector{}; }
    static OW_INLINE Vector raise(Vector a, Vector b) { return R::raise(a, b); }
    static OW_INLINE Vector add(Vector a, Vector b) { return a + b; }

    // Combines value(at) over a run of single numbers, in four chains so that none waits for another.
    template <bool IsShort, typename Value, typename Combine>
    static OW_INLINE Vector fold(int64_t at, int64_t end, Vector nothing, Value value, Combine combine) {
        if constexpr (IsShort) return S::across(S::first(end - at) ? value(at) : nothing, combine);
        Vector chains[4] = {nothing, nothing, nothing, nothing};
        for (; at + 4 * kLanes <= end; at += 4 * kLanes)
            for (int i = 0; i < 4; ++i) chains[i] = combine(chains[i], value(at + i * kLanes));
        for (; at < end; at += kLanes)
            chains[0] = combine(chains[0], S::first(end - at) ? value(at) : nothing);
        return S::across(combine(combine(chains[0], chains[1]), combine(chains[2], chains[3])), combine);
    }

    template <Go G, bool IsShort>
    OW_INLINE void along(const Piece& piece) const {
        const auto [row, begin, end, own_end, state] = piece;
        Vector peak = R::kReadsPeak ? S::all(A(peaks[row])) : Vector{}, total = {};
        if constexpr (G == kFinish && R::kReduces) {
            peak = S::all(state[0]), total = S::all(state[1]);
        } else {
            const auto item = [&](int64_t at) { return xs(at); };
            const auto term = [&](int64_t at) { return R::term(xs(at), ys(at), peak); };
            if constexpr (R::kPeaks) peak = fold<IsShort>(piece.begin, piece.end, R::no_peak(), item, raise);
            if constexpr (R::kAdds) total = fold<IsShort>(piece.begin, piece.end, Vector{}, term, add);
        }
        if constexpr (G == kReduce) {
            state[0] = peak[0], state[1] = total[0];
            return;
        }
        const Vector closed =
            R::close(peak, total, R::kReadsGiven ? S::all(A(given[row])) : Vector{}, mean, path.length(row));
        if constexpr (!R::kMaps)
            out[row] = Out(closed[0]);
        else if constexpr (IsShort)
            S::store(out + begin, R::map_at_peak(xs(begin), ys(begin), peak, closed), own_end - begin);
        else
            for (int64_t at = begin; at < end; at += kLanes)
                S::store(out + at, R::map_at_peak(xs(at), ys(at), peak, closed), own_end - at);
    }

    // N vectors of columns from `column` on. An item narrower than a vector leaves lanes idle.
    template <Go G, int N>
    OW_INLINE void across(const Piece& piece, int64_t column) const {
        const int64_t begin = piece.begin + column, end = piece.end, at_row = piece.row * width + column;
        const int64_t room = N > 1 ? kLanes : width, results = path.rows * width;
        const auto each = [&](auto step) __attribute__((always_inline)) {
            for (int64_t at = begin; at < end; at += width)
                for (int i = 0; i < N; ++i) step(i, at + i * kLanes);
        };
        const auto x_at = [&](int64_t at) { return N > 1 && R::kReadsX ? S::load(x + at) : xs(at); };
        const auto y_at = [&](int64_t at) { return N > 1 && R::kReadsY ? S::load(y + at) : ys(at); };
        Vector peak[N], total[N] = {};
        for (int i = 0; i < N; ++i)
            peak[i] = R::kReadsPeak ? S::load(peaks + at_row + i * kLanes, results - at_row) : R::no_peak();
        if constexpr (G == kFinish && R::kReduces) {
            for (int i = 0; i < N; ++i) {
                peak[i] = S::load(piece.state + column + i * kLanes, room);
                total[i] = S::load(piece.state + width + column + i * kLanes, room);
            }
        } else {
            if constexpr (R::kPeaks) each([&](int i, int64_t at) { peak[i] = raise(peak[i], x_at(at)); });
            if constexpr (R::kAdds)
                each([&](int i, int64_t at) { total[i] += R::term(x_at(at), y_at(at), peak[i]); });
        }
        for (int i = 0; i < N; ++i) {
            if constexpr (G == kReduce) {
                S::store(piece.state + column + i * kLanes, peak[i], room);
                S::store(piece.state + width + column + i * kLanes, total[i], room);
            } else {
                const Vector row =
                    R::kReadsGiven ? S::load(given + at_row + i * kLanes, results - at_row) : Vector{};
                total[i] = R::close(peak[i], total[i], row, mean, path.length(piece.row));
                if constexpr (!R::kMaps) S::store(out + at_row + i * kLanes, total[i], room);
            }
        }
        if constexpr (G != kReduce && R::kMaps)
            each([&](int i, int64_t at) {
                S::store(out + at, R::map_at_peak(x_at(at), y_at(at), peak[i], total[i]),
                         N > 1 ? kLanes : piece.own_end - at);
            });
    }

    template <Go G>
    __attribute__((flatten)) void run(const Piece& piece) const {
        if (width == 1) return along<G, false>(piece);
        int64_t column = 0;
        for (; column + 4 * kLanes <= width; column += 4 * kLanes) across<G, 4>(piece, column);
        // The last vector steps back to end with the item, and so repeats a few columns.
        const int64_t last = width < kLanes ? 0 : width - kLanes;
        for (; column < width; column += kLanes) across<G, 1>(piece, column < last ? column : last);
    }

    // Rows [begin, end), none of them cut.
    __attribute__((flatten)) void run_short(int64_t& row, int64_t end, int64_t own_end) const {
        const Rows copy = *this;  // which stores cannot alias
        int64_t next = row;
        for (; next < end && copy.path.length(next) <= kLanes; ++next)
            copy.along<kWhole, true>(
                {next, copy.path.offsets[next], copy.path.offsets[next + 1], own_end, nullptr});
        row = next;
    }

    void run_whole(int64_t begin, int64_t end) const {
        const int64_t own_end = path.offsets[end] * width;
        for (int64_t row = begin; row < end; ++row) {
            if (width == 1 && path.length(row) <= kLanes) run_short(row, end, own_end);
            if (row < end)
                run<kWhole>(
                    {row, path.offsets[row] * width, path.offsets[row + 1] * width, own_end, nullptr});
        }
    }

    Piece piece_of(int64_t row, int64_t t, A* state) const {
        const int64_t first = path.offsets[row], end = (first + path.items_before(row, t + 1)) * width;
        return {row, (first + path.items_before(row, t)) * width, end, end, state};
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

inline int64_t first_row_from(const Path& path, int64_t step) {
    int64_t low = 0, high = path.rows;
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (path.start(middle) < step)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

}  // namespace ragged

template <typename T, int K>
void over_rows_cpu(const T* x, const T* y, const T* peaks, const T* given,
                   typename ragged::Result<T, K>::type* out, const int64_t* offsets, bool mean, int64_t rows,
                   int64_t width) {
    using namespace ragged;
    using Work = Rows<T, K>;
    constexpr int64_t kTileElements = 16384, kLeastTile = 64;
    const int64_t tile = kTileElements / width > kLeastTile ? kTileElements / width : kLeastTile;
    const int64_t tiles = (offsets[rows] + rows + tile - 1) / tile;
    const Path path = {offsets, rows, tile};
    const Work work = {x, y, peaks, given, out, path, width, offsets[rows] * width, mean};
    prefer_huge_pages(out, (Work::R::kMaps ? work.elements : rows * width) * sizeof(*out));
    const Buffer<int64_t> cut(2 * tiles);  // each slot's row, or -1
    const Buffer<typename Work::A> states(path.is_cut(offsets[rows]) ? 2 * tiles * 2 * width : 0);
    const auto state = [&](int64_t slot) { return states.at + slot * 2 * width; };

    ow::parallel_for(0, tiles, 4, [&](int64_t low, int64_t high) {
        for (int64_t t = low, begin = first_row_from(path, low * tile); t < high; ++t) {
            const int64_t end = first_row_from(path, (t + 1) * tile);
            const bool continues =
                begin > 0 && path.is_cut(path.length(begin - 1)) && path.last_tile(begin - 1) >= t;
            const bool cuts = end > begin && path.is_cut(path.length(end - 1));
            cut.at[slot_of(t, false)] = continues ? begin - 1 : -1;
            cut.at[slot_of(t, true)] = cuts ? end - 1 : -1;
            const auto reduce = [&](int64_t slot) {
                if (Work::R::kReduces)
                    work.template run<kReduce>(work.piece_of(cut.at[slot], t, state(slot)));
            };
            if (continues) reduce(slot_of(t, false));
            work.run_whole(begin, end - cuts);
            if (cuts) reduce(slot_of(t, true));
            begin = end;
        }
    });

    // Merging in pairs keeps the rounding error of a long sum small.
    int64_t pieces = 0;
    const Buffer<int64_t> slots(2 * tiles);
    for (int64_t slot = 0; slot < 2 * tiles; ++slot) {
        const int64_t row = cut.at[slot], first = slot / 2;
        if (row >= 0 && (Work::R::kMaps || slot % 2)) slots.at[pieces++] = slot;
        if (row < 0 || slot % 2 == 0 || !Work::R::kReduces) continue;
        const int64_t last = path.last_tile(row);
        for (int64_t step = 1; first + step <= last; step *= 2)
            for (int64_t t = first; t + step <= last; t += 2 * step)
                work.merge(state(slot_of(t, t == first)), state(slot_of(t + step, false)));
    }
    ow::parallel_for(0, pieces, Work::R::kMaps ? 4 : 1024, [&](int64_t low, int64_t high) {
        for (int64_t i = low; i < high; ++i) {
            const int64_t row = cut.at[slots.at[i]];
            work.template run<kFinish>(
                work.piece_of(row, slots.at[i] / 2, state(slot_of(path.first_tile(row), true))));
        }
    });
}
