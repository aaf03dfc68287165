#include <torch/extension.h>

#include "normalise.h"

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("count_rows", &count_rows, "checks its arguments, and does no work");
    m.def("normalise_into", &normalise_into, "scales each row to the given length");
    m.def("normalise", &normalise, "the same, into a new tensor");
}
