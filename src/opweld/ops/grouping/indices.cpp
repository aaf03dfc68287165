// Checks that every index is -1 or a point of its cloud. OP is the name of the op that asks.
#include "../counts.h"

template <typename I>
struct Range {
    I lowest = -1, highest = -1;

    Range(const I* idx, int64_t count) {
        constexpr int kLanes = 32;  // a fixed number, so that the compiler uses vectors
        I low = -1, high = -1;
        const auto take = [&](I index) {
            low = index < low ? index : low, high = index > high ? index : high;
        };
        for (; count >= kLanes; idx += kLanes, count -= kLanes)
            for (int i = 0; i < kLanes; ++i) take(idx[i]);
        for (int64_t i = 0; i < count; ++i) take(idx[i]);
        lowest = low, highest = high;
    }

    bool fits(int64_t length) const { return lowest >= -1 && highest < length; }
};

// Rows [begin, end) of the indices, `width` to a row, belong to clouds of `length` points.
template <typename I>
void check_rows(const I* idx, int64_t begin, int64_t end, int64_t width, int64_t length) {
    bool fits = true;
    ow::parallel_for(begin * width, end * width, 1 << 17, [&](int64_t low, int64_t high) {
        if (!Range<I>(idx + low, high - low).fits(length)) __atomic_store_n(&fits, false, __ATOMIC_RELAXED);
    });
    for (int64_t row = begin; !fits && row < end; ++row) {
        const Range<I> range(idx + row * width, width);
        if (range.fits(length)) continue;
        throw std::out_of_range("index " + std::to_string(range.lowest < -1 ? range.lowest : range.highest) +
                                " in idx[" + std::to_string(row) + "] is out of range for a cloud of " +
                                std::to_string(length) + " points; -1 stands for none");
    }
}

// Without bounds, every cloud has N points.
template <typename I, typename Bound>
void OP(const Bound* point_bounds, int64_t N, const I* idx, const Bound* query_bounds, int64_t rows,
        int64_t width, int64_t clouds, bool has_bounds) {
    if (!has_bounds) return check_rows(idx, 0, rows, width, N);
    const char* const demand = "a batch's counts must add up to its ";
    counts::check(point_bounds, clouds, N, demand);
    counts::check(query_bounds, clouds, rows, demand);
    for (int64_t cloud = 0, begin = 0; cloud < clouds; ++cloud) {
        const int64_t length = counts::length_of(point_bounds, cloud),
                      end = begin + counts::length_of(query_bounds, cloud);
        // OpenPCDet marks an empty ball with index 0, even where the cloud has no point 0.
        if (sizeof(Bound) != 4 || length) check_rows(idx, begin, end, width, length);
        begin = end;
    }
}
