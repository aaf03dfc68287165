// Replaces torch::autograd::Function. The forward runs here; frontends/extension/gradients.py then ties
// its results to the backward.
#pragma once

#include <typeinfo>
#include <unordered_map>

#include "opweld/light/containers.h"

namespace torch::autograd {

using variable_list = std::vector<Tensor>;
using tensor_list = variable_list;

inline bool any_variable_requires_grad(const variable_list& tensors) {
    for (const Tensor& each : tensors)
        if (each.defined() && each.requires_grad()) return true;
    return false;
}

class AutogradContext {
  public:
    void save_for_backward(variable_list tensors) { saved_ = std::move(tensors); }
    variable_list get_saved_variables() const { return saved_; }
    void mark_dirty(const variable_list& tensors) { dirty_ = tensors; }
    void mark_non_differentiable(const variable_list& tensors) { constant_ = tensors; }
    void set_materialize_grads(bool wanted) { makes_zeros_ = wanted; }
    // It counts only the tensors among the arguments.
    bool needs_input_grad(size_t i) const { return needs_.at(i); }

    std::unordered_map<std::string, c10::IValue> saved_data;

  private:
    template <typename>
    friend struct Function;
    variable_list saved_, dirty_, constant_;
    std::vector<bool> needs_;
    bool makes_zeros_ = true;
};

template <typename T>
struct Function {
    template <typename X = T, typename... P>
    static auto apply(P&&... arguments) {
        AutogradContext context;
        std::vector<optional<Tensor>> inputs;
        (note(inputs, arguments), ...);
        for (const auto& input : inputs)
            if (input) context.needs_.push_back(input->defined() && input->requires_grad());
        auto result = [&] {
            const NoGradGuard no_grad;
            return X::forward(&context, std::forward<P>(arguments)...);
        }();
        const py::handle all = ow::extension::own_definitions();
        const auto attach = [&](const variable_list& outputs) {
            return defined(all.ask<Optionals>("attach_backward", backward_name<X>, inputs, outputs,
                                              context.saved_, context.dirty_, context.constant_,
                                              context.makes_zeros_, context.saved_data));
        };
        if constexpr (std::is_same_v<decltype(result), Tensor>)
            return Tensor(attach({result})[0]);
        else
            return attach(result);
    }

  private:
    using Optionals = std::vector<optional<Tensor>>;

    static variable_list defined(const Optionals& tensors) {
        variable_list made;
        for (const auto& each : tensors) made.push_back(each.value_or(Tensor()));
        return made;
    }

    // The backward gives one gradient for each of these.
    template <typename P>
    static void note(Optionals& inputs, const P& argument) {
        if constexpr (std::is_same_v<P, Tensor>)
            inputs.emplace_back(argument);
        else if constexpr (std::is_same_v<P, optional<Tensor>>)
            inputs.push_back(argument && argument->defined() ? argument : nullopt);
        else if constexpr (std::is_same_v<P, TensorList>)
            inputs.insert(inputs.end(), argument.begin(), argument.end());
        else
            inputs.emplace_back();
    }

    template <typename X>
    static variable_list run_backward(const Optionals& gradients, const Optionals& saved,
                                      std::vector<bool> needs,
                                      std::unordered_map<std::string, c10::IValue> data) {
        AutogradContext context;
        context.saved_ = defined(saved), context.needs_ = std::move(needs),
        context.saved_data = std::move(data);
        return X::backward(&context, defined(gradients));
    }

    // Classes that are private to two files may have one name, so each gets a number too.
    static const char* enlist(ow::extension::Function* function, const std::string& type) {
        int same = 0;
        const std::string name = "the backward of " + type + " ";
        for (auto* each = ow::extension::Definition::first; each; each = each->next)
            if (const auto* named = dynamic_cast<ow::extension::Named*>(each))
                same += std::string_view(named->function->name).substr(0, name.size()) == name;
        return (new ow::extension::Named(function, c10::str(name, same)))->function->name;
    }
    template <typename X>
    static inline const char* const backward_name =
        enlist(ow::extension::bound(&run_backward<X>), typeid(X).name());
};

}  // namespace torch::autograd
