// CUB as extensions call it: on torch's halves, with a tensor for storage, and in a block smaller than
// declared.
#include <ATen/cuda/CUDAContext.h>
#include <torch/extension.h>

#include <cub/cub.cuh>

__global__ void row_sums(const c10::Half* x, float* out) {
    using Reduce = cub::BlockReduce<float, 1024>;
    __shared__ Reduce::TempStorage room;
    const float sum = Reduce(room).Sum(float(x[blockIdx.x * blockDim.x + threadIdx.x]), blockDim.x);
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

std::vector<torch::Tensor> sort_and_sum(torch::Tensor x) {
    const auto sorted = torch::empty_like(x),
               sums = torch::empty({x.size(0)}, x.options().dtype(torch::kFloat32));
    const auto keys = static_cast<const __half*>(x.data_ptr());
    const auto to = static_cast<__half*>(sorted.data_ptr());
    const cudaStream_t stream = at::cuda::getCurrentCUDAStream();
    size_t bytes;
    cub::DeviceRadixSort::SortKeys(nullptr, bytes, keys, to, x.numel(), 0, 16, stream);
    const auto storage = torch::empty({int64_t(bytes)}, x.options().dtype(torch::kUInt8));
    cub::DeviceRadixSort::SortKeys(storage.data_ptr(), bytes, keys, to, x.numel(), 0, 16, stream);
    row_sums<<<x.size(0), x.size(1), 0, stream>>>(sorted.data_ptr<c10::Half>(), sums.data_ptr<float>());
    return {sorted, sums};
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("sort_and_sum", &sort_and_sum); }
