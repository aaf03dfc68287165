// The Python module opweld._native. Its functions are described in _native.pyi.
#include "python/methods.h"

#include <csignal>

#include "python/engines.h"
#include "python/tensors.h"
#include "torch/framework.h"
#include "torch/registration.h"

namespace ow {
namespace {

bool has_the_default_interrupt_handler() {
    const WithGil gil;
    const Ref module = Ref::take(PyImport_ImportModule("_signal"));
    return Ref::take(PyObject_CallMethod(module.get(), "getsignal", "i", SIGINT)).get() ==
           Ref::take(PyObject_GetAttrString(module.get(), "default_int_handler")).get();
}

// load_torch(library)
Ref load_torch(PyObject* const* args, Py_ssize_t) {
    torch::connect(to_string(args[0]));
    torch::rethrow_for_caller = rethrow_through_torch;
    framework.interrupt_stops = has_the_default_interrupt_handler;
    framework.wait = [](void (*body)()) {
        const WithGil had;
        const WithoutGil released;
        body();
    };
    return Ref::share(Py_None);
}

Ref dtypes(PyObject* const*, Py_ssize_t) {
    Ref rows = Ref::take(PyList_New(0));
    const auto add = [&](const char* name, const char* in_aten, int code) {
        const DType& dtype = DType::of(code);
        const Ref row = Ref::take(Py_BuildValue("ssisi", name, in_aten, code,
                                                dtype.name ? dtype.in_kernel : "", dtype.element_size()));
        if (PyList_Append(rows.get(), row.get())) throw PythonError();
    };
#define OW_EACH(name, Name, code, ...) add(#name, #Name, code);
    OW_REAL_DTYPES(OW_EACH)
    OW_COMPLEX_DTYPES(OW_EACH)
    OW_OTHER_DTYPES(OW_EACH)
    return rows;
}

Methods all_methods() {
    Methods all{method<load_torch, 1>("load_torch"), method<prepare_tensors, 0>("prepare_tensors"),
                method<dtypes, 0>("dtypes")};
    for (const Methods& part :
         {call_methods(), checking_methods(), declared_methods(), extension_methods(), host_side_methods(),
          kernel_methods(), launch_methods(), profiling_methods(), route_methods()})
        all.insert(all.end(), part.begin(), part.end());
    all.push_back({});
    return all;
}

}  // namespace
}  // namespace ow

PyMODINIT_FUNC PyInit__native() {
    static ow::Methods methods = ow::all_methods();
    static PyModuleDef definition{PyModuleDef_HEAD_INIT, "opweld._native", nullptr, -1, methods.data()};
    ow::connect_engines();
    PyObject* module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "ABI_VERSION", ow::abi::version)) Py_CLEAR(module);
    return module;
}
