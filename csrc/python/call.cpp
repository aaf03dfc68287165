#include "python/call.h"

#include "python/kernels.h"

namespace ow {
namespace {

// A scalar as it is, None, or a tensor's dtype, shape and device.
Ref describe(const Match& call, int i) {
    const Item& item = call.plan().items[i];
    if (item.kind == Item::Kind::real) return Ref::take(PyFloat_FromDouble(call.scalar(i).real));
    if (item.is_scalar()) return Ref::take(PyLong_FromLongLong(call.scalar(i).integer));
    const View* view = call.view(i);
    if (!view) return Ref::share(Py_None);
    if (view->device == foreign_device)
        fail(Fault::value, call.plan().name, ": argument '", call.plan().names[i],
             "' must be a dense tensor on the CPU or a CUDA device, got one of another layout or device, "
             "or whose memory was freed");
    const char* dtype = DType::of(view->dtype).name;
    return Ref::take(Py_BuildValue("sOs", dtype ? dtype : "a dtype that kernels cannot take",
                                   tuple_of(view->sizes, view->rank).get(),
                                   device_name(view->device).c_str()));
}

Ref describe(const Match& call) {
    Ref described = Ref::take(PyTuple_New(call.plan().arguments));
    for (int i = 0; i < call.plan().arguments; ++i)
        PyTuple_SetItem(described.get(), i, describe(call, i).release());
    return described;
}

class PythonOwner : public Owner {
  public:
    explicit PythonOwner(PyObject* owner) : owner_(Ref::share(owner)) {}

    Variant build(const std::vector<int64_t>& key) override {
        const WithGil gil;
        const Ref answer = ask("build", "(O)", tuple_of(key.data(), key.size()).get());
        const std::vector<int64_t> sources = to_ints(PyTuple_GetItem(answer.get(), 1));
        return {kernel_in(PyTuple_GetItem(answer.get(), 0)), {sources.begin(), sources.end()}};
    }

    void explain(const Match& call) override {
        const WithGil gil;
        ask("explain", "(O)", describe(call).get());
    }

    void explain_allocation(int64_t bytes, int device) override {
        const WithGil gil;
        ask("allocate", "Ls", static_cast<long long>(bytes), device_name(device).c_str());
    }

    bool hear_of_copy(const Match& call, int item) override {
        const WithGil gil;
        const Ref strides = tuple_of(call.view(item)->strides, call.view(item)->rank);
        return ask("hear_of_copy", "iOO", item, strides.get(), describe(call).get()).get() == Py_True;
    }

  private:
    template <typename... Given>
    Ref ask(const char* method, const char* format, Given... given) const {
        return Ref::take(PyObject_CallMethod(owner_.get(), method, format, given...));
    }

    const Ref owner_;
};

PyObject* call_shortcut(PyObject* capsule, PyObject* const* args, Py_ssize_t count) {
    return to_python_errors([&] {
        Shortcut& shortcut = inside<Shortcut>(capsule);
        Ref results = count == shortcut.plan().arguments ? shortcut.call(args, false) : Ref();
        return results.get() ? std::move(results) : Ref::share(Py_NotImplemented);
    });
}

}  // namespace

Plan* new_plan(PyObject* name, PyObject* words, PyObject* names, PyObject* owner) {
    return new Plan(to_string(name), Words(to_string(words)), to_strings(names),
                    std::make_unique<PythonOwner>(owner));
}

bool PythonCall::take(PyObject* const* arguments, bool lenient) {
    for (int i = 0; i < plan_.arguments; ++i)
        if (!borrow(i, arguments[i])) return false;
    if (!match()) return false;
    for (int i = 0; lenient && i < plan_.arguments; ++i)
        if (is_overwritten(i)) return false;
    return true;
}

Ref PythonCall::results() {
    if (plan_.results == 0) return Ref::share(Py_None);
    if (plan_.results == 1) return to_python(result(0));
    Ref tuple = Ref::take(PyTuple_New(plan_.results));
    for (int r = 0; r < plan_.results; ++r) PyTuple_SetItem(tuple.get(), r, to_python(result(r)).release());
    return tuple;
}

bool PythonCall::borrow(int i, PyObject* object) {
    const Item& item = plan_.items[i];
    if (!item.is_scalar()) {
        const bool is_given = object != Py_None;
        if (is_given &&
            (!is_plain_tensor(object) || borrowed_[i].take(object) != Borrowed::Memory::as_it_reads))
            return false;
        lend(i, is_given ? borrowed_[i].handle() : nullptr);
        return true;
    }
    if (item.kind == Item::Kind::boolean) {
        set_scalar(i, Value::of(object == Py_True));
        return PyBool_Check(object);
    }
    if (item.kind == Item::Kind::real && PyFloat_CheckExact(object)) {
        set_scalar(i, Value::of_real(PyFloat_AsDouble(object)));
        return true;
    }
    if (!PyLong_CheckExact(object)) return false;
    int overflow;
    const int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    set_scalar(i, item.kind == Item::Kind::real ? Value::of_real(integer) : Value::of(integer));
    return !overflow;
}

Ref Shortcut::function_of(Shortcut* shortcut) {
    static PyMethodDef call = fast_call("shortcut", call_shortcut);
    return Ref::take(PyCFunction_New(&call, capsule_of(shortcut).get()));
}

}  // namespace ow
