#include "python/extension/host.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <unordered_map>
#include <vector>

#include "cpu/check/checker.h"
#include "cpu/guard.h"
#include "cpu/threads.h"
#include "cuda/driver.h"
#include "python/errors.h"
#include "python/tensors.h"
#include "torch/gate.h"

namespace ow::extension {
namespace {

// Set once, and never dropped.
PyObject* bridge;
PyTypeObject* instance_type;
uint64_t tracer_keys;

thread_local int open_calls;  // zero on a thread that an extension started, which has no GIL to release
thread_local PyThreadState* released;
std::atomic<int> releases;

// Holds the GIL. It does nothing unless an extension has released the GIL, which is rare.
class Locked {
  public:
    Locked() : taken_(releases.load(std::memory_order_relaxed)) {
        if (taken_) state_ = PyGILState_Ensure();
    }
    Locked(const Locked&) = delete;
    ~Locked() {
        if (taken_) PyGILState_Release(state_);
    }

  private:
    const bool taken_;
    PyGILState_STATE state_ = PyGILState_LOCKED;
};

bool hold_gil(bool held) {
    if (!open_calls) return false;
    const bool before = !released;
    if (held && !before) PyEval_RestoreThread(std::exchange(released, nullptr)), --releases;
    if (!held && before) ++releases, released = PyEval_SaveThread();
    return before;
}

Object* checked_new(PyObject* object) {
    if (!object) throw PythonError();
    return opaque(object);
}

// A reference that is made and dropped with the GIL held.
struct Drop {
    void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Local = std::unique_ptr<PyObject, Drop>;
Local local(PyObject* object) { return Local(python(checked_new(object))); }

// Making objects.

PyObject* borrowed_constant(Constant kind, int value) {
    if (kind == Constant::none) return Py_None;
    if (kind == Constant::boolean) return value ? Py_True : Py_False;
    static auto& known = *new std::map<std::pair<Constant, int>, PyObject*>;
    PyObject*& found = known[{kind, value}];
    if (!found) found = python(checked_new(PyObject_CallMethod(bridge, "constant", "ii", int(kind), value)));
    return found;
}

Object* from_integer(int64_t value, bool is_unsigned) {
    const Locked gil;
    return checked_new(is_unsigned ? PyLong_FromUnsignedLongLong(value) : PyLong_FromLongLong(value));
}

void put(Object* sequence, size_t index, Object* item) {
    const Locked gil;
    (PyTuple_Check(python(sequence)) ? PyTuple_SetItem : PyList_SetItem)(python(sequence), index,
                                                                         python(item));
}

// Reading objects, by pybind11's rules.

bool succeeded(bool failed) {
    if (!failed || !PyErr_Occurred()) return true;
    PyErr_Clear();
    return false;
}

bool to_boolean(Object* given, bool convert, bool* value) {
    const Locked gil;
    PyObject* object = python(given);
    if (!PyBool_Check(object) && !(convert && (object == Py_None || PyNumber_Check(object)))) return false;
    const int truth = PyObject_IsTrue(object);
    *value = truth;
    return succeeded(truth < 0);
}

bool to_integer(Object* given, bool convert, bool is_unsigned, int64_t* value) {
    const Locked gil;
    PyObject* object = python(given);
    if (PyLong_Check(object)) {
        *value = is_unsigned ? PyLong_AsUnsignedLongLong(object) : PyLong_AsLongLong(object);
        return succeeded(*value == -1);
    }
    if (PyFloat_Check(object) || !(convert ? PyNumber_Check(object) : PyIndex_Check(object))) return false;
    const Local whole(convert ? PyNumber_Long(object) : PyNumber_Index(object));
    return succeeded(!whole) && to_integer(opaque(whole.get()), false, is_unsigned, value);
}

bool to_real(Object* object, bool convert, double* value) {
    const Locked gil;
    if (!convert && !PyFloat_Check(python(object))) return false;
    *value = PyFloat_AsDouble(python(object));
    return succeeded(*value == -1);
}

bool to_constant(Object* object, Constant kind, int* value) {
    const Locked gil;
    const Local code = local(PyObject_CallMethod(bridge, "code_of", "iO", int(kind), python(object)));
    return code.get() != Py_None && (*value = to_int(code.get()), true);
}

const char* to_text(Object* given, size_t* size) {
    const Locked gil;
    PyObject* object = python(given);
    if (PyBytes_Check(object)) return *size = PyBytes_Size(object), PyBytes_AsString(object);
    const char* text = PyUnicode_AsUTF8AndSize(object, reinterpret_cast<Py_ssize_t*>(size));
    return succeeded(!text) ? text : nullptr;
}

bool to_size(Object* given, size_t* size) {
    const Locked gil;
    PyObject* object = python(given);
    if (!PySequence_Check(object) || PyUnicode_Check(object) || PyBytes_Check(object)) return false;
    *size = PySequence_Size(object);
    return succeeded(*size == size_t(-1));
}

// Tensors. The shim's handle is the address of a pointer to a TensorImpl.

void* to_tensor(Object* object) { return is_tensor(python(object)) ? impl_of(python(object)) : nullptr; }

template <typename T>
T read(int32_t (*function)(TensorHandle, T*), void* impl) {
    T value;
    if (function(reinterpret_cast<TensorHandle>(&impl), &value))
        throw std::invalid_argument(
            "a tensor has no plain memory of its own: it is nested, fake or a wrapper");
    return value;
}

void require_strided(void* impl) {
    if (read(shim::aoti_torch_get_layout, impl) != shim::strided_layout)
        throw std::invalid_argument("a sparse tensor has no strides and no data pointer");
}

int device(void* impl) {
    const int type = read(shim::aoti_torch_get_device_type, impl);
    if (type == shim::cuda_device) return read(shim::aoti_torch_get_device_index, impl);
    return type == shim::cpu_device ? host_device : foreign_device;
}

int device_or_meta(void* impl) {
    constexpr int meta = 14;
    const int found = device(impl);
    return found == foreign_device && read(shim::aoti_torch_get_device_type, impl) == meta ? meta_device
                                                                                           : found;
}

// A call into Python costs more than a small kernel, so plain tensors outside tracing skip it. A tensor whose
// storage was freed has only its offset as its address, and takes the slow path.
void* data(Object* tensor, void* impl) {
    constexpr uintptr_t widest_element = 16;
    const auto handle = reinterpret_cast<TensorHandle>(&impl);
    const Locked gil;
    void* address;
    const bool is_plain = !(torch::changed_keys().included & tracer_keys) &&
                          Borrowed().take(python(tensor)) == Borrowed::Memory::plain &&
                          !shim::aoti_torch_get_data_ptr(handle, &address);
    if (is_plain && uintptr_t(address) > widest_element * read(shim::aoti_torch_get_storage_offset, impl))
        return address;
    if (is_plain && framework.view(handle).device != foreign_device && !address)
        return nullptr;  // it is empty
    const Local why = local(PyObject_CallMethod(bridge, "why_no_address", "O", python(tensor)));
    if (why.get() != Py_None) throw std::invalid_argument(to_string(why.get()));
    return read(shim::aoti_torch_get_data_ptr, impl);
}

// Marks sizes or strides as host memory, so that checked mode reports a kernel that reads them.
const int64_t* on_the_host(const int64_t* values, void* impl) {
    if (cpu::Checker* checker = cpu::Checker::active)
        checker->spaces().allocated(values, read(shim::aoti_torch_get_dim, impl) * sizeof *values,
                                    "a tensor's sizes or strides");
    return values;
}

template <bool Checked>
const int64_t* sizes(void* impl, int64_t* rank) {
    *rank = read(shim::aoti_torch_get_dim, impl);
    const int64_t* values = read(shim::aoti_torch_get_sizes, impl);
    return Checked ? on_the_host(values, impl) : values;
}

template <bool Checked>
const int64_t* strides(void* impl) {
    require_strided(impl);
    const int64_t* values = read(shim::aoti_torch_get_strides, impl);
    return Checked ? on_the_host(values, impl) : values;
}

void* mirrored_data(Object* tensor, void* impl) {
    void* real = data(tensor, impl);
    if (!real || !checked_call.mirrors) return real;
    const Locked gil;
    return PyLong_AsVoidPtr(
        local(PyObject_CallMethod(checked_call.mirrors, "address", "O", python(tensor))).get());
}

template <auto Function, typename Result, typename... P>
Result noting_use(P... arguments) {
    probe.has_gone_on = true;
    return Function(arguments...);
}

template <bool Checked>
void* observed_data(Object* tensor, void* impl) {
    probe.has_gone_on = true;
    void* address = Checked ? mirrored_data(tensor, impl) : data(tensor, impl);
    if (address && probe.observer)
        Locked(), local(PyObject_CallMethod(probe.observer, "address", "O", python(tensor)));
    return address;
}

int64_t rank(void* impl) { return read(shim::aoti_torch_get_dim, impl); }
int dtype(void* impl) { return read(shim::aoti_torch_get_dtype, impl); }
bool is_contiguous(void* impl) { return read(shim::aoti_torch_is_contiguous, impl); }

// Calling torch.

void set_keyword(Local& keywords, const char* name, PyObject* value) {
    static auto& names = *new std::unordered_map<const char*, PyObject*>;
    PyObject*& key = names[name];
    if (!key) key = python(checked_new(PyUnicode_InternFromString(name)));
    if (!keywords) keywords = local(PyDict_New());
    if (PyDict_SetItem(keywords.get(), key, value)) throw PythonError();
}

void set_options(Local& keywords, const Options& options) {
    const auto set = [&](const char* name, Constant kind, int value) {
        if (value != unset) set_keyword(keywords, name, borrowed_constant(kind, value));
    };
    set("dtype", Constant::dtype, options.dtype);
    set("device", Constant::device, options.device);
    set("memory_format", Constant::memory_format, options.memory_format);
    if (options.requires_grad) set_keyword(keywords, "requires_grad", Py_True);
    if (options.pinned) set_keyword(keywords, "pin_memory", Py_True);
}

template <bool Checked>
Object* invoke(const char* name, const Argument* arguments, size_t count, const Options* options) {
    const Locked gil;
    static auto& functions = *new std::unordered_map<const char*, PyObject*>;
    PyObject*& function = functions[name];
    if (!function) function = python(checked_new(PyObject_CallMethod(bridge, "resolve", "s", name)));
    Local keywords;
    for (; count && arguments[count - 1].keyword; --count)
        set_keyword(keywords, arguments[count - 1].keyword, python(arguments[count - 1].object));
    if (options) set_options(keywords, *options);
    const Local positional = local(PyTuple_New(count));
    for (size_t i = 0; i < count; ++i)
        PyTuple_SetItem(positional.get(), i, Py_NewRef(python(arguments[i].object)));
    PyObject* const named = keywords ? keywords.get() : Py_None;
    PyObject* const mirrors = Checked ? checked_call.mirrors : nullptr;
    if (probe.observer)
        return checked_new(PyObject_CallMethod(probe.observer, "call", "sOOOO", name, function,
                                               positional.get(), named, mirrors ? mirrors : Py_None));
    if (mirrors)
        return checked_new(PyObject_CallMethod(mirrors, "call", "OOO", function, positional.get(), named));
    return checked_new(PyObject_Call(function, positional.get(), keywords.get()));
}

Object* allocate(const int64_t* sizes, const int64_t* strides, size_t rank, Options options, bool zeroed) {
    constexpr size_t max_rank = 8;
    int64_t packed[max_rank], count = 1;
    if (!shim::wrap_for_python || options.device == meta_device || rank > max_rank ||
        options.dtype == unset || options.memory_format != unset || options.requires_grad || options.pinned)
        return nullptr;
    for (size_t d = rank; d--;) {
        packed[d] = count;
        if (sizes[d] < 0 || __builtin_mul_overflow(count, std::max<int64_t>(sizes[d], 1), &count))
            return nullptr;
    }
    const int type = options.device == cpu_device ? shim::cpu_device : shim::cuda_device;
    TensorHandle tensor;
    if (shim::aoti_torch_empty_strided(rank, sizes, strides ? strides : packed, options.dtype, type,
                                       std::max(options.device, -1), &tensor))
        return nullptr;
    const bool ready = !zeroed || !shim::aoti_torch_aten_fill__Scalar(tensor, 0);
    const Locked gil;
    PyObject* wrapped = ready ? shim::wrap_for_python(tensor) : nullptr;
    shim::aoti_torch_delete_tensor_object(tensor);
    return ready ? checked_new(wrapped) : nullptr;
}

void parallel_for(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*),
                  void* closure) {
    std::atomic<bool> failed{false};
    std::exception_ptr first;
    if (begin >= end) return;
    cpu::spread(begin, end, std::max<int64_t>(grain, 1), [&](int64_t lo, int64_t hi) {
        try {
            if (auto failure = cpu::guarded([&] { body(lo, hi, closure); }))
                throw std::runtime_error(failure->what);
        } catch (...) {
            if (!failed.exchange(true)) first = std::current_exception();
        }
    });
    if (first) std::rethrow_exception(first);
}

void raise(Fault fault, const char* message) {
    PyObject* const types[] = {PyExc_RuntimeError,  PyExc_ValueError,          PyExc_TypeError,
                               PyExc_IndexError,    PyExc_NotImplementedError, PyExc_KeyError,
                               PyExc_StopIteration, PyExc_AttributeError};
    PyErr_Format(types[int(fault)], "%s", message);
}

void define(Object* module, const Function* function) {
    const Local capsule = local(PyCapsule_New(const_cast<Function*>(function), "opweld.function", nullptr));
    local(PyObject_CallMethod(python(module), "define", "ssO", function->name, function->doc, capsule.get()));
}

Host make_table(bool checked, bool emulates) {
    Host host{};
    host.emulates_cuda = [] { return false; };
    if (emulates) host.emulates_cuda = checked ? +[] { return !checked_call.on_gpu; } : +[] { return true; };
    host.keep = [](Object* object) { return Locked(), opaque(Py_NewRef(python(object))); };
    host.drop = [](Object* object) {
        if (!Py_IsInitialized()) return;  // a static tensor goes when the process does
        const Locked gil;
        Py_DECREF(python(object));
    };
    host.constant = [](Constant kind, int value) {
        return Locked(), opaque(Py_NewRef(borrowed_constant(kind, value)));
    };
    host.from_integer = from_integer;
    host.from_real = [](double value) { return Locked(), checked_new(PyFloat_FromDouble(value)); };
    host.from_text = [](const char* text, size_t size) {
        return Locked(), checked_new(PyUnicode_FromStringAndSize(text, size));
    };
    host.sequence = [](size_t size, bool is_tuple) {
        return Locked(), checked_new(is_tuple ? PyTuple_New(size) : PyList_New(size));
    };
    host.put = put;
    host.is_none = [](Object* object) { return python(object) == Py_None; };
    host.to_boolean = to_boolean;
    host.to_integer = to_integer;
    host.to_real = to_real;
    host.to_constant = to_constant;
    host.to_text = to_text;
    host.to_size = to_size;
    host.item = [](Object* sequence, size_t i) {
        return Locked(), checked_new(PySequence_GetItem(python(sequence), i));
    };
    host.to_tensor = to_tensor;
    host.sizes = checked ? sizes<true> : sizes<false>;
    host.strides = checked ? strides<true> : strides<false>;
    host.dtype = dtype;
    host.device = device_or_meta;
    host.data = checked ? mirrored_data : data;
    host.invoke = checked ? invoke<true> : invoke<false>;
    host.stream = emulates ? +[](int) -> void* { return nullptr; } : framework.stream;
    host.hold_gil = hold_gil;
    host.parallel_for = parallel_for;
    if (checked)
        host.parallel_for = [](int64_t begin, int64_t end, int64_t, void (*body)(int64_t, int64_t, void*),
                               void* closure) {
            if (begin < end) body(begin, end, closure);
        };
    host.define = define;
    host.raise = raise;
    // In checked mode, Mirrors must see each allocation.
    host.allocate =
        checked ? [](const int64_t*, const int64_t*, size_t, Options, bool) -> Object* { return nullptr; }
                : allocate;
    host.rank = rank;
    host.is_contiguous = is_contiguous;
    host.reported_device = [] { return probe.has_asked = true, probe.has_gone_on = false, probe.reported; };
    if (emulates) {
        host.sizes = checked ? noting_use<sizes<true>, const int64_t*, void*, int64_t*>
                             : noting_use<sizes<false>, const int64_t*, void*, int64_t*>;
        host.rank = noting_use<rank>;
        host.dtype = noting_use<dtype>;
        host.is_contiguous = noting_use<is_contiguous>;
        host.data = checked ? observed_data<true> : observed_data<false>;
    }
    return host;
}

void look_among(PyObject* object, int depth, int& found) {
    if (PyLong_CheckExact(object) || PyFloat_CheckExact(object)) return;
    if (void* impl = to_tensor(opaque(object))) {
        const int own = device(impl);
        if (found == no_device || found == host_device || own == foreign_device) found = own;
    } else if (depth < 8 && (PyTuple_Check(object) || PyList_Check(object))) {
        for (Py_ssize_t i = 0; i < PySequence_Size(object); ++i)
            look_among(local(PySequence_GetItem(object, i)).get(), depth + 1, found);
    } else if (PyDict_Check(object)) {
        if (depth < 8) look_among(local(PyDict_Values(object)).get(), depth + 1, found);
    } else if (found < 0 && found != foreign_device && PyObject_TypeCheck(object, instance_type)) {
        const int own = to_int(local(PyObject_GetAttrString(object, "_opweld_device")).get());
        if (own != no_device) found = own;
    }
}

}  // namespace

void connect(PyObject* module) {
    bridge = Py_NewRef(module);
    instance_type =
        reinterpret_cast<PyTypeObject*>(local(PyObject_GetAttrString(module, "Instance")).release());
    tracer_keys = PyLong_AsUnsignedLongLongMask(local(PyObject_GetAttrString(module, "TRACER_KEYS")).get());
}

const Host& host_table(bool checked, bool emulates) {
    static const Host tables[2][2] = {{make_table(false, false), make_table(false, true)},
                                      {make_table(true, false), make_table(true, true)}};
    return tables[checked][emulates];
}

int device_among(PyObject* const* objects, size_t count) {
    int found = no_device;
    for (size_t i = 0; i < count; ++i) look_among(objects[i], 0, found);
    return found;
}

int64_t kind_of_tensor(PyObject* object) {
    void* impl = to_tensor(opaque(object));
    if (!impl) return -1;
    const auto handle = reinterpret_cast<TensorHandle>(&impl);
    int64_t count = 0, *sizes = nullptr;
    shim::aoti_torch_get_dim(handle, &count);
    const bool is_empty = !shim::aoti_torch_get_sizes(handle, &sizes) && std::count(sizes, sizes + count, 0);
    return (count * 256 + dtype(impl)) * 2 + is_empty;
}

KeepsGil::KeepsGil() : outer_(std::exchange(released, nullptr)) { ++open_calls; }

KeepsGil::~KeepsGil() {
    hold_gil(true);
    released = outer_;
    --open_calls;
}

}  // namespace ow::extension
