// The functions of the Python module. Each part of the runtime lists its own.
#pragma once

#include "python/errors.h"

namespace ow {

// Positional arguments in, a new reference out.
using Function = Ref (*)(PyObject* const* args, Py_ssize_t count);

inline PyMethodDef fast_call(const char* name, PyObject* (*call)(PyObject*, PyObject* const*, Py_ssize_t)) {
    return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call)), METH_FASTCALL, nullptr};
}

// The last parameter has the names of those arguments that follow the counted ones.
inline PyMethodDef fast_call(const char* name,
                             PyObject* (*call)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*)) {
    return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call)), METH_FASTCALL | METH_KEYWORDS,
            nullptr};
}

template <Function function, int Least>
PyMethodDef method(const char* name) {
    return fast_call(
        name, +[](PyObject*, PyObject* const* args, Py_ssize_t count) {
            return to_python_errors([&] {
                if (count < Least) fail(Fault::type, "expected ", Least, " arguments, got ", count);
                return function(args, count);
            });
        });
}

using Methods = std::vector<PyMethodDef>;
Methods call_methods();
Methods checking_methods();
Methods declared_methods();
Methods extension_methods();
Methods host_side_methods();
Methods kernel_methods();
Methods launch_methods();
Methods profiling_methods();
Methods route_methods();

}  // namespace ow
