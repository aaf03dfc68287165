// Every way to register an op. Own CPU code adds 1000 to its results, so that a test can tell what ran.
#include <ATen/autocast_mode.h>
#include <Python.h>
#include <torch/script.h>

extern "C" PyObject* PyInit__C() {
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", NULL, -1, NULL};
    return PyModule_Create(&module);
}

at::Tensor scale_cuda(const at::Tensor& x, double a);

at::Tensor scale_cpu(const at::Tensor& x, double a) {
    TORCH_CHECK(x.device().type() == at::DeviceType::CPU);
    return x * a + 1000;
}

at::Tensor call_scale(const at::Tensor& x, double a) {
    static auto op =
        c10::Dispatcher::singleton().findSchemaOrThrow("registered::scale", "").typed<decltype(call_scale)>();
    return op.call(x, a);
}

using namespace torch::autograd;

struct Scale : Function<Scale> {
    static Variable forward(AutogradContext* ctx, const Variable& x, double a) {
        const at::AutoDispatchBelowADInplaceOrView guard;
        ctx->saved_data["a"] = a;
        return call_scale(x, a);
    }
    static variable_list backward(AutogradContext* ctx, variable_list gradients) {
        return {call_scale(gradients[0], ctx->saved_data["a"].toDouble()), Variable()};
    }
};

struct Product : Function<Product> {
    static variable_list forward(AutogradContext* ctx, Variable x, std::optional<Variable> y,
                                 c10::List<int64_t> shape) {
        const Variable other = y.value_or(x), signs = x.sign();
        ctx->save_for_backward({x, other});
        ctx->saved_data["shape"] = x.sizes();
        ctx->saved_data["has_y"] = y.has_value();
        ctx->mark_non_differentiable({signs});
        return {scale_cuda(x * other, 1).view(shape.vec()).clone(), signs};
    }
    static variable_list backward(AutogradContext* ctx, variable_list gradients) {
        const auto saved = ctx->get_saved_variables();
        const auto g = gradients[0].reshape(ctx->saved_data["shape"].toIntVector());
        if (!ctx->saved_data["has_y"].toBool()) return {2 * g * saved[0], {}, {}};
        return {g * saved[1], ctx->needs_input_grad(1) ? g * saved[0] : Variable(), {}};
    }
};

struct Counter : torch::CustomClassHolder {
    explicit Counter(int64_t count) : count(count) {}
    int64_t step() { return ++count; }
    int64_t count;
};

TORCH_LIBRARY(registered, m) {
    m.def("scale(Tensor x, *, float a=2.0) -> Tensor", {at::Tag::pt2_compliant_tag});
    m.def("either(Tensor x, float a) -> Tensor");
    m.def("gpu_only(Tensor x, float a) -> Tensor");
    m.impl("gpu_only", torch::kCUDA, TORCH_FN(scale_cuda));
    m.def("product", [](at::Tensor x, std::optional<at::Tensor> y, c10::List<int64_t> shape) {
        const auto results = Product::apply(x, y, shape);
        return std::make_tuple(results[0], results[1]);
    });
    m.class_<Counter>("Counter").def(torch::init<int64_t>()).def("step", &Counter::step);
    m.def("count_of", [](c10::intrusive_ptr<Counter> counter) { return counter->count; });
}
TORCH_LIBRARY_IMPL(registered, CPU, m) { m.impl(TORCH_SELECTIVE_NAME("registered::either"), &scale_cpu); }
TORCH_LIBRARY_IMPL(registered, CUDA, m) { m.impl("either", scale_cuda).impl("scale", scale_cuda); }
TORCH_LIBRARY_IMPL(registered, Meta, m) {
    m.impl("scale", [](const at::Tensor& x, double) { return at::empty_symint(x.sym_sizes(), x.options()); });
}
TORCH_LIBRARY_IMPL(registered, Autograd, m) {
    m.impl("scale", [](const at::Tensor& x, double a) { return Scale::apply(x, a); });
}
TORCH_LIBRARY_IMPL(registered, AutocastCPU, m) {
    m.impl("scale", [](const at::Tensor& x, double a) {
        const c10::impl::ExcludeDispatchKeyGuard guard(c10::DispatchKey::AutocastCPU);
        return call_scale(at::autocast::cached_cast(at::kFloat, x, at::kCPU), a);
    });
}

static auto registry =
    torch::RegisterOperators()
        .op("registered::rank", [](at::Tensor x, std::string word) { return word + std::to_string(x.dim()); })
        .op("registered::first(Tensor[] xs) -> Tensor", [](at::TensorList xs) { return xs[0] + 0; });
