// The Python module opweld._native. Its functions are described in _native.pyi.
#include "core/kernel.h"
#include "python/tensors.h"

namespace ow {
namespace {

Ref load_torch(PyObject* const* args, Py_ssize_t) {
    shim::load(to_string(args[0]));
    return Ref::share(Py_None);
}

Methods all_methods() {
    Methods all{method<load_torch, 1>("load_torch"), method<prepare_tensors, 0>("prepare_tensors")};
    for (const Methods& part :
         {gate_methods(), kernel_methods(), launch_methods(), op_methods(), host_side_methods(),
          cuda_methods(), cuda_library_methods(), cpu_methods(), extension_methods()})
        all.insert(all.end(), part.begin(), part.end());
    all.push_back({});
    return all;
}

}  // namespace
}  // namespace ow

PyMODINIT_FUNC PyInit__native() {
    static ow::Methods methods = ow::all_methods();
    static PyModuleDef definition{PyModuleDef_HEAD_INIT, "opweld._native", nullptr, -1, methods.data()};
    PyObject* module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "ABI_VERSION", ow::abi::version)) Py_CLEAR(module);
    return module;
}
