#include <step.h>
#include <torch/extension.h>

int64_t stepped(at::Tensor x) { return x.numel() * step + OFFSET; }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("stepped", &stepped); }
