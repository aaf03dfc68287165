// The ways in which host code chooses between its kernel and its own CPU code. The kernel adds 1, the CPU
// code 10.
#include <torch/extension.h>

__global__ void add_one(float* x) { x[threadIdx.x] += 1; }

void kernel(at::Tensor x) { add_one<<<1, x.numel()>>>(x.data_ptr<float>()); }
void loop(float* x, int n) {
    while (n--) x[n] += 10;
}
void own(at::Tensor x) {
    TORCH_CHECK(x.dim() == 1, "the loop takes vectors");
    loop(x.data_ptr<float>(), x.numel());
}

#define DEFINE(name, ...)           \
    m.def(#name, [](at::Tensor x) { \
        __VA_ARGS__;                \
        return x;                   \
    })

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    DEFINE(by_is_cuda, x.is_cuda() ? kernel(x) : own(x));
    DEFINE(by_is_cpu, x.device().is_cpu() ? own(x) : kernel(x));
    DEFINE(by_type, x.device().type() == torch::kCUDA ? kernel(x) : own(x));
    DEFINE(by_old_type, x.type().is_cuda() ? kernel(x) : own(x));
    DEFINE(by_equality, x.device() == torch::kCPU ? own(x) : kernel(x));
    DEFINE(by_operations, if (x.is_cuda()) kernel(x); else x.add_(10));
    DEFINE(after_the_pointer, float* p = x.data_ptr<float>(); x.is_cuda() ? kernel(x) : loop(p, x.numel()));

    DEFINE(never_asks, kernel(x));
    DEFINE(checks, TORCH_CHECK(x.is_cuda()); kernel(x));
    DEFINE(throws, if (x.is_cuda()) kernel(x); else throw std::runtime_error("no"));
    DEFINE(asserts, assert(x.is_cuda()); kernel(x));
    DEFINE(exits, if (!x.is_cuda()) fprintf(stderr, "wrong device\n"), exit(1); kernel(x));
    DEFINE(has_a_stub, if (x.is_cuda()) kernel(x);
           else if (x.contiguous().numel()) AT_ERROR("Not implemented on the CPU"));
    DEFINE(writes_before_it_checks, x.add_(3); kernel(x); TORCH_CHECK(x.is_cuda()); x.sub_(3));
    DEFINE(wants_both_sides, TORCH_CHECK(x.is_cuda() && x.cpu().is_cpu()); kernel(x));
    DEFINE(names_both_sides, TORCH_CHECK(x.is_cuda() && x.cpu().device().type() == at::kCPU); kernel(x));
    DEFINE(has_no_else, if (x.is_cuda()) kernel(x));
    DEFINE(has_no_else_but_goes_on, if (x.is_cuda()) kernel(x); x.mul_(1));
    DEFINE(keeps_a_flag, const bool flag = x.is_cuda(); float* p = x.data_ptr<float>();
           if (flag) add_one<<<1, x.numel()>>>(p));

    DEFINE(refuses_the_gpu, TORCH_CHECK(!x.is_cuda()); own(x));
    DEFINE(skips_the_gpu, if (x.is_cpu()) own(x));
    m.def("by_method", [](at::Tensor x, int method) {
        if (x.is_cuda()) return kernel(x), x;
        TORCH_CHECK(method == 0, "that method is not supported on the CPU");
        return own(x), x;
    });
}
