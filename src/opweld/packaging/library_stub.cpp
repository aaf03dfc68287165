// Stands where a project looks for its extension's shared library, and loads the bundle beside it when it is
// imported or opened with dlopen. It uses Python's stable ABI, declared here so that building it needs no
// Python.h. OW_NAME is the module's name.

#include <dlfcn.h>

extern "C" {
struct PyObject;

struct Slot {
    int kind;
    int (*function)(PyObject*);
};

struct ModuleDefinition {
    long references = 1;
    void *type = nullptr, *init = nullptr;
    long index = 0;
    void* copy = nullptr;
    const char *name, *doc = nullptr;
    long size = 0;
    void* methods = nullptr;
    Slot* slots;
    void *traverse = nullptr, *clear = nullptr, *free = nullptr;
};

PyObject* PyModuleDef_Init(ModuleDefinition*);
PyObject* PyModule_GetDict(PyObject*);
PyObject* PyImport_ImportModule(const char*);
PyObject* PyObject_CallMethod(PyObject*, const char*, const char*, ...);
PyObject* PyEval_GetGlobals();
PyObject* PyDict_GetItemString(PyObject*, const char*);
PyObject* PyUnicode_DecodeFSDefault(const char*);
PyObject* Py_BuildValue(const char*, ...);
void PyErr_Print();
void Py_DecRef(PyObject*);
int PyGILState_Ensure();
void PyGILState_Release(int);
}

#define OW_TEXT_(name) #name
#define OW_TEXT(name) OW_TEXT_(name)
#define OW_INIT_(name) PyInit_##name
#define OW_INIT(name) OW_INIT_(name)

namespace {

int fill(PyObject* names) {
    PyObject* installed = PyImport_ImportModule("opweld.packaging.installed");
    PyObject* result = installed ? PyObject_CallMethod(installed, "fill", "(O)", names) : nullptr;
    Py_DecRef(installed);
    Py_DecRef(result);
    return result ? 0 : -1;
}

int execute(PyObject* module) { return fill(PyModule_GetDict(module)); }

// An import goes on to `execute`, which can raise.
bool is_being_imported() {
    PyObject* caller = PyEval_GetGlobals();
    return caller && PyDict_GetItemString(caller, "_call_with_frames_removed");
}

[[gnu::constructor]] void on_open() {
    int state = PyGILState_Ensure();
    Dl_info self;
    if (!is_being_imported() && dladdr(reinterpret_cast<void*>(&fill), &self)) {
        PyObject* file = PyUnicode_DecodeFSDefault(self.dli_fname);
        PyObject* names = Py_BuildValue("{s:s,s:N}", "__name__", OW_TEXT(OW_NAME), "__file__", file);
        if (!names || fill(names) < 0) PyErr_Print();
        Py_DecRef(names);
    }
    PyGILState_Release(state);
}

constexpr int kExecute = 2;  // Py_mod_exec
Slot slots[] = {{kExecute, execute}, {0, nullptr}};

}  // namespace

extern "C" PyObject* OW_INIT(OW_NAME)() {
    static ModuleDefinition definition;
    definition.name = OW_TEXT(OW_NAME);
    definition.slots = slots;
    return PyModuleDef_Init(&definition);
}
