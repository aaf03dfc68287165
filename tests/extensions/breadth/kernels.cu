// What kernels and their launchers take from torch's CUDA headers.
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/detail/KernelUtils.h>
#include <THC/THCBlas.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAMathCompat.h>
#include <torch/extension.h>

#include <ATen/cuda/CUDAGraphsUtils.cuh>
#include <ATen/cuda/DeviceUtils.cuh>
#include <ATen/cuda/detail/IndexUtils.cuh>
#include <ATen/native/cuda/KernelUtils.cuh>

using Info = at::cuda::detail::TensorInfo<float, int>;

// One warp. It finds the sum, the largest and the least of any view.
__global__ void summary_kernel(Info x, int n, float* out) {
    float sum = 0;
    CUDA_KERNEL_LOOP(i, n) {
        const float value = x.data[at::cuda::detail::IndexToOffset<float, int, -1>::get(i, x)];
        sum += value;
        gpuAtomicMax(out + 1, c10::cuda::compat::max(value, 0.0f));
        gpuAtomicMin(out + 2, value);
    }
    sum += WARP_SHFL_XOR(sum, 1);
    if (threadIdx.x % 2) at::native::fastAtomicAdd(out, 0, 3, sum, true);
}

at::Tensor summary(const at::Tensor& x) {
    TORCH_CHECK(at::cuda::detail::canUse32BitIndexMath(x));
    at::Tensor out = at::empty({3}, x.options());
    at::zeros_out(out, {3});
    summary_kernel<<<1, 32>>>(at::cuda::detail::getTensorInfo<float, int>(x), x.numel(),
                              out.data_ptr<float>());
    return out;
}

template <typename T>
__global__ void formula_kernel(const T* z, T* out) {
    T a = z[threadIdx.x];
    a *= std::conj(a) + T(1, 2);
    out[threadIdx.x] = std::exp(-a) / z[threadIdx.x] + std::sqrt(a) * std::abs(a) - std::pow(a, 2) +
                       std::sin(a) * std::cos(a);
}

// By way of scratch memory.
at::Tensor formula(const at::Tensor& z) {
    const c10::DataPtr scratch = c10::cuda::CUDACachingAllocator::get()->allocate(z.nbytes());
    AT_DISPATCH_COMPLEX_TYPES(z.scalar_type(), "formula", [&] {
        formula_kernel<<<1, z.numel()>>>(z.data_ptr<scalar_t>(), static_cast<scalar_t*>(scratch.get()));
    });
    return at::from_blob(scratch.get(), z.sizes(), z.options()).clone();
}

__global__ void state_kernel(at::PhiloxCudaState state, int64_t* out) {
    const auto seeds = at::cuda::philox::unpack(state);
    out[0] = std::get<0>(seeds), out[1] = std::get<1>(seeds);
}

at::Tensor state(const at::Tensor& like, c10::optional<at::Generator> given) {
    auto* generator = at::get_generator_or_default<at::CUDAGeneratorImpl>(
        given, at::cuda::detail::getDefaultCUDAGenerator());
    const std::lock_guard<std::mutex> lock(generator->mutex_);
    const at::Tensor out = like.new_empty({2}, at::kLong);
    state_kernel<<<1, 1>>>(generator->philox_cuda_state(4), out.data_ptr<int64_t>());
    return out;
}

// 2 a bᵀ and aᵀ v, where v is a's first column.
std::vector<at::Tensor> products(const at::Tensor& a, const at::Tensor& b) {
    const int64_t m = a.size(0), n = b.size(0), k = a.size(1);
    const at::Tensor c = a.new_empty({m, n}), y = a.new_empty({k});
    const float* data = a.data_ptr<float>();
    THCudaBlas_Sgemm(state, 't', 'n', n, m, k, 2, b.data_ptr<float>(), k, data, k, 0, c.data_ptr<float>(), n);
    THCudaBlas_Sgemv(state, 'n', k, m, 1, data, k, data, k, 0, y.data_ptr<float>(), 1);
    return {c, y};
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("summary", summary);
    m.def("formula", formula);
    m.def("state", state);
    m.def("products", products);
}
