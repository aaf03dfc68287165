// Decides whether a call may skip torch's dispatcher. It asks what the dispatcher itself would: the thread's
// dispatch keys, the observers of RecordFunction, and the op's kernels. None of that is in torch's stable C
// functions, so each is found by its mangled name; if one is missing, every gate stays shut.
#include "core/kernel.h"

namespace ow {
namespace {

struct OperatorName {
    std::string name, overload;
};

// An optional c10::OperatorHandle, with room to spare.
struct FoundOperator {
    const void *entry, *rest[7];
};

struct Internals {
    template <typename Function>
    static Function* find(const char* name) {
        return reinterpret_cast<Function*>(shim::find(name));
    }

    // A thread's two sets of keys, each as its difference from the default.
    static const uint64_t* local_keys() {
        thread_local const void* const keys = shim::find("_ZN3c104impl26raw_local_dispatch_key_setE");
        return static_cast<const uint64_t*>(keys);
    }

    bool (*has_observers)() = find<bool()>("_ZN2at12hasCallbacksEv");
    void* (*dispatcher)() = find<void*()>("_ZN3c1010Dispatcher13realSingletonEv");
    FoundOperator (*find_op)(void*, const OperatorName&) =
        find<FoundOperator(void*, const OperatorName&)>("_ZN3c1010Dispatcher6findOpERKNS_12OperatorNameE");
    bool (*has_kernel)(const void*, uint16_t) = find<bool(const void*, uint16_t)>(
        "_ZNK3c104impl13OperatorEntry23hasKernelForDispatchKeyENS_11DispatchKeyE");
    const void* (*kernel)(const void*, uint16_t) = find<const void*(const void*, uint16_t)>(
        "_ZNK3c104impl13OperatorEntry20kernelForDispatchKeyENS_11DispatchKeyE");

    const bool complete = local_keys() && has_observers && dispatcher && find_op && has_kernel && kernel;
};

const Internals& internals() {
    static const Internals found;
    return found;
}

// What inference mode changes in a thread's included keys. It watches nothing.
uint64_t inference_keys;

struct Gate {
    struct Kept {
        uint16_t key;
        const void* kernel;  // null if the op must have none for this key
    };

    bool is_open() const {
        if (!entry || has_unusual_keys() || internals().has_observers()) return false;
        for (const auto [key, ours] : kernels)
            if (ours ? internals().kernel(entry, key) != ours : internals().has_kernel(entry, key))
                return false;
        return true;
    }

    const void* entry = nullptr;  // null once it is shut
    std::vector<Kept> kernels;
};

Gate& gate_in(PyObject* capsule) { return *static_cast<Gate*>(PyCapsule_GetPointer(capsule, nullptr)); }

// The entry begins with the op's name, which shows that the handle was read rightly.
const void* entry_of(const std::string& name) {
    const void* entry = internals().find_op(internals().dispatcher(), {name, ""}).entry;
    return *static_cast<const std::string*>(entry) == name ? entry : nullptr;
}

// gate(name, ours, others) gives a function that says whether the op may be called directly now. It may not
// once another kernel has taken the place of one for the keys `ours`, or there is one for any of `others`.
Ref gate(PyObject* const* args, Py_ssize_t) {
    auto* gate = new Gate;
    const Ref capsule = Ref::take(PyCapsule_New(gate, nullptr, [](PyObject* own) { delete &gate_in(own); }));
    if (internals().complete) gate->entry = entry_of(to_string(args[0]));
    for (int list = 1; gate->entry && list <= 2; ++list) {
        for (Py_ssize_t i = 0; i < PyTuple_Size(args[list]); ++i) {
            const uint16_t key = to_int(PyTuple_GetItem(args[list], i));
            gate->kernels.push_back({key, list == 1 ? internals().kernel(gate->entry, key) : nullptr});
        }
    }
    static PyMethodDef is_open{
        "is_open", [](PyObject* own, PyObject*) { return PyBool_FromLong(gate_in(own).is_open()); },
        METH_NOARGS, nullptr};
    return Ref::take(PyCFunction_New(&is_open, capsule.get()));
}

// shut(gate), before the op's kernels are removed.
Ref shut(PyObject* const* args, Py_ssize_t) {
    gate_in(PyCFunction_GetSelf(args[0])).entry = nullptr;
    return Ref::share(Py_None);
}

// allow_keys(bits)
Ref allow_keys(PyObject* const* args, Py_ssize_t) {
    inference_keys = PyLong_AsUnsignedLongLongMask(args[0]);
    return Ref::share(Py_None);
}

}  // namespace

bool has_unusual_keys() {
    const uint64_t* keys = Internals::local_keys();
    return !keys || keys[0] & ~inference_keys;
}

Methods gate_methods() {
    return {method<gate, 3>("gate"), method<shut, 1>("shut"), method<allow_keys, 1>("allow_keys")};
}

}  // namespace ow
