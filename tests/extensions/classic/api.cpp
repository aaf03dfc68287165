#include <THC/THC.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/extension.h>

#include "points.h"

extern THCState* state;

#define CHECK_CUDA(x) AT_CHECK(x.type().is_cuda(), #x, " must be a CUDA tensor")

int nearest_wrapper(int n, int m, at::Tensor points, at::Tensor queries, at::Tensor idx) {
    CHECK_CUDA(points);
    CHECK_CUDA(queries);
    if (!points.is_contiguous()) {
        fprintf(stderr, "points must be contiguous\n");
        exit(-1);
    }
    nearest_launcher(n, m, points.data<float>(), queries.data<float>(), idx.data<int>(),
                     THCState_getCurrentStream(state));
    return 1;
}

at::Tensor scale(at::Tensor x, double factor) {
    THCState* own = at::globalContext().lazyInitCUDA();
    THCudaFree(own, THCudaMalloc(own, 16));
    const at::cuda::OptionalCUDAGuard guard(device_of(x));
    at::Tensor out = at::empty_like(x);
    void *from = x.data_ptr(), *to = out.data_ptr();
    int n = x.numel();
    void* arguments[] = {&from, &factor, &to, &n};
    AT_CUDA_CHECK(cudaLaunchKernel(choose_scale_kernel(x.scalar_type()), THCCeilDiv(n, 32), 32, arguments, 0,
                                   at::cuda::getCurrentCUDAStream()));
    return out;
}

namespace plain {
void negate(float* x);  // a kernel
}

void negate(at::Tensor x) {
    float* data = x.data_ptr<float>();
    void* arguments[] = {&data};
    AT_CUDA_CHECK(cudaLaunchKernel((void*)plain::negate, 1, x.numel(), arguments, 0, nullptr));
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("nearest", &nearest_wrapper, "the nearest point of each query");
    m.def("count_labels", &count_labels);
    m.def("scale", &scale);
    m.def("negate", &negate);
    m.def("row_sums", &row_sums);
    m.def("draw", &draw);
    static int setting;
    m.def("set_setting", [](int value) { setting = value; });
    m.def("setting", [](at::Tensor) { return std::array<int, 1>{setting}; });
    m.def("is_cuda", [](at::Tensor x, at::Tensor) { return x.is_cuda(); });
}
