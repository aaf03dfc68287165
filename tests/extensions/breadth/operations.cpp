// ATen's operations, with one of each kind of parameter and result, and the host's side of torch's smaller
// parts.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Dispatch_v2.h>
#include <ATen/ops/cummax.h>
#include <Python.h>
#include <TH/TH.h>
#include <c10/util/irange.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/extension.h>
#include <torch/library.h>

#define PASTED(a, b) a##b

namespace F = torch::nn::functional;
using Tensors = std::vector<at::Tensor>;

Tensors operations(const at::Tensor& x) {
    const at::Tensor image = x.view({1, 1, 3, 4}), rows = torch::tensor({2, 0});
    return {at::div(x, 0.25, "floor"),
            x.std(false),
            x.norm(3, {1}, true),
            x.sum(std::vector<int64_t>{0}),
            std::get<1>(at::cummax(x, 1)),
            at::einsum("ij,kj->ik", {x, x}),
            at::conv2d(image, at::ones({2, 1, 2, 2}), {}, 1, {1, 0}),
            at::avg_pool2d(image, 2),
            x.where(x > 0.5, 3),
            x.index_put({rows}, x[1], true),
            x.split({1, 3}, 1)[1],
            at::mse_loss(x, x * 2),
            at::upsample_nearest2d(image, c10::nullopt, std::vector<double>{2, 1}),
            torch::fft::rfft(x),
            at::linalg_vector_norm(x),
            x.clone().add_(1, 2).clamp_(c10::nullopt, 2.5),
            at::PASTED(di, gamma)(x + 1),
            at::eye(2, 3, x.options().dtype(at::kDouble)),
            at::randperm(1),
            at::randint(1, {2}, at::device(at::kCPU)),
            torch::tensor({{1.5, 2.0}, {3.0, 4.0}}),
            x * c10::complex<double>(1, 2)};
}

at::Tensor& into(const at::Tensor& x, at::Tensor& product, at::Tensor& values, at::Tensor& where) {
    std::get<0>(at::max_out(values, where, x, 1)).neg_();
    return at::mul_outf(at::mm_out(product, x, x.t()), x[0][0], product);
}

auto partial_gradients(const at::Tensor& x) {
    const auto [y, mean, spread] = at::native_layer_norm(x, {4}, {}, {}, 1e-5);
    return at::native_layer_norm_backward(x, x, {4}, mean, spread, {}, {}, {true, false, false});
}

Tensors functional(const at::Tensor& x) {
    return {F::pad(x, F::PadFuncOptions({1, 2, 0, 1}).mode(torch::kReflect)),
            F::pad(x, F::PadFuncOptions({1, 1}).value(1).value(5)),
            F::interpolate(x, F::InterpolateFuncOptions()
                                  .size(std::vector<int64_t>{5, 7})
                                  .mode(torch::kBilinear)
                                  .align_corners(true)),
            F::normalize(x, F::NormalizeFuncOptions().p(1).dim(-1)),
            F::softmax(x, 2),
            F::conv2d(x, x.narrow(2, 0, 2), F::Conv2dFuncOptions().padding({1, 2}).stride(2)),
            F::max_pool2d(x, F::MaxPool2dFuncOptions(2).stride(1)),
            F::unfold(x, F::UnfoldFuncOptions({2, 3})),
            F::mse_loss(x, F::gelu(x), F::MSELossFuncOptions(torch::kSum))};
}

void check(const at::Tensor& a, const at::Tensor& b) {
    const at::TensorArg first{a, "a", 1}, second{b, "b", 2};
    at::checkAllSameType("check", {first, second});
    at::checkAllContiguous("check", {first, second});
    at::checkDim("check", first, 1);
    TORCH_CHECK_LT(a.numel(), 3) << "too many";
    CHECK(b.numel()) << "empty: " << b.sizes();
    LOG(INFO) << "unseen";
    LOG_IF(WARNING, a.numel() == 2) << "two of " << a.scalar_type();
    at::globalContext().alertNotDeterministic("check");
}

int freed = 0;

at::Tensor counted(int64_t n) {
    double* data = new double[2 * n];
    for (const auto i : c10::irange(2 * n)) data[i] = i;
    return torch::from_blob(
        data, {n}, {2}, [](void* p) { ++freed, delete[] static_cast<double*>(p); }, at::kDouble);
}

// Rounds and widens again by the conversions of C++.
at::Tensor converted(const at::Tensor& x, at::ScalarType dtype) {
    const at::Tensor narrow = at::empty_like(x, dtype), wide = at::empty_like(x);
    AT_DISPATCH_V2(dtype, "converted", AT_WRAP([&] {
                       scalar_t *out = narrow.data_ptr<scalar_t>(), *end = out + x.numel();
                       for (int64_t i = 0; out + i < end; ++i)
                           wide.data_ptr<float>()[i] = out[i] = x.data_ptr<float>()[i];
                   }),
                   AT_EXPAND(AT_FLOAT8_TYPES), at::kHalf);
    return at::stack({narrow.to(at::kFloat), wide});
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("operations", operations);
    m.def("into", into);
    m.def("partial_gradients", partial_gradients);
    m.def("functional", functional);
    m.def("check", check);
    m.def("counted", counted);
    m.def("freed", [] { return freed; });
    m.def("null", [] { return at::from_blob(nullptr, {2}); });
    m.def("converted", converted);
    m.def("noise", [](c10::optional<at::Generator> given) { return at::randn({3}, given); });
    m.def("twice", [](const at::Tensor& z) { return at::Scalar(2.0 * z.item<c10::complex<double>>()); });
    m.def("placed",
          [](c10::optional<const at::Tensor> x, at::Device device) { return x->to(device).device(); });
    m.def("printed", [](const at::Tensor& x) {
        std::ostringstream stream;
        stream << x << " " << x.options() << " " << x.item() << " " << x.suggest_memory_format();
        stream << " " << DeviceTypeName(x.device().type());
        return stream.str();
    });
}
