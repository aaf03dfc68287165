// The kernel of ops.cpp, and ops in the stable ABI.
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/headeronly/core/Dispatch_v2.h>

#include <ATen/ATen.h>

template <typename T>
__global__ void scale_kernel(const T* x, T a, T* out, int n) {
    if (threadIdx.x < n) out[threadIdx.x] = a * x[threadIdx.x];
}

at::Tensor scale_cuda(const at::Tensor& given, double a) {
    TORCH_CHECK(given.device().type() == at::DeviceType::CUDA);
    const at::Tensor x = given.contiguous(), out = at::empty_like(x);
    AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "scale", [&] {
        scale_kernel<scalar_t><<<1, 64>>>(x.data_ptr<scalar_t>(), a, out.data_ptr<scalar_t>(), x.numel());
    });
    return out;
}

namespace {
using torch::stable::Tensor;

Tensor sort(const Tensor& x) {
    StableIValue stack[] = {torch::stable::detail::from(x), from(std::optional<bool>(true)), from(0),
                            from(false)};
    TORCH_ERROR_CODE_CHECK(torch_call_dispatcher("aten::sort", "stable", stack, TORCH_ABI_VERSION));
    to<Tensor>(stack[1]);
    return to<Tensor>(stack[0]);
}

// It writes `extra` elements too many.
Tensor sorted_scale(const Tensor& x, double a, int64_t extra) {
    STD_TORCH_CHECK(x.is_cuda(), "x must be a CUDA tensor");
    const torch::stable::accelerator::DeviceGuard guard(x.get_device_index());
    const Tensor in = sort(x), out = torch::stable::new_empty(x, {x.numel() - extra});
    void* stream;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(x.get_device_index(), &stream));
    THO_DISPATCH_V2(x.scalar_type(), "sorted_scale", AT_WRAP([&] {
                        scale_kernel<scalar_t><<<1, 64, 0, cudaStream_t(stream)>>>(
                            in.const_data_ptr<scalar_t>(), a, out.mutable_data_ptr<scalar_t>(), x.numel());
                    }),
                    torch::headeronly::ScalarType::Float);
    return out;
}

void boxed(StableIValue* stack, uint64_t, uint64_t) {
    const Tensor x = to<Tensor>(stack[0]);
    stack[0] = from(sorted_scale(x, to<double>(stack[1]), 0));
}
}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(registered, m) {
    m.def("sorted_scale(Tensor x, float a, int extra=0) -> Tensor");
    m.def("boxed(Tensor x, float a) -> Tensor");
}
STABLE_TORCH_LIBRARY_IMPL(registered, CUDA, m) {
    m.impl("sorted_scale", TORCH_BOX(&sorted_scale));
    m.impl("boxed", &boxed);
}
