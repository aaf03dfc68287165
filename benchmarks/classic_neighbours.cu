// The usual neighbour searches, as baselines: a thread owns a query and reads its cloud from the start.
#include "../src/opweld/ops/clouds.h"

__global__ void classic_ball_query(const float* __restrict__ points, int n, const float* __restrict__ centres,
                                   int m, float radius, int k, int* __restrict__ idx) {
    const int64_t own = blockIdx.x * blockDim.x + threadIdx.x, query = blockIdx.y * int64_t(m) + own;
    if (own >= m) return;
    const clouds::Point centre = clouds::load_point(centres, query);
    points += 3 * int64_t(n) * blockIdx.y;
    int* row = idx + query * k;
    int found = 0;
    for (int i = 0; i < n; ++i) {
        if (clouds::squared_distance(clouds::load_point(points, i), centre) < radius * radius) {
            row[found++] = i;
            if (found == k) return;
        }
    }
    const int padding = found ? row[0] : -1;
    while (found < k) row[found++] = padding;
}

__global__ void classic_three_nn(const float* __restrict__ points, int n, const float* __restrict__ queries,
                                 int m, float* __restrict__ dist2, int* __restrict__ idx) {
    const int64_t own = blockIdx.x * blockDim.x + threadIdx.x, query = blockIdx.y * int64_t(m) + own;
    if (own >= m) return;
    const clouds::Point q = clouds::load_point(queries, query);
    points += 3 * int64_t(n) * blockIdx.y;
    const float far = __int_as_float(0x7f800000);
    float best[3] = {far, far, far};
    int index[3] = {-1, -1, -1};
    for (int i = 0; i < n; ++i) {
        const float d = clouds::squared_distance(clouds::load_point(points, i), q);
        if (!(d < best[2])) continue;
#pragma unroll
        for (int j = 2; j >= 0; --j) {
            if (j > 0 && d < best[j - 1]) {
                best[j] = best[j - 1];
                index[j] = index[j - 1];
            } else if (d < best[j]) {
                best[j] = d;
                index[j] = i;
            }
        }
    }
#pragma unroll
    for (int j = 0; j < 3; ++j) {
        dist2[3 * query + j] = best[j];
        idx[3 * query + j] = index[j];
    }
}
