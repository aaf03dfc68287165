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
    address_of,
    keys_of,
    bits_of,
    dispatches_to_python,
    has_storage,
    is_neg,
    is_conj,
    needs_gradient,
    storage_of,
    storage_users,
    sample,
    accesses
};
PyObject* torch[accesses];

// How far to look, in words: past a Python object's head, and into a TensorImpl.
constexpr int object_words = 2, impl_words = 26;
int impl_at = -1, keys_at;
std::vector<uint64_t> usual_keys;

Ref get(int what, PyObject* of) { return Ref::take(PyObject_CallFunctionObjArgs(torch[what], of, nullptr)); }

bool ask(int question, PyObject* about) { return get(question, about).get() == Py_True; }

const uint64_t* body(PyObject* object) { return reinterpret_cast<const uint64_t*>(object + 1); }

void remember_keys(const uint64_t* impl, uint64_t keys) {
    const int at = std::find(impl, impl + impl_words, keys) - impl;
    if (at == impl_words) return;
    if (std::exchange(keys_at, at) != at) usual_keys.clear();
    usual_keys.push_back(keys);
}

}  // namespace

Ref prepare_tensors(PyObject* const* args, Py_ssize_t count) {
    if (count != accesses) fail(Fault::type, "expected ", int(accesses), " arguments, got ", count);
    for (int i = 0; i < accesses; ++i) torch[i] = Py_NewRef(args[i]);
    const uint64_t impl = reinterpret_cast<uint64_t>(impl_of(torch[sample]));
    for (int at = 0; at < object_words; ++at)
        if (body(torch[sample])[at] == impl) impl_at = at;
    return Ref::share(Py_None);
}

bool is_plain_tensor(PyObject* object) {
    PyObject* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
    return type == torch[tensor_type] || type == torch[parameter_type];
}

bool is_tensor(PyObject* object) {
    return PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(torch[tensor_type]));
}

void* impl_of(PyObject* tensor) {
    if (impl_at >= 0) return reinterpret_cast<void*>(body(tensor)[impl_at]);
    const WithGil gil;
    return PyLong_AsVoidPtr(get(address_of, tensor).get());
}

bool stands_alone(PyObject* tensor) {
    return Py_REFCNT(tensor) == 1 && !ask(needs_gradient, tensor) &&
           to_int(get(storage_users, get(storage_of, tensor).get()).get()) == 1;
}

Borrowed::Memory Borrowed::take(PyObject* tensor) {
    impl_ = static_cast<const uint64_t*>(impl_of(tensor));
    for (const uint64_t keys : usual_keys)
        if (keys == impl_[keys_at]) return Memory::as_it_reads;
    const Ref keys = get(keys_of, tensor);
    if (ask(dispatches_to_python, keys.get())) return Memory::none;
    if (!ask(has_storage, tensor)) return Memory::none;
    if (ask(is_neg, tensor) || ask(is_conj, tensor)) return Memory::lazy;
    remember_keys(impl_, PyLong_AsUnsignedLongLongMask(get(bits_of, keys.get()).get()));
    return Memory::as_it_reads;
}

Ref to_python(shim::TensorHandle tensor) { return Ref::take(shim::wrap_for_python(tensor)); }

}  // namespace ow
