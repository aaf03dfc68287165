// Replaces torch/library.h and RegisterOperators. frontends/extension/operators.py does the registering.
#pragma once

#include "opweld/light/handles.h"

namespace c10 {

// clang-format off
#define OW_KEYS(X) \
    X(CatchAll) X(CPU) X(CUDA) X(HIP) X(XPU) X(MPS) X(XLA) X(Meta) X(PrivateUse1) X(QuantizedCPU) \
    X(QuantizedCUDA) X(SparseCPU) X(SparseCUDA) X(BackendSelect) X(ADInplaceOrView) X(Autograd) \
    X(AutogradCPU) X(AutogradCUDA) X(AutogradOther) X(AutogradPrivateUse1) X(Autocast) X(AutocastCPU) \
    X(AutocastCUDA) X(AutocastXPU) X(Functionalize) X(CompositeImplicitAutograd) \
    X(CompositeExplicitAutograd) X(CompositeExplicitAutogradNonFunctional)
// clang-format on
#define OW_EACH(Name) Name,
enum class DispatchKey { OW_KEYS(OW_EACH) };
#undef OW_EACH
inline const char* toString(DispatchKey key) {
#define OW_EACH(Name) #Name,
    constexpr const char* names[] = {OW_KEYS(OW_EACH)};
#undef OW_EACH
    return names[int(key)];
}
#undef OW_KEYS

// torch.Tag has them by these names.
struct Tag {
    const char* name;
    static const Tag pt2_compliant_tag, needs_fixed_stride_order, needs_exact_strides,
        needs_contiguous_strides, flexible_layout, nondeterministic_seeded, nondeterministic_bitwise,
        dynamic_output_shape, data_dependent_output, pointwise, cudagraph_unsafe;
};
#define OW_TAG(name) inline constexpr Tag Tag::name{#name};
// clang-format off
OW_TAG(pt2_compliant_tag) OW_TAG(needs_fixed_stride_order) OW_TAG(needs_exact_strides) OW_TAG(needs_contiguous_strides)
OW_TAG(flexible_layout) OW_TAG(nondeterministic_seeded) OW_TAG(nondeterministic_bitwise) OW_TAG(dynamic_output_shape)
OW_TAG(data_dependent_output) OW_TAG(pointwise) OW_TAG(cudagraph_unsafe)
#undef OW_TAG

template <typename T>
struct List;
// clang-format on
template <typename Key, typename Value>
struct Dict;
class IValue;

}  // namespace c10

namespace ow::extension {

// How a schema spells a type. It is empty for an object of a class, which torch's dispatcher cannot pass.
template <typename T>
struct InSchema {
    static std::string text() {
        if (std::is_convertible_v<T, at::Tensor> && !std::is_same_v<T, c10::IValue>) return "Tensor";
        if (std::is_same_v<T, bool>) return "bool";
        if (std::is_same_v<T, c10::SymInt>) return "SymInt";
        if (std::is_arithmetic_v<T>) return std::is_integral_v<T> ? "int" : "float";
        if (std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view>) return "str";
        return "";
    }
};
#define OW_IN_SCHEMA(parameters, Type, ...)               \
    template <OW_WHOLE parameters>                        \
    struct InSchema<OW_WHOLE Type> {                      \
        static std::string text() { return __VA_ARGS__; } \
    };
#define OW_WHOLE(...) __VA_ARGS__
OW_IN_SCHEMA((), (void), "()")
OW_IN_SCHEMA((), (c10::Scalar), "Scalar")
OW_IN_SCHEMA((), (c10::ScalarType), "ScalarType")
OW_IN_SCHEMA((), (c10::Device), "Device")
OW_IN_SCHEMA((), (c10::MemoryFormat), "MemoryFormat")
OW_IN_SCHEMA((), (at::Generator), "Generator")
OW_IN_SCHEMA((), (c10::IValue), "Any")
OW_IN_SCHEMA((), (c10::OptionalIntArrayRef), "int[]?")
OW_IN_SCHEMA((typename T), (const T), InSchema<T>::text())
OW_IN_SCHEMA((typename T), (std::optional<T>), InSchema<T>::text() + "?")
OW_IN_SCHEMA((typename T), (std::vector<T>), InSchema<T>::text() + "[]")
OW_IN_SCHEMA((typename T), (c10::ArrayRef<T>), InSchema<T>::text() + "[]")
OW_IN_SCHEMA((typename T), (c10::List<T>), InSchema<T>::text() + "[]")
OW_IN_SCHEMA((typename K, typename V), (c10::Dict<K, V>),
             "Dict(" + InSchema<K>::text() + ", " + InSchema<V>::text() + ")")
OW_IN_SCHEMA(
    (typename T, typename... More), (std::tuple<T, More...>),
    (("(" + InSchema<std::decay_t<T>>::text()) + ... + (", " + InSchema<std::decay_t<More>>::text())) + ")")
#undef OW_WHOLE
#undef OW_IN_SCHEMA

// The result's type, then the parameters'.
template <typename Result, typename... P>
std::vector<std::string> types_of(Result (*)(P...)) {
    return {InSchema<std::decay_t<Result>>::text(), InSchema<std::decay_t<P>>::text()...};
}

// One `def` or `impl`.
struct Registration : Definition {
    void define() const override {
        const py::handle all = own_definitions();
        const char* kernel = function ? function->name : nullptr;
        all.ask<py::handle>("note_op", space, text, defines, toString(key), kernel, types, tags, is_boxed);
    }

    std::string space, text;
    bool defines = false, is_boxed = false;
    c10::DispatchKey key = {};
    Function* function = nullptr;
    std::vector<std::string> types, tags;
};

}  // namespace ow::extension

namespace torch {

struct CppFunction {
    CppFunction() = default;
    template <typename Callable, typename = decltype(ow::extension::signature_of(std::declval<Callable>()))>
    CppFunction(Callable callable) {
        auto* made = ow::extension::bound(callable);
        types = ow::extension::types_of(
            static_cast<typename std::remove_pointer_t<decltype(made)>::Type*>(nullptr));
        function = made;
    }
    static CppFunction makeFallthrough() { return {}; }

    ow::extension::Function* function = nullptr;
    std::vector<std::string> types;
    optional<c10::DispatchKey> key;
    bool is_boxed = false;  // it takes a list of the arguments, and gives one of the results
};

inline CppFunction dispatch(c10::DispatchKey key, CppFunction function) {
    return function.key = key, function;
}
inline CppFunction dispatch(DeviceType type, CppFunction function) {
    using Key = c10::DispatchKey;
    return dispatch(type == kCPU    ? Key::CPU
                    : type == kCUDA ? Key::CUDA
                    : type == kMeta ? Key::Meta
                                    : Key::XPU,
                    function);
}
enum class AliasAnalysisKind { INTERNAL_SPECIAL_CASE, CONSERVATIVE, FROM_SCHEMA, PURE_FUNCTION };
inline std::string schema(const char* text, AliasAnalysisKind = {}) { return text; }

template <typename T>
class class_;

class Library {
  public:
    explicit Library(const char* space, c10::DispatchKey key = c10::DispatchKey::CatchAll)
        : space_(space), key_(key) {}

    Library& def(const std::string& schema, const std::vector<at::Tag>& tags = {}) {
        return add(schema, true, {}, tags);
    }
    template <typename Callable, typename = std::enable_if_t<std::is_convertible_v<Callable, CppFunction>>>
    Library& def(const std::string& schema, Callable function, const std::vector<at::Tag>& tags = {}) {
        return add(schema, true, function, tags);
    }
    Library& impl(const std::string& name, const CppFunction& function) {
        return add(name, false, function, {});
    }
    template <typename Key>
    Library& impl(const std::string& name, Key key, const CppFunction& function) {
        return impl(name, dispatch(key, function));
    }
    Library& impl(const std::string& name, void (*boxed)(uint64_t*, uint64_t, uint64_t));  // in stable.h
    template <typename T>
    torch::class_<T> class_(const std::string& name) {
        return torch::class_<T>(space_, name);
    }
    // The module that has the fake kernels. Its project imports it anyway.
    Library& set_python_module(const char*, const char* = "") { return *this; }
    Library& impl_abstract_pystub(const char*, const char* = "") { return *this; }

  private:
    __attribute__((noinline)) Library& add(const std::string& text, bool defines, const CppFunction& given,
                                           const std::vector<at::Tag>& tags) {
        const c10::DispatchKey key = given.key.value_or(key_);
        if (given.function)
            new ow::extension::Named(given.function, c10::str(space_, "::", text, " for ", toString(key)));
        auto* made = new ow::extension::Registration;
        made->space = space_, made->text = text, made->defines = defines, made->is_boxed = given.is_boxed;
        made->key = key, made->function = given.function, made->types = given.types;
        for (const at::Tag tag : tags) made->tags.push_back(tag.name);
        return *this;
    }

    std::string space_;
    c10::DispatchKey key_;
};

class RegisterOperators {
  public:
    struct Options {
        template <typename Callable>
        Options kernel(c10::DispatchKey key, Callable callable) && {
            return catchAllKernel(dispatch(key, callable));
        }
        template <typename Type, Type* Callable>
        Options kernel(c10::DispatchKey key) && {
            return catchAllKernel(dispatch(key, Callable));
        }
        template <typename Type, Type* Callable>
        Options catchAllKernel() {
            return catchAllKernel(Callable);
        }
        Options catchAllKernel(CppFunction function) { return kernels.push_back(function), *this; }
        Options schema(const std::string& given) { return text = given, *this; }
        Options aliasAnalysis(AliasAnalysisKind) { return *this; }

        std::string text;
        std::vector<CppFunction> kernels;
    };
    static Options options() { return {}; }

    RegisterOperators() = default;
    template <typename... T>
    explicit RegisterOperators(const std::string& text, T... given) {
        op(text, given...);
    }
    RegisterOperators& op(const std::string& text, const CppFunction& function, Options more = {}) {
        return op(text, more.catchAllKernel(function));
    }
    RegisterOperators& op(const std::string& text, Options given) { return op(given.schema(text)); }
    RegisterOperators& op(const Options& given) {
        Library library(given.text.substr(0, given.text.find("::")).c_str());
        library.def(given.text, given.kernels.empty() ? CppFunction() : given.kernels[0]);
        for (size_t i = 1; i < given.kernels.size(); ++i) library.impl(given.text, given.kernels[i]);
        return *this;
    }
};
namespace jit {
using torch::RegisterOperators;
}

}  // namespace torch

namespace c10 {
using torch::AliasAnalysisKind;
using torch::RegisterOperators;
}  // namespace c10

#define OW_LIBRARY(space, key, variable, body)                                   \
    static void body(::torch::Library&);                                         \
    [[maybe_unused]] static const bool C10_CONCATENATE(body, _has_run) = [] {    \
        ::torch::Library library(C10_STRINGIZE(space), ::c10::DispatchKey::key); \
        return body(library), true;                                              \
    }();                                                                         \
    void body(::torch::Library& variable)
#define TORCH_LIBRARY_IMPL(space, key, variable) \
    OW_LIBRARY(space, key, variable, C10_ANONYMOUS_VARIABLE(ow_library_))
#define TORCH_LIBRARY(space, variable) TORCH_LIBRARY_IMPL(space, CatchAll, variable)
#define TORCH_LIBRARY_FRAGMENT TORCH_LIBRARY
#define TORCH_FN(...) __VA_ARGS__
#define TORCH_SELECTIVE_NAME(text) text
#define TORCH_SELECTIVE_SCHEMA(text) text
