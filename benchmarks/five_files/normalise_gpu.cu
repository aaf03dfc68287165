#include <c10/cuda/CUDAStream.h>

#include "normalise.h"

constexpr int threads = 128;

// A block owns a row, and sums its squares in shared memory.
template <typename T>
__global__ void normalise_kernel(const T* x, int64_t width, float length, T* out) {
    __shared__ float sums[threads];
    x += blockIdx.x * width;
    out += blockIdx.x * width;
    float sum = 0;
    for (int64_t i = threadIdx.x; i < width; i += threads) sum += float(x[i]) * float(x[i]);
    sums[threadIdx.x] = sum;
    __syncthreads();
    for (int half = threads / 2; half; half /= 2) {
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
        __syncthreads();
    }
    const float scale = length / sqrtf(sums[0]);
    for (int64_t i = threadIdx.x; i < width; i += threads) out[i] = float(x[i]) * scale;
}

void normalise_launcher(const at::Tensor& x, float length, at::Tensor& out) {
    TORCH_CHECK(x.is_cuda(), "x must be a CUDA tensor");
    AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "normalise", [&] {
        normalise_kernel<<<x.size(0), threads, 0, c10::cuda::getCurrentCUDAStream()>>>(
            x.data_ptr<scalar_t>(), x.size(1), length, out.data_ptr<scalar_t>());
    });
}
