// Asking torch about a tensor through Python costs more than a small kernel does. But the answers follow from
// its dispatch keys, so they are asked once for each set of keys. Where a tensor keeps its keys is not
// assumed: it is found by looking for what torch says they are. If it is not found, every tensor is asked.
#include "python/tensors.h"

#include <algorithm>

#include "python/errors.h"

namespace ow {
namespace {

// In the order of private.TENSOR_ACCESS. Set once, and never dropped.
enum { tensor_type, parameter_type, address_of, classify, storage_of, storage_users, sample, accesses };
PyObject* torch[accesses];

// How far to look, in words: past a Python object's head, and into a TensorImpl.
constexpr int object_words = 2, impl_words = 26;
int impl_at = -1, keys_at;
struct Usual {
    uint64_t keys;
    bool is_inference;
};
std::vector<Usual> usual_keys;
bool can_borrow;

Ref get(int what, PyObject* of) { return Ref::take(PyObject_CallFunctionObjArgs(torch[what], of, nullptr)); }

const uint64_t* body(PyObject* object) { return reinterpret_cast<const uint64_t*>(object + 1); }

// Whether one of torch's own handles is the address of a pointer to an object of the same class as `impl`.
bool has_expected_handle_layout(const void* impl) {
    const int64_t none = 0;
    TensorHandle real;
    if (shim::aoti_torch_empty_strided(1, &none, &none, dtype_code::Float, shim::cpu_device, -1, &real))
        return false;
    const uintptr_t target = *reinterpret_cast<const uintptr_t*>(real);
    const bool alike = target >> 16 && target % alignof(void*) == 0 &&
                       *reinterpret_cast<void* const*>(target) == *static_cast<void* const*>(impl);
    shim::aoti_torch_delete_tensor_object(real);
    return alike;
}

void remember_keys(const uint64_t* impl, uint64_t keys, bool is_inference) {
    const int at = std::find(impl, impl + impl_words, keys) - impl;
    if (!keys || at == impl_words) return;
    if (std::exchange(keys_at, at) != at) usual_keys.clear();
    usual_keys.push_back({keys, is_inference});
}

}  // namespace

Ref prepare_tensors(PyObject* const* args, Py_ssize_t count) {
    if (count != accesses) fail(Fault::type, "expected ", int(accesses), " arguments, got ", count);
    for (int i = 0; i < accesses; ++i) torch[i] = Py_NewRef(args[i]);
    if (!PyObject_IsTrue(torch[address_of])) return Ref::share(Py_False);
    void* const impl = PyLong_AsVoidPtr(get(address_of, torch[sample]).get());
    can_borrow = has_expected_handle_layout(impl);
    for (int at = 0; can_borrow && at < object_words; ++at)
        if (body(torch[sample])[at] == reinterpret_cast<uint64_t>(impl)) impl_at = at;
    return Ref::share(can_borrow ? Py_True : Py_False);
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
    if (!can_borrow)
        fail(Fault::toolchain,
             "this torch keeps its tensors in a way that opweld does not know (Tensor._cdata, "
             "AtenTensorHandle), so "
             "only ops declared with a source can run. Upgrade opweld, or install an earlier torch");
    const WithGil gil;
    return PyLong_AsVoidPtr(get(address_of, tensor).get());
}

bool requires_gradient(PyObject* tensor) {
    static PyObject* const name = PyUnicode_InternFromString("requires_grad");
    PyObject* answer = Ref::take(PyObject_GetAttr(tensor, name)).release();
    Py_DECREF(answer);
    return answer == Py_True;
}

bool is_unshared(PyObject* tensor) {
    return Py_REFCNT(tensor) == 1 && !requires_gradient(tensor) && torch[storage_of] != Py_None &&
           torch[storage_users] != Py_None &&
           to_int(get(storage_users, get(storage_of, tensor).get()).get()) == 1;
}

Borrowed::Memory Borrowed::take(PyObject* tensor) {
    impl_ = static_cast<const uint64_t*>(impl_of(tensor));
    for (const auto [keys, is_inference] : usual_keys) {
        is_inference_ = is_inference;
        if (keys == impl_[keys_at]) return Memory::plain;
    }
    const Ref answer = get(classify, tensor);
    is_inference_ = PyTuple_GetItem(answer.get(), 2) == Py_True;
    remember_keys(impl_, PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(answer.get(), 1)), is_inference_);
    return Memory(to_int(PyTuple_GetItem(answer.get(), 0)));
}

Ref to_python(TensorHandle tensor) { return Ref::take(shim::wrap_for_python(tensor)); }

}  // namespace ow
