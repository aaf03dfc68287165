// Host code only: the breadth of torch's C++ API and of pybind11 that the light headers have.
#include <torch/extension.h>

using namespace torch::indexing;
using namespace pybind11::literals;

static const at::Tensor global = torch::arange(3);

std::vector<at::Tensor> maths(const at::Tensor& x) {
    auto [largest, where] = x.max(1, true);
    at::Tensor written = x.clone();
    written[0] = 7;
    written.index_put_({Slice(1, None), 0}, x.index({0, Slice(None, 2)}));
    written += 1;
    return {torch::addmm(x.sum(1), x, x.t(), 0.5, 2),
            1 - 2 / x.exp() * x.sigmoid(),
            torch::cat({largest, where.type_as(x)}, 1),
            x.slice(1, 1).reshape({-1}).clamp(0.25, 0.75),
            written,
            x.mean({0, 1}, true, at::kDouble),
            (x > 0.5).to(torch::kInt64).cumsum(1),
            std::get<1>(x.sort(0, true)),
            torch::stack(x.chunk(2, 1)).permute({2, 0, 1}).contiguous(),
            torch::full({2}, x.min().item<float>(), x.options()).add(x[0][0], 3),
            x.index({None, "...", 1}),
            torch::elu(x - 0.5, 2)};
}

// Where torch's C++ does not mean what the same words do in Python, or in a neighbouring overload.
std::vector<at::Tensor> subtleties(const at::Tensor& x, const at::Tensor& whole) {
    return {3 / x, 1.5 - whole, x.argsort(true, 1), x.argmax({}, true)};
}

std::vector<at::Tensor> make(const at::Tensor& x, std::vector<int64_t> size) {
    return {torch::zeros(size, x.options()),
            torch::zeros_like(x),
            torch::zeros_like(x, torch::kBool),
            x.new_ones(size),
            torch::zeros(size),
            torch::zeros(size, x.options().requires_grad(true))};
}

auto describe(at::Tensor x) {
    return std::make_tuple(x.sizes().vec(), x.strides().vec(), x.is_contiguous(),
                           x.is_non_overlapping_and_dense(),
                           torch::empty(x.sizes(), x.options(), x.suggest_memory_format()), x.scalar_type(),
                           x.is_cuda(), c10::str(x.device(), " ", x.dtype(), " ", x.sizes()));
}

double total(at::Tensor x) {
    const auto rows = x.accessor<float, 2>();
    std::vector<double> sums(x.size(0));
    at::parallel_for(0, x.size(0), 1, [&](int64_t lo, int64_t hi) {
        at::parallel_for(lo, hi, 1, [&](int64_t first, int64_t last) {
            for (int64_t i = first; i < last; ++i) sums[i] = x[i].sum().item<double>() + rows[i][0];
        });
    });
    return std::accumulate(sums.begin(), sums.end(), 0.0);
}

void fail(at::Tensor x, int way) {
    TORCH_CHECK(way != 0, "bad shape ", x.sizes(), " for ", 1.5);
    TORCH_CHECK_VALUE(way != 1);
    if (way == 2) x.size(5);
    if (way == 3) x.data_ptr<int>();
    if (way == 4) x.view({7});
    if (way == 5) throw std::runtime_error("plain");
    if (way == 6) std::vector<int>().at(0);
    if (way == 7) std::exit(4);
    if (way == 8) at::Tensor().data_ptr();
    if (way == 9) AT_DISPATCH_INTEGRAL_TYPES(x.scalar_type(), "fail", [] {});
    if (way == 10) {
        py::gil_scoped_release released;
        *static_cast<volatile int*>(nullptr) = 1;
    }
}

PYBIND11_MODULE(a_literal_name, m) {
    m.doc() = "a toolbox";
    m.attr("WIDTH") = 64;
    m.def("maths", maths);
    m.def("subtleties", subtleties);
    m.def("zero_unseen", [](at::Tensor x) { x.data().zero_(); });
    m.def("make", make);
    m.def("describe", &describe);
    m.def("total", &total, py::call_guard<py::gil_scoped_release>());
    m.def("fail", &fail);
    m.def("kept", [] { return global; });
    m.def("nothing", [] { return at::Tensor(); });
    m.def("grow", [](at::Tensor& x) { x.resize_({x.numel() + 100}).data_ptr<float>()[x.numel() - 1] = 5; });
    m.def("which", [](double) { return "real"; });
    m.def("which", [](int8_t) { return "small"; });
    m.def("which", [](const std::string& text) { return text + "!"; });
    m.def("which", [](std::vector<at::Tensor> all) { return all.size(); });
    m.def(
        "shift",
        [](at::Tensor x, c10::optional<at::Tensor> by, at::IntArrayRef shape, bool flip) {
            return ((by.has_value() ? x + *by : x) * (flip ? -1 : 1)).view(shape);
        },
        py::arg("x"), py::arg("by") = py::none(), "shape"_a = std::vector<int>{-1}, "flip"_a = false);
}
