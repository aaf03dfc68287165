// A declared op: the runtime is its kernel in the dispatcher, and its shortcut past it.
#include "python/call.h"

#include "torch/registration.h"

namespace ow {
namespace {

class Declared : public Shortcut {
  public:
    explicit Declared(Plan* plan) : registration(*plan), plan_(*plan) {}

    const Plan& plan() const override { return plan_; }

    Ref call(PyObject* const* arguments, bool lenient) override {
        PythonCall call(plan_);
        if (!shim::wrap_for_python || !call.take(arguments, lenient)) return {};
        {
            const WithoutGil released;
            call.run();
        }
        return call.results();
    }

    torch::Registration registration;

  private:
    Plan& plan_;
};

// register(name, words, names, owner) gives the shortcut.
Ref register_plan(PyObject* const* args, Py_ssize_t) {
    return Shortcut::function_of(new Declared(new_plan(args[0], args[1], args[2], args[3])));
}

// unregister(shortcut)
Ref unregister(PyObject* const* args, Py_ssize_t) {
    static_cast<Declared&>(Shortcut::in(args[0])).registration.remove();
    return Ref::share(Py_None);
}

}  // namespace

Methods declared_methods() {
    return {method<register_plan, 4>("register"), method<unregister, 1>("unregister")};
}

}  // namespace ow
