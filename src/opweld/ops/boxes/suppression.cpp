// Greedy suppression on the CPU. Only kept boxes enter the grid, so a box is compared with the kept ones
// around it and no others. A batch is parallel over its clouds. In a single cloud, the threads test a run of
// boxes against all that were kept before the run, and one thread then compares the run's survivors with each
// other.
#include <algorithm>
#include <numeric>
#include <type_traits>
#include <utility>

#include "../neighbours/scratch.h"
#include "areas.h"
#include "disc_lists.h"
#include "footprint_vectors.h"

namespace {

using namespace boxes;

constexpr int kRun = 2048;

// The indices by falling score, NaNs first, and the lowest first among equals: a radix sort, a byte at a
// time.
template <typename S>
std::vector<int> by_falling_score(const S* scores, int count) {
    std::vector<int> order(count), other(count);
    std::iota(order.begin(), order.end(), 0);
    if (!scores) return order;
    using Key = std::conditional_t<sizeof(S) == 4, uint32_t, uint64_t>;
    std::vector<Key> keys(count);
    for (int i = 0; i < count; ++i) {
        const Key bits = __builtin_bit_cast(Key, scores[i] + S(0));
        keys[i] = scores[i] != scores[i] ? 0 : scores[i] < 0 ? bits : bits ^ ~Key(0) >> 1;
    }
    for (int shift = 0; shift < 8 * int(sizeof(Key)); shift += 8) {
        int starts[257] = {};
        for (const Key key : keys) ++starts[(key >> shift & 255) + 1];
        std::partial_sum(starts, starts + 257, starts);
        for (const int i : order) other[starts[keys[i] >> shift & 255]++] = i;
        order.swap(other);
    }
    return order;
}

// Whether any of up to four kept boxes suppresses `own`. Upper bounds of the four areas are computed together
// in vectors. The few pairs that pass get the same exact test as on the GPU.
template <typename T, int Rule>
bool any_suppresses(const Footprint* footprints, const int* kept, int count, const Footprint& own,
                    double threshold) {
    const double share = least_share_for(threshold);
    const FourFootprints a = gathered(footprints, kept, count), b = seen_from(a, repeated(own));
    const Doubles needed = share * (a.area() + b.area());
    auto may_suppress = area_bound<Rule>(a, b) > needed;
    if (!(may_suppress[0] | may_suppress[1] | may_suppress[2] | may_suppress[3])) return false;
    if (Rule != kUpright && share > 0.01)
        may_suppress &= exact_area(widened<Rule>(a), widened<Rule>(b)) > needed;
    for (int lane = 0; lane < count; ++lane) {
        if (!may_suppress[lane]) continue;
        const BoxPair<Rule, T> pair(footprints[kept[lane]], own);
        if (pair.may_share(share) && pair.exceed(threshold)) return true;
    }
    return false;
}

// Returns how many it wrote to `keep`.
template <typename T, typename S, int Rule>
int suppress_cloud(const T* rows, int columns, const S* scores, int count, double threshold, int most,
                   bool is_threaded, int64_t* keep) {
    const auto for_each = [&](int begin, int end, auto work) {
        const auto part = [&](int64_t low, int64_t high) {
            for (int i = low; i < high; ++i) work(i);
        };
        is_threaded ? ow::parallel_for(begin, end, 256, part) : part(begin, end);
    };
    const std::vector<int> order = by_falling_score(scores, count);
    const double share = least_share_for(threshold);
    const auto footprints = scratch<Footprint>(count);
    const auto discs = scratch<Disc>(count);
    for_each(0, count, [&](int i) {
        if (i + 8 < count) __builtin_prefetch(rows + int64_t(order[i + 8]) * columns + 3);
        footprints[i] = footprint_of<Rule>(rows + int64_t(order[i]) * columns);
        discs[i] = disc_of<Rule>(footprints[i], share, i);
    });

    DiscLists kept_discs(discs.get(), count);
    const auto is_suppressed = [&](int own, int since) {
        int near[4], waiting = 0;
        const auto test = [&] {
            return any_suppresses<T, Rule>(footprints.get(), near, std::exchange(waiting, 0), footprints[own],
                                           threshold);
        };
        const auto note = [&](int other) { return near[waiting++] = other, waiting == 4 && test(); };
        return kept_discs.any(
                   discs[own], [&](int other) { return other >= since; }, note) ||
               (waiting && test());
    };
    int kept = 0;
    bool is_dropped[kRun] = {};
    for (int begin = 0; begin < count && kept < most; begin += kRun) {
        const int end = std::min(begin + kRun, count);
        if (is_threaded && begin)
            for_each(begin, end, [&](int i) { is_dropped[i - begin] = is_suppressed(i, 0); });
        for (int i = begin; i < end && kept < most; ++i) {
            if (is_dropped[i - begin] || is_suppressed(i, is_threaded ? begin : 0)) continue;
            kept_discs.add(discs[i]);
            keep[kept++] = order[i];
        }
    }
    return kept;
}

}  // namespace

// The results are those of `collect` in suppression.cu.
template <typename T, typename S, int Rule>
void suppress_cpu(const T* rows, int columns, const int64_t* offsets, int size, int count, const S* scores,
                  double threshold, int most, bool is_padded, int64_t* keep, int64_t* counts) {
    const bool is_threaded = count == 1 && size > kRun && ow::num_threads() > 1;
    const auto suppress = [&](int64_t low, int64_t high) {
        for (int cloud = low; cloud < high; ++cloud) {
            const clouds::Span span = clouds::span_of(offsets, size, cloud);
            int64_t* own = keep + (is_padded ? int64_t(cloud) * most : span.begin);
            counts[cloud] = suppress_cloud<T, S, Rule>(rows + span.begin * columns, columns,
                                                       scores ? scores + span.begin : nullptr, span.length,
                                                       threshold, most, is_threaded, own);
            std::fill(own + counts[cloud], own + (is_padded ? most : span.length), -1);
        }
    };
    count == 1 ? suppress(0, 1) : ow::parallel_for(0, count, 1, suppress);
}
