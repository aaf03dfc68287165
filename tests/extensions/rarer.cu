// Calls of torch and of the CUDA runtime that few extensions make.
#include <ATen/autocast_mode.h>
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

CAFFE2_API int64_t width_of(at::ScalarType dtype) {
    switch (dtype) {
#define WIDTH(Type, Name)                                          \
    case at::ScalarType::Name: {                                   \
        using scalar_t C10_UNUSED_DISPATCH_CUDA_WORKAROUND = Type; \
        return sizeof(scalar_t);                                   \
    }
        AT_FORALL_SCALAR_TYPES_AND2(Half, Bool, WIDTH)
        case at::kBFloat16:
            C10_FALLTHROUGH;
        default:
            return -1;
    }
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
        out.record_stream(side);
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
    int calls = 0;
    const cudaStream_t stream = at::cuda::getCurrentCUDAStream();
    const auto count = [](cudaStream_t, cudaError_t, void* data) { ++*static_cast<int*>(data); };
    C10_CUDA_CHECK(cudaStreamAddCallback(stream, count, &calls, 0));
    C10_CUDA_CHECK(cudaStreamSynchronize(stream));
    return calls == 1 && 0 < unused && unused <= total && attributes.maxThreadsPerBlock >= 32 && blocks > 0;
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

auto spellings(at::Tensor x) {
    using namespace torch::indexing;
    TORCH_CHECK(x.layout() == at::kStrided, "a layout of ", x.layout(), " and sizes ", x.sizes().vec());
    std::vector<TensorIndex> corner{Slice(1, None)};
    corner.push_back(0);
    auto dtype = x.dtype();
    dtype = at::kFloat;
    at::Tensor y =
        x.detach().to("cpu").to(at::TensorOptions({at::Device::Type::CPU, -1}).dtype(dtype)).clone();
    y.index_put_(corner, -at::Scalar(3));
    const auto turned = y.packed_accessor32<float, 2>().transpose(0, 1);
    return std::tuple(y, x.index(corner), turned[2][1], torch::autograd::grad({x.square().sum()}, {x})[0],
                      at::canCast(at::kFloat, at::kInt), at::autocast::is_enabled());
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("on_a_side_stream", &on_a_side_stream);
    m.def("width_of", &width_of);
    m.def("product", &product);
    m.def("first_columns", &first_columns);
    m.def("has_room", &has_room);
    m.def("pixels_", &pixels_);
    m.def("transposed", &transposed);
    m.def("spellings", &spellings);
    m.def("about", &about);
    m.def("sum_below", &sum_below);
}
