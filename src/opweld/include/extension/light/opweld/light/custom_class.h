// Replaces torch/custom_class.h: a class in torch.classes. It is a Python class, unknown to TorchScript.
#pragma once

#include <functional>

#include "opweld/light/classes.h"
#include "opweld/light/containers.h"
#include "opweld/light/library.h"

namespace torch {

using pybind11::init;

template <typename T>
class class_ {
    using Python = py::class_<T>;
    struct Steps : ow::extension::Definition {
        void define() const override {
            Python made(ow::extension::call<py::handle>("class_namespace", {space}), name.c_str());
            for (const auto& step : all) step(made);
        }
        std::string space, name;
        std::vector<std::function<void(Python&)>> all;
    };

  public:
    class_(const std::string& space, const std::string& name, const std::string& = "") {
        steps_->space = space, steps_->name = name;
    }

    template <typename... P>
    class_& def(py::Constructor<P...> constructor) {
        return then([=](Python& made) { made.def(constructor); });
    }
    template <typename Make>
    class_& def(py::Factory<Make> factory) {
        return then([=](Python& made) { made.def(factory); });
    }
    template <typename Callable>
    class_& def(const std::string& name, Callable callable, const std::string& = "") {
        return then([=](Python& made) { made.def(name.c_str(), callable); });
    }
    template <typename Callable>
    class_& def_static(const std::string& name, Callable callable) {
        return then([=](Python& made) { made.def_static(name.c_str(), callable); });
    }
    template <typename Get, typename Set = std::nullptr_t>
    class_& def_property(const std::string& name, Get get, Set set = {}) {
        return then([=](Python& made) { made.def_property(name.c_str(), get, set); });
    }
    template <typename Member>
    class_& def_readonly(const std::string& name, Member T::* member) {
        return then([=](Python& made) { made.def_readonly(name.c_str(), member); });
    }
    template <typename Member>
    class_& def_readwrite(const std::string& name, Member T::* member) {
        return then([=](Python& made) { made.def_readwrite(name.c_str(), member); });
    }
    template <typename Get, typename Set>
    class_& def_pickle(Get get, Set set) {
        return then([=](Python& made) { made.def(py::pickle(get, set)); });
    }

  private:
    class_& then(std::function<void(Python&)> step) { return steps_->all.push_back(step), *this; }

    Steps* steps_ = new Steps;
};

}  // namespace torch
