// Calls of torch and of the CUDA runtime that few extensions make.
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/csrc/utils/tensor_flatten.h>
#include <torch/extension.h>

#include <ATen/native/cuda/GridSampler.cuh>

template <int Times>
__global__ void scale(float* x, int n) {
    extern __shared__ float held[];
    held[threadIdx.x] = threadIdx.x < n ? x[threadIdx.x] : 0;
    __syncthreads();
    if (threadIdx.x < n) x[threadIdx.x] = held[threadIdx.x] * Times;
}

at::Tensor on_a_side_stream(at::Tensor x) {
    at::Tensor out = x.clone();
    const auto side = at::cuda::getStreamFromPool();
    at::cuda::CUDAEvent ready, done;
    ready.record();
    ready.block(side);
    {
        at::cuda::CUDAStreamGuard guard(side);
        TORCH_CHECK(at::cuda::getCurrentCUDAStream() == side);
        auto kernel = &scale<3>;
        C10_CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536));
        kernel<<<1, 32, 65536, side>>>(out.data_ptr<float>(), out.numel());
        out.add_(1);
        done.record();
    }
    done.block(at::cuda::getCurrentCUDAStream());
    return out;
}

at::Tensor product(at::Tensor a, at::Tensor b) {
    const int m = a.size(0), k = a.size(1), n = b.size(1);
    const float one = 1, zero = 0;
    at::Tensor out = a.new_empty({m, n});
    TORCH_CUDABLAS_CHECK(cublasSgemm(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_N, CUBLAS_OP_N, n, m, k,
                                     &one, b.data_ptr<float>(), n, a.data_ptr<float>(), k, &zero,
                                     out.data_ptr<float>(), n));
    return out;
}

at::Tensor first_columns(at::Tensor x, int count) {
    at::Tensor out = x.new_empty({x.size(0), count});
    C10_CUDA_CHECK(cudaMemcpy2D(out.data_ptr(), count * 4, x.data_ptr(), x.size(1) * 4, count * 4, x.size(0),
                                cudaMemcpyDeviceToDevice));
    return out;
}

bool has_room(at::Tensor) {
    size_t unused, total;
    cudaFuncAttributes attributes;
    int blocks;
    C10_CUDA_CHECK(cudaMemGetInfo(&unused, &total));
    C10_CUDA_CHECK(cudaFuncGetAttributes(&attributes, (void*)scale<2>));
    C10_CUDA_CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, scale<2>, 32, 128));
    return 0 < unused && unused <= total && attributes.maxThreadsPerBlock >= 32 && blocks > 0;
}

int64_t sum_below(int64_t n) {
    if (n < 0) C10_THROW_ERROR(ValueError, "n is negative");
    const auto part = [](int64_t first, int64_t end, int64_t sum) {
        while (first < end) sum += first++;
        return sum;
    };
    return at::parallel_reduce(0, n, 10, int64_t(0), part, std::plus<int64_t>());
}

__global__ void to_pixels(float* x, int size) {
    using at::native::detail::GridSamplerPadding;
    x[threadIdx.x] =
        at::native::grid_sampler_compute_source_index(x[threadIdx.x], size, GridSamplerPadding::Border, true);
}

void pixels_(at::Tensor x, int size) {
    cudaLaunchAttribute hint = {cudaLaunchAttributePriority};
    const cudaLaunchConfig_t launch = {1, unsigned(x.numel()), 0, at::cuda::getCurrentCUDAStream(), &hint, 1};
    C10_CUDA_CHECK(cudaLaunchKernelEx(&launch, to_pixels, x.data_ptr<float>(), size));
}

at::Tensor transposed(at::Tensor x) {
    const int m = x.size(0), n = x.size(1);
    const float two = 2, zero = 0;
    at::Tensor out = x.new_empty({n, m});
    TORCH_CUDABLAS_CHECK(cublasSgeam(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_T, CUBLAS_OP_N, m, n,
                                     &two, x.data_ptr<float>(), n, &zero, nullptr, m, out.data_ptr<float>(),
                                     m));
    return out;
}

auto about(at::Tensor a, at::Tensor b) {
    const auto [wide_a, wide_b] = at::expand_outplace(a, b);
    return std::tuple(at::infer_size(a.sizes(), b.sizes()),
                      torch::utils::flatten_dense_tensors({*wide_a, *wide_b}), a.storage().nbytes(),
                      a.data_ptr<float>() - (float*)a.storage().data(),
                      torch::autograd::any_variable_requires_grad({a, b}));
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("on_a_side_stream", &on_a_side_stream);
    m.def("product", &product);
    m.def("first_columns", &first_columns);
    m.def("has_room", &has_room);
    m.def("pixels_", &pixels_);
    m.def("transposed", &transposed);
    m.def("about", &about);
    m.def("sum_below", &sum_below);
}
