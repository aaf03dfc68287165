#include <tiny/times.h>
#include <torch/extension.h>

__global__ void scale_kernel(const float* x, float* out) { out[threadIdx.x] = times(x[threadIdx.x], FACTOR); }

torch::Tensor scale(torch::Tensor x, int64_t n) {
    auto out = torch::zeros_like(x);
    scale_kernel<<<1, n>>>(x.data_ptr<float>(), out.data_ptr<float>());
    return out;
}
