// A declared op: the runtime is its kernel in the dispatcher, and its shortcut past it.
#include "python/call.h"

#include <optional>

#include "torch/registration.h"

namespace ow {
namespace {

class Declared : public Shortcut {
  public:
    Declared(Plan* plan, bool is_boxed) : plan_(*plan) {
        if (is_boxed) registration.emplace(*plan);
    }

    const Plan& plan() const override { return plan_; }

    Ref call(PyObject* const* arguments, bool via_torch_ops) override {
        PythonCall call(plan_);
        if (!shim::wrap_for_python || !call.take(arguments, via_torch_ops)) return {};
        {
            const WithoutGil released;
            call.run();
        }
        return call.results();
    }

    std::optional<torch::Registration> registration;

  private:
    Plan& plan_;
};

// register(name, words, names, owner, is_boxed) gives the shortcut. With `is_boxed`, the runtime also becomes
// the op's kernel.
Ref register_plan(PyObject* const* args, Py_ssize_t) {
    return Shortcut::function_of(new Declared(new_plan(args[0], args[1], args[2], args[3]), to_int(args[4])));
}

// unregister(shortcut)
Ref unregister(PyObject* const* args, Py_ssize_t) {
    static_cast<Declared&>(Shortcut::in(args[0])).registration->remove();
    return Ref::share(Py_None);
}

}  // namespace

Methods declared_methods() {
    return {method<register_plan, 5>("register"), method<unregister, 1>("unregister")};
}

}  // namespace ow
