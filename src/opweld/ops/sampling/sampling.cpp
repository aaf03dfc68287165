// Exact farthest point sampling on the CPU: a thread a cloud, and one sample at a time through `Tree`.

#include "tree.h"

namespace sampling {

inline void sample_cloud(const float* points, float* nearest, Span cloud, int32_t* idx, int samples,
                         int lanes, int rules) {
    const TieOrder order(cloud.length, lanes);
    const bool repeat = rules & kRepeat;
    const int first_index = rules & kGlobal ? int(cloud.begin) : 0;
    Tree tree(points, nearest, cloud.length, samples, order, rules, !repeat);
    int done = 0, filler = no_sample(cloud, rules);
    Point sample = cloud.length ? clouds::load_point(points, 0) : Point{kInfinity, 0, 0};
    if (clouds::is_finite(sample)) idx[done++] = first_index;
    while (done < samples) {
        if (done) tree.apply(sample);
        const Best best = tree.best();
        if (best.distance < 0) break;
        filler = repeat ? first_index + order.index(best.rank) : filler;
        if (repeat && best.distance == 0) break;
        sample = tree.take(best.rank, !repeat);
        idx[done++] = first_index + order.index(best.rank);
    }
    while (done < samples) idx[done++] = filler;
    if (nearest) tree.save_distances(nearest);
}

}  // namespace sampling

// The arguments are those of the kernel `sample`.
void sample_clouds(const float* points, const int64_t* offsets, const int32_t* counts, int size, int clouds,
                   int32_t* idx, const int32_t* quotas, int m, int lanes, int rules, float* nearest) {
    using namespace sampling;
    ow::parallel_for(0, clouds, 1, [&](int64_t begin, int64_t end) {
        for (int which = begin; which < end; ++which) {
            const Span cloud = cloud_span(offsets, counts, size, which),
                       result = clouds::span_of(quotas, m, which);
            if (result.length == 0) continue;
            sample_cloud(points + 3 * cloud.begin, nearest ? nearest + cloud.begin : nullptr, cloud,
                         idx + result.begin, result.length, lanes, rules);
        }
    });
}
