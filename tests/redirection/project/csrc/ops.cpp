#include <torch/extension.h>

TORCH_LIBRARY(theirs, m) {
    m.def("successor", [](int64_t n) { return n + 1; });
}
