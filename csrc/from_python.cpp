// Asking torch about a tensor through Python costs more than a small kernel does. But the answers follow from
// its dispatch keys, so they are asked once for each set of keys. Where a tensor keeps its keys is not
// assumed: it is found by looking for what torch says they are. If it is not found, every tensor is asked.
#include "from_python.h"

#include <algorithm>

#include "errors.h"

namespace ow {
namespace {

// In the order of torch_private.TENSOR_ACCESS. Set once, and never dropped.
enum {
    tensor_type,
    parameter_type,
    impl_of,
    keys_of,
    bits_of,
    dispatches_to_python,
    has_storage,
    is_neg,
    is_conj,
    needs_gradient,
    is_view,
    accesses
};
PyObject* torch[accesses];

// How far to look, in words: past a Python object's head, and into a TensorImpl.
constexpr int object_words = 2, impl_words = 26;
int impl_at, keys_at;
std::vector<uint64_t> usual_keys;

Ref get(int what, PyObject* of) { return Ref::take(PyObject_CallFunctionObjArgs(torch[what], of, nullptr)); }

bool ask(int question, PyObject* about) { return get(question, about).get() == Py_True; }

const uint64_t* body(PyObject* object) { return reinterpret_cast<const uint64_t*>(object + 1); }

void remember_keys(PyObject* tensor, const uint64_t* impl, uint64_t keys) {
    const uint64_t* object = body(tensor);
    const int in_object = std::find(object, object + object_words, uint64_t(impl)) - object;
    const int in_impl = std::find(impl, impl + impl_words, keys) - impl;
    if (in_object == object_words || in_impl == impl_words) return;
    if (in_object != impl_at || in_impl != keys_at) usual_keys.clear();
    impl_at = in_object;
    keys_at = in_impl;
    usual_keys.push_back(keys);
}

}  // namespace

Ref prepare_tensors(PyObject* const* args, Py_ssize_t count) {
    if (count != accesses) fail(Fault::type, "expected ", int(accesses), " arguments, got ", count);
    for (int i = 0; i < accesses; ++i) torch[i] = Py_NewRef(args[i]);
    return Ref::share(Py_None);
}

bool is_plain_tensor(PyObject* object) {
    PyObject* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
    return type == torch[tensor_type] || type == torch[parameter_type];
}

bool is_tensor(PyObject* object) {
    return PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(torch[tensor_type]));
}

bool has_history(PyObject* tensor) { return ask(needs_gradient, tensor) || ask(is_view, tensor); }

Borrowed::Memory Borrowed::take(PyObject* tensor) {
    if (!usual_keys.empty()) {
        impl_ = reinterpret_cast<const uint64_t*>(body(tensor)[impl_at]);
        for (const uint64_t keys : usual_keys)
            if (keys == impl_[keys_at]) return Memory::as_it_reads;
    }
    const Ref keys = get(keys_of, tensor);
    if (ask(dispatches_to_python, keys.get())) return Memory::none;
    impl_ = static_cast<const uint64_t*>(PyLong_AsVoidPtr(get(impl_of, tensor).get()));
    if (!ask(has_storage, tensor)) return Memory::none;
    if (ask(is_neg, tensor) || ask(is_conj, tensor)) return Memory::lazy;
    remember_keys(tensor, impl_, PyLong_AsUnsignedLongLongMask(get(bits_of, keys.get()).get()));
    return Memory::as_it_reads;
}

Ref to_python(shim::TensorHandle tensor) { return Ref::take(shim::wrap_for_python(tensor)); }

}  // namespace ow
