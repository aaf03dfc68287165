#include <torch/extension.h>

torch::Tensor scale(torch::Tensor x, int64_t n);

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale); }
