// Exact farthest point sampling on the CPU: one sample at a time through `Tree`. Each cloud of a batch has
// one thread; a single cloud has them all.

#include <stdexcept>
#include <string>

#include "tree.h"

namespace sampling {

// Returns the number of samples. It may change `filler`, the index that fills the rest of the result.
template <bool Wide>
int sample_cloud(const Cloud& cloud, float* nearest, int start, int32_t* idx, int samples, int lanes,
                 int rules, int first_index, int threads, int& filler) {
    const TieOrder order(cloud.length, lanes);
    const bool repeat = rules & kRepeat;
    Tree<Wide> tree(cloud, samples, order, rules, repeat ? -1 : start, threads);
    int done = 0, index = start;
    Point sample = {};
    if (cloud.length && cloud.is_finite(start)) {
        sample = clouds::load_point(cloud.point(start), 0);
        idx[done++] = first_index + start;
    }
    while (done < samples) {
        if (done) tree.apply(sample, cloud.point(index));
        const Best best = tree.best();
        if (best.distance < 0) break;
        index = order.index(best.rank);
        filler = repeat ? first_index + index : filler;
        if (repeat && best.distance == 0) break;
        sample = tree.take(best.rank, !repeat);
        idx[done++] = first_index + index;
    }
    if (nearest) tree.save_distances(nearest);
    return done;
}

}  // namespace sampling

// The arguments are those of the kernel `sample`, and `dims`. The runtime puts the name of this function in
// front of an error.
template <bool Wide>
void farthest_point_sample(const float* points, const int64_t* offsets, const int32_t* counts, int size,
                           int clouds, int32_t* idx, const int64_t* places, const int32_t* quotas, int m,
                           const int64_t* starts, int lanes, int rules, float ceiling, float* nearest,
                           int64_t dims) {
    using namespace sampling;
    for (int which = 0; starts && which < clouds; ++which) {
        const int length = cloud_span(offsets, counts, size, which).length;
        if (length == 0 || (starts[which] >= 0 && starts[which] < length)) continue;
        throw std::out_of_range("start " + std::to_string(starts[which]) + " is out of range for cloud " +
                                std::to_string(which) + ", which has " + std::to_string(length) + " points");
    }
    const int threads = clouds == 1 ? ow::num_threads() : 1;  // for each cloud
    ow::parallel_for(0, clouds, 1, [&](int64_t begin, int64_t end) {
        for (int which = begin; which < end; ++which) {
            const Span span = cloud_span(offsets, counts, size, which),
                       result = cloud_span(places, quotas, m, which);
            if (result.length == 0) continue;
            float* own_nearest = nearest ? nearest + span.begin : nullptr;
            const Cloud cloud = {points + dims * span.begin, span.length, dims, own_nearest, ceiling};
            int32_t* own = idx + result.begin;
            int filler = no_sample(span, rules);
            const int done = sample_cloud<Wide>(cloud, own_nearest, starts && span.length ? starts[which] : 0,
                                                own, result.length, lanes, rules,
                                                rules & kGlobal ? span.begin : 0, threads, filler);
            std::fill(own + done, own + result.length, filler);
        }
    });
}
