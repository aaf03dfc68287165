#include "normalise.h"

#define CHECK_INPUT(x) TORCH_CHECK(x.dim() == 2 && x.is_contiguous(), #x, " must be a contiguous matrix")

int64_t count_rows(at::Tensor x, float, at::Tensor out) {
    CHECK_INPUT(x);
    CHECK_INPUT(out);
    TORCH_CHECK(x.sizes() == out.sizes() && x.device() == out.device(), "out must be like x");
    return x.size(0);
}

void normalise_into(at::Tensor x, float length, at::Tensor out) {
    if (count_rows(x, length, out)) normalise_launcher(x, length, out);
}

at::Tensor normalise(at::Tensor x, float length) {
    at::Tensor out = torch::empty({x.size(0), x.size(1)}, x.options());
    normalise_into(x, length, out);
    return out;
}
