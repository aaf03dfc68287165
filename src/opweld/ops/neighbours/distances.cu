// The gradient of squared distances to chosen points. A thread owns one coordinate of one query.
#include "../clouds.h"

template <typename T>
__global__ void spread_gradients(const T* points, const int64_t* bounds, int size, const T* queries,
                                 const int64_t* query_bounds, int query_size, int count, int k, int dims,
                                 const int* idx, const float* grad, T* to_points, T* to_queries,
                                 int64_t total) {
    const int64_t slot = blockIdx.x * int64_t(blockDim.x) + threadIdx.x, query = slot / dims;
    if (query >= total) return;
    const clouds::Span span =
        clouds::span_of(bounds, size, clouds::cloud_of(query_bounds, query_size, count, query));
    const T q = queries[slot];
    T sum = 0;
    for (int64_t pair = query * k; pair < (query + 1) * k; ++pair) {
        if (unsigned(idx[pair]) >= unsigned(span.length)) continue;
        const int64_t other = (span.begin + idx[pair] - query) * dims + slot;
        const T pull = 2 * grad[pair] * (q - points[other]);
        sum += pull;
        atomicAdd(to_points + other, -pull);
    }
    to_queries[slot] = sum;
}
