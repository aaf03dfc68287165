// Replaces pybind11's modules: PYBIND11_MODULE and m.def.
#pragma once

#include "opweld/light/handles.h"

namespace pybind11 {

using gil_scoped_release = ow::extension::Gil<false>;
using gil_scoped_acquire = ow::extension::Gil<true>;

template <typename... Guard>
struct call_guard {
    static_assert((std::is_same_v<Guard, gil_scoped_release> && ...),
                  "pybind11::call_guard takes only gil_scoped_release");
};

enum class return_value_policy {
    automatic,
    automatic_reference,
    take_ownership,
    copy,
    move,
    reference,
    reference_internal
};

// pybind11's annotations that have no effect here.
struct IgnoredAnnotation {
    IgnoredAnnotation(bool = true) {}
};
using kw_only = IgnoredAnnotation;
using pos_only = IgnoredAnnotation;
using is_operator = IgnoredAnnotation;
using module_local = IgnoredAnnotation;
using dynamic_attr = IgnoredAnnotation;
using arithmetic = IgnoredAnnotation;
using is_final = IgnoredAnnotation;
using mod_gil_not_used = IgnoredAnnotation;

template <size_t Keeper, size_t Kept>
struct keep_alive {};

constexpr struct Const {
} const_;
template <typename... P>
struct OverloadCast {
    template <typename Result>
    constexpr auto operator()(Result (*function)(P...)) const {
        return function;
    }
    template <typename Result, typename Class>
    constexpr auto operator()(Result (Class::*method)(P...)) const {
        return method;
    }
    template <typename Result, typename Class>
    constexpr auto operator()(Result (Class::*method)(P...) const, Const) const {
        return method;
    }
};
template <typename... P>
constexpr OverloadCast<P...> overload_cast{};

// A module or a class: what functions are defined in.
class Scope : public object {
  public:
    using object::object;

  protected:
    // frontends/extension/module.py interprets `role`. A method's first parameter has no py::arg.
    template <bool IsMethod, typename Callable, typename... Extra>
    void define(const char* role, const char* name, Callable callable, const Extra&... extra) const {
        auto* bound =
            ow::extension::bound<(std::is_same_v<Extra, call_guard<gil_scoped_release>> || ...)>(callable);
        constexpr size_t names = (std::is_same_v<Extra, arg> + ... + 0);
        static_assert(!names || names + IsMethod == std::remove_pointer_t<decltype(bound)>::nameable,
                      "name every parameter, or none");
        Notes notes{*bound, bound->own + IsMethod, bound->refers};
        (notes.take(extra), ...);
        publish(role, name, notes);
    }

  private:
    struct Notes {
        ow::extension::Function& function;
        ow::extension::Parameter* next;
        bool& refers;
        bool keeps_arguments = false;

        void take(const char* doc) { function.doc = doc; }
        void take(const arg& named) {
            if (next->type[0] == '*') ++next;  // py::args has no py::arg
            next->name = named.name, next->fallback = named.fallback, ++next;
        }
        void take(return_value_policy policy) { refers = policy >= return_value_policy::reference; }
        void take(call_guard<gil_scoped_release>) {}
        void take(const IgnoredAnnotation&) {}
        template <size_t Keeper, size_t Kept>
        void take(keep_alive<Keeper, Kept>) {
            keeps_arguments = true;
        }
    };

    __attribute__((noinline)) void publish(const char* role, const char* name, Notes& notes) const {
        using namespace ow::extension;
        const handle all = own_definitions();
        notes.function.name = lasting(all.ask<std::string>("name_in", *this, name, role));
        host->define(definitions, &notes.function);
        all.ask<handle>("publish", *this, name, role, notes.keeps_arguments);
    }
};

class module_ : public Scope {
  public:
    using Scope::Scope;
    module_(const handle& other) : Scope(other) {}

    template <typename Callable, typename... Extra>
    module_& def(const char* name, Callable callable, const Extra&... extra) {
        return define<false>("function", name, callable, extra...), *this;
    }
    module_ def_submodule(const char* name, const char* doc = nullptr) const {
        return handle(ow::extension::own_definitions()).ask<handle>("submodule", *this, name, doc);
    }
    void add_object(const char* name, const handle& value, bool = false) const { attr(name) = value; }
    static module_ import(const char* name) { return ow::extension::call<handle>("import_module", {name}); }
};
using module = module_;

}  // namespace pybind11

namespace torch {
namespace python::detail {
inline ScalarType py_object_to_dtype(const py::handle& given) { return given.cast<ScalarType>(); }
inline Device py_object_to_device(const py::handle& given) { return given.cast<Device>(); }
}  // namespace python::detail

// It only translates errors and warnings, as every call here does.
template <typename Callable>
Callable wrap_pybind_function(Callable callable) {
    return callable;
}
}  // namespace torch

namespace ow::extension {
struct ModuleBody : Definition {
    explicit ModuleBody(void (*body)(py::module_&)) : body(body) {}
    void define() const override {
        py::module_ module = py::handle(own_definitions()).ask<py::handle>("open_module");
        body(module);
    }

    void (*body)(py::module_&);
};
}  // namespace ow::extension

#define PYBIND11_MODULE(name, variable, ...)                             \
    static void ow_define_module(pybind11::module_&);                    \
    static ::ow::extension::ModuleBody ow_module_body(ow_define_module); \
    void ow_define_module(pybind11::module_& variable)
#define PYBIND11_EXPORT
