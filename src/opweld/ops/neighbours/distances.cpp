// The gradient of squared distances to chosen points. A thread owns whole clouds, so sums have a fixed order.
#include "../clouds.h"

template <typename T>
void spread_gradients_cpu(const T* points, const int64_t* bounds, int size, const T* queries,
                          const int64_t* query_bounds, int query_size, int count, int k, int dims,
                          const int* idx, const float* grad, T* to_points, T* to_queries) {
    ow::parallel_for(0, count, 1, [&](int64_t low, int64_t high) {
        for (int cloud = int(low); cloud < high; ++cloud) {
            const clouds::Span span = clouds::span_of(bounds, size, cloud);
            const clouds::Span own = clouds::span_of(query_bounds, query_size, cloud);
            for (int64_t query = own.begin; query < own.begin + own.length; ++query) {
                T* __restrict__ sum = to_queries + query * dims;
                for (int axis = 0; axis < dims; ++axis) sum[axis] = 0;
                for (int64_t pair = query * k; pair < (query + 1) * k; ++pair) {
                    if (unsigned(idx[pair]) >= unsigned(span.length)) continue;
                    const int64_t other = (span.begin + idx[pair]) * dims;
                    T* __restrict__ to = to_points + other;
                    const T twice = 2 * grad[pair];
                    for (int axis = 0; axis < dims; ++axis) {
                        const T pull = twice * (queries[query * dims + axis] - points[other + axis]);
                        sum[axis] += pull;
                        to[axis] -= pull;
                    }
                }
            }
        }
    });
}
