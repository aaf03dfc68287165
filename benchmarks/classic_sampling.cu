// Farthest point sampling as PointNet++ introduced it, to measure against: a block owns a cloud, and for
// each sample lowers every distance in global memory, then finds the largest by halving in shared memory.
// Ties, duplicates and NaN follow opweld.ops, given a finite first point and enough others. `nearest` starts
// infinite.
template <int THREADS>
__global__ void classic(const float* __restrict__ points, int n, int m, float* __restrict__ nearest,
                        int32_t* __restrict__ idx) {
    __shared__ float farthest[THREADS];
    __shared__ int which[THREADS];
    const int tid = threadIdx.x;
    points += int64_t(blockIdx.x) * n * 3, nearest += int64_t(blockIdx.x) * n, idx += int64_t(blockIdx.x) * m;
    for (int i = tid; i < n; i += THREADS) {
        if (!isfinite(points[3 * i] + points[3 * i + 1] + points[3 * i + 2]) || i == 0) nearest[i] = -1;
    }
    if (tid == 0) idx[0] = 0;
    for (int j = 1, last = 0; j < m; ++j) {
        const float x = points[3 * last], y = points[3 * last + 1], z = points[3 * last + 2];
        float best = -1;
        int at = 0;
        for (int i = tid; i < n; i += THREADS) {
            const float dx = points[3 * i] - x, dy = points[3 * i + 1] - y, dz = points[3 * i + 2] - z;
            const float distance = nearest[i] = fminf(nearest[i], fmaf(dz, dz, fmaf(dx, dx, dy * dy)));
            if (distance > best) best = distance, at = i;
        }
        __syncthreads();
        farthest[tid] = best, which[tid] = at;
        __syncthreads();
#pragma unroll
        for (int half = THREADS / 2; half; half /= 2) {
            if (tid < half) {
                const float other = farthest[tid + half];
                const int other_at = which[tid + half];
                if (other > best || (other == best && other_at < at))
                    farthest[tid] = best = other, which[tid] = at = other_at;
            }
            __syncthreads();
        }
        last = which[0];
        if (tid == last % THREADS) idx[j] = last, nearest[last] = -1;
    }
}
