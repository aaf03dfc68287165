// An op's call with Python objects for arguments, past torch's dispatcher.
#pragma once

#include "python/methods.h"

#include "core/call.h"
#include "python/tensors.h"

namespace ow {

// `owner` has the methods of pytorch/forward/interface.py's `PlanOwner`.
Plan* new_plan(PyObject* name, PyObject* words, PyObject* names, PyObject* owner);

class PythonCall : public OpCall {
  public:
    using OpCall::OpCall;

    // False unless each argument has exactly the expected type, and they match the plan. With
    // `via_torch_ops`, also false if the call would overwrite an input: the dispatcher's kernel copies that.
    bool take(PyObject* const* arguments, bool via_torch_ops);

    // None, the one result, or a tuple. Needs shim::wrap_for_python.
    Ref results();

  protected:
    bool borrow(int i, PyObject* object);

  private:
    bool borrow_list(int i, PyObject* object);

    // Another thread may change a list while the call runs, so its tensors are held in a tuple.
    struct Held {
        Ref tensors;
        std::vector<Borrowed> borrowed;
    };
    Borrowed borrowed_[max_tensors];
    std::vector<Held> held_;
};

// An op's forward, for arguments that need nothing of the dispatcher.
class Shortcut {
  public:
    virtual ~Shortcut() = default;
    virtual const Plan& plan() const = 0;
    // Does nothing and gives a null Ref, unless `PythonCall::take` accepts the arguments.
    virtual Ref call(PyObject* const* arguments, bool via_torch_ops) = 0;

    // A Python function that owns the shortcut, and returns NotImplemented in place of a null Ref.
    static Ref function_of(Shortcut* shortcut);
    static Shortcut& in(PyObject* function) { return inside<Shortcut>(PyCFunction_GetSelf(function)); }
};

}  // namespace ow
