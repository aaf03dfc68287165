// What each operator does to one column of one row, for CUDA (on numbers) and for the CPU (on vectors).
//
// Every operator consists of some of three steps: find the row's maximum (`peak`), add up a `term` of each
// item, and `map` each item to a result. `x` and `y` are the inputs of an item, and `given` is an input of
// the row.
#pragma once

namespace ragged {

// As Kind in rows.py. The last two are the CPU's steps of a softmax, before and after its exponentials.
enum Kind { kSum, kMax, kSoftmax, kSpread, kMaxGradient, kSoftmaxGradient, kShift, kNormalise };

// The type in which items are combined. Integers have only sums and maxima, and those are exact.
template <typename T>
struct Wider {
    using type = ow::acc_t<T>;
};
template <>
struct Wider<int32_t> {
    using type = int64_t;
};

template <typename T>
constexpr bool kIsInteger = false;
template <>
inline constexpr bool kIsInteger<int32_t> = true;
template <>
inline constexpr bool kIsInteger<int64_t> = true;

// A result has its items' type, but a sum of integers is int64.
template <typename T, int K>
struct Result {
    using type = T;
};
template <>
struct Result<int32_t, kSum> {
    using type = int64_t;
};

// `Maths` supplies the operations that differ between a GPU and the CPU. Its `larger` returns NaN if either
// argument is NaN; `larger_number` need not.
template <int K, typename Value, typename Maths, typename T>
struct Rule {
    using Number = decltype(Maths::lowest());
    static constexpr bool kPeaks = K == kMax || K == kSoftmax || K == kShift;
    static constexpr bool kAdds = K != kMax && K != kSpread && K != kShift;
    static constexpr bool kReduces = kPeaks || kAdds;
    static constexpr bool kMaps = K != kSum && K != kMax;
    static constexpr bool kReadsX = K != kSpread;
    static constexpr bool kReadsY = K == kSoftmaxGradient;
    static constexpr bool kReadsGiven = K == kSpread || K == kMaxGradient;
    static constexpr bool kReadsPeak = K == kMaxGradient;

    // Softmax starts from a finite peak, so that a run of -inf adds 0 rather than NaN.
    static OW_INLINE Value no_peak() {
        if constexpr (kIsInteger<T>) {
            return Value{} + Number(~0ull << (8 * sizeof(T) - 1));
        } else {
            return Value{} + (K == kMax ? -Maths::infinity() : Maths::lowest());
        }
    }

    // A NaN makes the terms of a softmax NaN anyway, so softmax can use the cheaper maximum.
    static OW_INLINE Value raise(Value peak, Value x) {
        if constexpr (K == kMax) return Maths::larger(peak, x);
        return Maths::larger_number(peak, x);
    }

    static OW_INLINE Value term(Value x, Value y, Value peak) {
        if constexpr (K == kSoftmax) return Maths::exp(x - peak);
        if constexpr (K == kSoftmaxGradient) return x * y;
        if constexpr (K == kMaxGradient) return (x == peak) | (x != x) ? Value{} + 1 : Value{};
        return x;
    }

    // Converts a total of terms that were taken relative to the peak `from`, to one relative to the higher
    // peak `to`.
    static OW_INLINE Value rebase(Value total, Value from, Value to) {
        if constexpr (K == kSoftmax) return total * Maths::exp(from - to);
        return total;
    }

    // The row's result, or the factor that `map` needs.
    static OW_INLINE Value finalize(Value peak, Value total, Value given, bool mean, Value length) {
        if constexpr (K == kSum && !kIsInteger<T>) return mean ? total / length : total;
        if constexpr (K == kMax || K == kShift) return peak;
        if constexpr (K == kSoftmax || K == kNormalise) return Maths::reciprocal(total);
        if constexpr (K == kSpread) return mean ? given / length : given;
        if constexpr (K == kMaxGradient) return given / total;
        return total;
    }

    // The result for one item. `factor` comes from `finalize`.
    static OW_INLINE Value map(Value x, Value y, Value term, Value factor) {
        if constexpr (K == kShift) return x - factor;
        if constexpr (K == kSoftmax || K == kNormalise) return term * factor;
        if constexpr (K == kSpread) return factor;
        if constexpr (K == kMaxGradient) return term > 0 ? factor : Value{};
        return x * (y - factor);
    }

    static OW_INLINE Value map_at_peak(Value x, Value y, Value peak, Value factor) {
        return map(x, y, term(x, y, peak), factor);
    }
};

// Work is divided along a merge path, which has one step for each item and one for each row. So neither long
// rows nor runs of empty rows can unbalance it. A tile is `tile` steps, and owns the rows that start in it. A
// row with more than 2 * `tile` items is cut into pieces at the boundaries of the tiles.
struct Path {
    const int64_t* offsets;
    int64_t rows, tile;

    OW_INLINE int64_t start(int64_t row) const { return offsets[row] + row; }
    OW_INLINE int64_t length(int64_t row) const { return offsets[row + 1] - offsets[row]; }
    OW_INLINE bool is_cut(int64_t length) const { return length > 2 * tile; }
    OW_INLINE int64_t first_tile(int64_t row) const { return start(row) / tile; }
    OW_INLINE int64_t last_tile(int64_t row) const { return (start(row + 1) - 2) / tile; }

    // How many of the row's items lie before tile t.
    OW_INLINE int64_t items_before(int64_t row, int64_t t) const {
        const int64_t steps = t * tile - start(row);
        return steps < 0 ? 0 : steps < length(row) ? steps : length(row);
    }
};

// A tile holds at most two pieces of cut rows: one that began earlier, and one that begins there.
OW_INLINE int64_t slot_of(int64_t t, bool begins) { return 2 * t + begins; }

}  // namespace ragged
