#include "python/call.h"

#include "opweld/random.h"
#include "python/kernels.h"

namespace ow {
namespace {

// Set once, and never dropped: the numbers of torch's dtypes, torch.Generator, and pytorch/random.py's
// `draw`.
PyObject *dtype_codes, *generator_type, *draw_key;

// None, or a tensor's dtype, shape and device.
Ref describe(const Match& call, int i, const View* view) {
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

// A scalar is described by itself, a dtype by its name, and a list by a list.
Ref describe(const Match& call, int i) {
    const Item& item = call.plan().items[i];
    if (call.is_none(i) || item.kind == Item::Kind::generator) return Ref::share(Py_None);
    if (item.kind == Item::Kind::dtype) return from_string(DType::of(call.scalar(i).integer).name);
    if (item.kind == Item::Kind::real) return Ref::take(PyFloat_FromDouble(call.scalar(i).real));
    if (item.kind == Item::Kind::boolean) return Ref::take(PyBool_FromLong(call.scalar(i).integer));
    if (item.is_scalar()) return Ref::take(PyLong_FromLongLong(call.scalar(i).integer));
    if (item.kind != Item::Kind::list) return describe(call, i, call.view(i));
    Ref list = Ref::take(PyList_New(0));
    for (const View& view : call.list(i).views)
        if (PyList_Append(list.get(), describe(call, i, &view).get())) throw PythonError();
    return list;
}

Ref describe(const Match& call) {
    Ref described = Ref::take(PyTuple_New(call.plan().arguments));
    for (int i = 0; i < call.plan().arguments; ++i)
        PyTuple_SetItem(described.get(), i, describe(call, i).release());
    return described;
}

Ref shared_with_python(TensorHandle tensor) {
    TensorHandle copy;
    if (!shim::wrap_for_python || shim::aoti_torch_new_tensor_handle(tensor, &copy))
        fail(Fault::toolchain, "tune= needs THPVariable_Wrap, which this torch lacks");
    const std::shared_ptr<void> owner(copy, framework.release);
    return to_python(copy);
}

// As `describe`, but with the tensors themselves.
Ref arguments_of(const Match& call) {
    Ref arguments = describe(call);
    for (int i = 0; i < call.plan().arguments; ++i) {
        if (call.handle(i)) PyTuple_SetItem(arguments.get(), i, shared_with_python(call.handle(i)).release());
        if (call.plan().items[i].kind != Item::Kind::list) continue;
        const std::vector<TensorHandle>& tensors = call.list(i).handles;
        for (size_t k = 0; k < tensors.size(); ++k)
            PyList_SetItem(PyTuple_GetItem(arguments.get(), i), k, shared_with_python(tensors[k]).release());
    }
    return arguments;
}

class PythonOwner : public Owner {
  public:
    PythonOwner(PyObject* name, PyObject* owner) : name_(to_string(name)), owner_(Ref::share(owner)) {}

    Variant build(const std::vector<int64_t>& key) override {
        const WithGil gil;
        const Ref answer = ask("build", "(O)", tuple_of(key.data(), key.size()).get());
        return {kernel_in(PyTuple_GetItem(answer.get(), 0)),
                Words(to_string(PyTuple_GetItem(answer.get(), 1))).list<Source>()};
    }

    Choice choose(const Match& call) override {
        const WithGil gil;
        const Ref answer = ask("choose", "(O)", arguments_of(call).get());
        return {to_ints(PyTuple_GetItem(answer.get(), 0)), PyTuple_GetItem(answer.get(), 1) == Py_True};
    }

    Drawn draw(void* generator, int device) override {
        const WithGil gil;
        Ref key = Ref::take(
            PyObject_CallFunction(draw_key, "Ois", generator ? generator : Py_None, device, name_.c_str()));
        if (PyLong_CheckExact(key.get())) return {to_int(key.get())};
        Borrowed borrowed;
        borrowed.take(key.get());
        return {0, framework.view(borrowed.handle()), std::make_shared<Ref>(std::move(key))};
    }

    void explain(const Match& call) override {
        const WithGil gil;
        ask("explain", "(O)", describe(call).get());
    }

    void explain_allocation(int64_t bytes, int device) override {
        const WithGil gil;
        ask("allocate", "Ls", static_cast<long long>(bytes), device_name(device).c_str());
    }

    bool report_copy(const Match& call, int item) override {
        const WithGil gil;
        const Ref strides = tuple_of(call.view(item)->strides, call.view(item)->rank);
        return ask("report_copy", "iOO", item, strides.get(), describe(call).get()).get() == Py_True;
    }

  private:
    template <typename... Given>
    Ref ask(const char* method, const char* format, Given... given) const {
        return Ref::take(PyObject_CallMethod(owner_.get(), method, format, given...));
    }

    const std::string name_;
    const Ref owner_;
};

PyObject* call_shortcut(PyObject* capsule, PyObject* const* args, Py_ssize_t count) {
    return to_python_errors([&] {
        Shortcut& shortcut = inside<Shortcut>(capsule);
        Ref results = count == shortcut.plan().arguments ? shortcut.call(args, false) : Ref();
        return results.get() ? std::move(results) : Ref::share(Py_NotImplemented);
    });
}

// prepare_calls(dtype_codes, generator_type, draw)
Ref prepare_calls(PyObject* const* args, Py_ssize_t) {
    dtype_codes = Py_NewRef(args[0]);
    generator_type = Py_NewRef(args[1]);
    draw_key = Py_NewRef(args[2]);
    return Ref::share(Py_None);
}

// random_key(seed, offset) is the int64 that `random_()` draws from a CUDA generator in that state.
Ref random_key(PyObject* const* args, Py_ssize_t) {
    const detail::Philox block(PyLong_AsUnsignedLongLongMask(args[0]),
                               PyLong_AsUnsignedLongLongMask(args[1]) / 4, 0);
    return Ref::take(PyLong_FromLongLong((uint64_t(block.a) << 32 | block.b) & INT64_MAX));
}

Ref forget_choices(PyObject* const*, Py_ssize_t) {
    return Ref::take(PyLong_FromLongLong(++choices_generation));
}

}  // namespace

Plan* new_plan(PyObject* name, PyObject* words, PyObject* names, PyObject* owner) {
    return new Plan(to_string(name), Words(to_string(words)), to_strings(names),
                    std::make_unique<PythonOwner>(name, owner));
}

bool PythonCall::take(PyObject* const* arguments, bool via_torch_ops) {
    for (int i = 0; i < plan_.arguments; ++i)
        if (!borrow(i, arguments[i])) return false;
    return match() && !(via_torch_ops && overwrites_an_input());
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
    if (item.kind == Item::Kind::list) return borrow_list(i, object);
    if (!item.is_scalar()) {
        const bool is_given = object != Py_None;
        if (is_given && (!is_plain_tensor(object) || borrowed_[i].take(object) != Borrowed::Memory::plain))
            return false;
        lend(i, is_given ? borrowed_[i].handle() : nullptr);
        return true;
    }
    if (item.optional && object == Py_None) return set_none(i), true;
    if (item.kind == Item::Kind::generator) {
        set_generator(object);
        return PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(generator_type));
    }
    if (item.kind == Item::Kind::dtype) {
        PyObject* code = PyDict_GetItem(dtype_codes, object);
        if (code) set_scalar(i, Value::of(to_int(code)));
        return code;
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

bool PythonCall::borrow_list(int i, PyObject* object) {
    if (!PyList_Check(object) && !PyTuple_Check(object)) return false;
    Held& held = held_.emplace_back(Held{Ref::take(PySequence_Tuple(object))});
    held.borrowed.resize(PyTuple_Size(held.tensors.get()));
    std::vector<TensorHandle> handles(held.borrowed.size());
    for (size_t k = 0; k < handles.size(); ++k) {
        PyObject* tensor = PyTuple_GetItem(held.tensors.get(), k);
        if (!is_plain_tensor(tensor) || held.borrowed[k].take(tensor) != Borrowed::Memory::plain)
            return false;
        handles[k] = held.borrowed[k].handle();
    }
    set_list(i, std::move(handles));
    return true;
}

Methods call_methods() {
    return {method<prepare_calls, 3>("prepare_calls"), method<random_key, 2>("random_key"),
            method<forget_choices, 0>("forget_choices")};
}

Ref Shortcut::function_of(Shortcut* shortcut) {
    static PyMethodDef call = fast_call("shortcut", call_shortcut);
    return Ref::take(PyCFunction_New(&call, capsule_of(shortcut).get()));
}

}  // namespace ow
