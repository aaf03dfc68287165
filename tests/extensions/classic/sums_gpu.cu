#include <math.h>
#include <torch/extension.h>

#include "points.h"

#if __has_include(<curand_kernel.h>)
#include <curand_kernel.h>

__global__ void draw_kernel(uint64_t seed, double* out) {
    curandState state;
    curand_init(seed, threadIdx.x * 1001, threadIdx.x, &state);
    out[4 * threadIdx.x] = curand(&state);
    out[4 * threadIdx.x + 1] = curand_uniform(&state);
    out[4 * threadIdx.x + 2] = curand_normal(&state);
    out[4 * threadIdx.x + 3] = curand_normal(&state);
}
#else
__global__ void draw_kernel(uint64_t, double*) { __trap(); }
#endif

at::Tensor draw(at::Tensor like, uint64_t seed) {
    at::Tensor out = like.new_empty({512, 4}, at::kDouble);
    draw_kernel<<<1, 512>>>(seed, out.data_ptr<double>());
    return out;
}

at::Tensor count_labels(at::Tensor labels, int classes, int threads) {
    at::Tensor counts = torch::zeros({classes}, torch::dtype(torch::kInt32).device(torch::kCUDA));
    const int n = labels.size(0);
    count_kernel<<<(n + threads - 1) / threads, threads>>>(n, labels.data_ptr<int>(), counts.data_ptr<int>());
    return counts;
}

inline __host__ __device__ float lerp(float a, float b, float t) {
    return a + t * (b - a);
}  // C++20 has one too

namespace plain {
__global__ void negate(float* x) { x[threadIdx.x] = lerp(x[threadIdx.x], 0.f, 2.f); }
}  // namespace plain

__constant__ int step = 64;

template <typename T>
__global__ void row_sums_kernel(const torch::PackedTensorAccessor32<T, 2, torch::RestrictPtrTraits> x,
                                T* sums, bool wait) {
    __shared__ T parts[64];
    parts[threadIdx.x] = threadIdx.x < x.size(1) ? x[blockIdx.x][threadIdx.x] : 0;
    if (wait) __syncthreads();
    if (threadIdx.x == 0)
        for (int i = 0; i < step; ++i) sums[blockIdx.x] += parts[i];
}

// torch changes the sums before and after the kernel does, behind a pointer that was taken at the start.
at::Tensor row_sums(at::Tensor x, bool wait) {
    at::Tensor sums = at::empty({x.size(0)}, x.type());
    AT_DISPATCH_FLOATING_TYPES(x.type(), "row_sums", ([&] {
                                   scalar_t* data = sums.data<scalar_t>();
                                   sums.fill_(1);
                                   row_sums_kernel<<<x.size(0), 64>>>(
                                       x.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(), data,
                                       wait);
                               }));
    return sums - 1;
}
