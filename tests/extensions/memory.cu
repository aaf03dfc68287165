// Functions that take tensors' addresses, rightly and wrongly.
#include <torch/extension.h>

__global__ void twice_kernel(const float* x, float* out) { out[threadIdx.x] = 2 * x[threadIdx.x]; }
__global__ void add_kernel(const float* x, float* total) { atomicAdd(total, x[threadIdx.x]); }
__global__ void size_kernel(const int64_t* sizes, float* out) { *out = sizes[0]; }

at::Tensor twice(at::Tensor x, int threads) {
    at::Tensor out = at::empty_like(x);
    const float* from = x.data_ptr<float>();
    if (threads) twice_kernel<<<1, threads>>>(from, out.data_ptr<float>());
    return out;
}

at::Tensor total(at::Tensor x, bool clears) {
    at::Tensor sum = at::empty({1}, x.options());
    if (clears) cudaMemset(sum.data_ptr(), 0, sizeof(float));
    add_kernel<<<1, x.numel()>>>(x.data_ptr<float>(), sum.data_ptr<float>());
    return sum;
}

float first_doubled(at::Tensor x, bool moves) {
    const at::Tensor out = twice(x, x.numel());
    return *(moves ? out.cpu() : out).data_ptr<float>();
}

at::Tensor from_host(at::Tensor like) {
    at::Tensor table = at::empty({2});
    for (int i = 0; i < 2; ++i) table.data_ptr<float>()[i] = i + 1;
    return twice(table.cuda(), 2);
}

at::Tensor on_host(at::Tensor x) {
    at::Tensor out = at::empty_like(x);
    for (int i = 0; i < x.numel(); ++i) out.data_ptr<float>()[i] = x.data_ptr<float>()[i] + 1;
    return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("twice", twice).def("total", total).def("first_doubled", first_doubled);
    m.def("from_host", from_host).def("on_host", on_host);
    m.def("summed", [](at::Tensor x, int threads) { return std::make_tuple(x, twice(x, threads).sum()); });
    m.def("twice_into", [](at::Tensor x, at::Tensor out) {
        twice_kernel<<<1, x.numel()>>>(x.data_ptr<float>(), out.data_ptr<float>());
    });
    m.def("buffer", [](at::Tensor x) { return at::empty_like(x); });
    m.def("by_torch", [](at::Tensor x) { return x * 2; });
    m.def("size", [](at::Tensor x) { size_kernel<<<1, 1>>>(x.sizes().data(), x.data_ptr<float>()); });
}
