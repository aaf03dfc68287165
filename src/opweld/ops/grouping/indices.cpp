// Checks that every index is -1 or a point of its cloud. OP is the name of the calling op, which begins the
// error message.
#include "../counts.h"

template <typename I>
bool all_fit(const I* idx, int64_t count, int64_t length) {
    typedef I Lanes __attribute__((vector_size(32), aligned(alignof(I)), may_alias));
    constexpr int kLanes = sizeof(Lanes) / sizeof(I);
    const I last = sizeof(I) == 4 && length > INT32_MAX ? INT32_MAX : length - 1;
    Lanes wrong = {};
    for (; count >= kLanes; idx += kLanes, count -= kLanes) {
        const Lanes some = *reinterpret_cast<const Lanes*>(idx);
        wrong |= Lanes((some < -1) | (some > last));
    }
    bool fit = true;
    for (int i = 0; i < kLanes; ++i) fit &= !wrong[i];
    for (int i = 0; i < count; ++i) fit &= idx[i] >= -1 && idx[i] <= last;
    return fit;
}

// Rows [begin, end) of the indices, `width` to a row, belong to clouds of `length` points.
template <typename I>
void check_rows(const I* idx, int64_t begin, int64_t end, int64_t width, int64_t length) {
    bool fits = true;
    ow::parallel_for(begin * width, end * width, 1 << 17, [&](int64_t low, int64_t high) {
        if (!all_fit(idx + low, high - low, length)) __atomic_store_n(&fits, false, __ATOMIC_RELAXED);
    });
    for (int64_t at = begin * width; !fits && at < end * width; ++at) {
        if (idx[at] >= -1 && idx[at] < length) continue;
        throw std::out_of_range("index " + std::to_string(idx[at]) + " in idx[" + std::to_string(at / width) +
                                "] is out of range for a cloud of " + std::to_string(length) +
                                " points; -1 stands for none");
    }
}

// Without bounds, every cloud has N points.
template <typename I, typename Bound>
void OP(const Bound* point_bounds, int64_t N, const I* idx, const Bound* query_bounds, int64_t rows,
        int64_t width, int64_t clouds, bool has_bounds) {
    if (!has_bounds) return check_rows(idx, 0, rows, width, N);
    const char* const prefix = "a batch's counts must add up to its ";
    counts::check(point_bounds, clouds, N, prefix);
    counts::check(query_bounds, clouds, rows, prefix);
    for (int64_t cloud = 0, begin = 0; cloud < clouds; ++cloud) {
        const int64_t length = counts::length_of(point_bounds, cloud),
                      end = begin + counts::length_of(query_bounds, cloud);
        // OpenPCDet marks an empty ball with index 0, even where the cloud has no point 0.
        if (sizeof(Bound) != 4 || length) check_rows(idx, begin, end, width, length);
        begin = end;
    }
}
