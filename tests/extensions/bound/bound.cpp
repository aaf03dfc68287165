// pybind11 beyond functions: classes, enums, Python's own types, and NumPy's arrays.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>
#include <torch/extension.h>

enum class Mode { Sum, Largest = 5 };
struct Limits {
    float low = 0, high = 1;
};
struct Padding {
    virtual ~Padding() = default;
    int64_t filler[3] = {};
};
struct Titled {
    std::string title = "untitled";
    std::string shout() const { return title + "!"; }
};

static int alive;
struct Reducer : Padding, Titled {
    Reducer(at::Tensor weights, Mode mode) : weights(weights), mode(mode) { ++alive; }
    Reducer(const Reducer&) = delete;
    ~Reducer() { --alive; }
    at::Tensor run(at::Tensor x) {
        const auto y = (x * weights).clamp(limits.low, limits.high);
        return ++calls, mode == Mode::Sum ? y.sum() : y.max();
    }
    at::Tensor weights;
    Mode mode;
    Limits limits;
    int calls = 0;
};

py::dict census(const py::list& items, std::map<std::string, int> counts) {
    using namespace pybind11::literals;
    int total = 0;
    for (auto item : items) total += py::isinstance<py::int_>(item) ? item.cast<int>() : 0;
    ++counts["calls"];
    py::dict made("total"_a = total, "counts"_a = counts);
    made["pair"] = py::make_tuple(py::len(items), py::str("{}!").format(items[0]));
    py::tuple filled(2);
    filled[0] = 1, filled[1] = py::none();
    made["filled"] = filled;
    return made;
}

py::array_t<float> row_sums(py::array_t<float, py::array::c_style | py::array::forcecast> x) {
    const auto rows = x.unchecked<2>();
    py::array_t<float> sums(rows.shape(0));
    float* out = static_cast<float*>(sums.request().ptr);
    for (py::ssize_t i = 0; i < rows.shape(0); ++i)
        out[i] = std::accumulate(x.data(i), x.data(i) + x.shape(1), 0.f);
    return sums;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    py::enum_<Mode>(m, "Mode").value("SUM", Mode::Sum).value("LARGEST", Mode::Largest).export_values();
    py::class_<Limits>(m, "Limits")
        .def(py::init<>())
        .def(py::init<float, float>())
        .def_readwrite("low", &Limits::low)
        .def_readwrite("high", &Limits::high)
        .def(py::pickle(
            [](const Limits& own) { return py::make_tuple(own.low, own.high); },
            [](py::tuple state) { return Limits{state[0].cast<float>(), state[1].cast<float>()}; }));
    py::class_<Titled, std::shared_ptr<Titled>>(m, "Titled")
        .def_readwrite("title", &Titled::title)
        .def("shout", &Titled::shout);
    py::class_<Reducer, Titled, std::shared_ptr<Reducer>>(m, "Reducer", "Reduces.")
        .def(py::init<at::Tensor, Mode>(), py::arg("weights"), py::arg("mode") = Mode::Sum)
        .def("__call__", &Reducer::run)
        .def_readwrite("limits", &Reducer::limits)
        .def_readonly("mode", &Reducer::mode)
        .def_property_readonly("calls", [](const Reducer& own) { return own.calls; })
        .def_static("alive", [] { return alive; })
        .def_static("of_ones", [](int n) { return std::make_unique<Reducer>(at::ones(n), Mode::Largest); });
    m.def("widest", [](std::vector<Limits> all, const Limits* floor) {
        Limits made = floor ? *floor : all.at(0);
        for (const Limits& each : all) made = {std::min(made.low, each.low), std::max(made.high, each.high)};
        return made;
    });
    m.def("census", &census);
    m.def("row_sums", torch::wrap_pybind_function(row_sums));
    m.def("negate", [](py::array_t<double> x) { x.mutable_at(1) *= -1; });
    m.def("table", [] {
        const int numbers[] = {1, 2, 3, 4, 5, 6};
        return py::array_t<int>({2, 3}, numbers);
    });
    m.def("twice_over", [](std::function<int(int)> f, std::variant<int, std::string> x) {
        if (x.index()) throw py::value_error(std::get<1>(x));
        return f(f(std::get<0>(x)));
    });
    m.def("gcd", [](int a, int b) { return py::module_::import("math").attr("gcd")(a, b); });
    m.def(
        "collect",
        [](int first, py::args rest, int scale, const py::kwargs& options) {
            return py::make_tuple(first * scale, rest, options);
        },
        py::arg("first"), py::arg("scale") = 1);
    m.def("forward",
          [](py::function f, py::args rest, py::kwargs options) { return f(0, *rest, **options); });
    m.def("options_only", [](int, py::kwargs options) { return options.size(); });
    m.def("imaginary_part", [](py::array_t<std::complex<float>> z) { return z.at(0).imag(); });
    m.def_submodule("inner").def("unique",
                                 [](std::vector<int> all) { return std::set<int>(all.begin(), all.end()); });
    m.attr("version") = py::int_(3);
}
