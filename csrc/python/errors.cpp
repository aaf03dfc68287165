#include "python/errors.h"

namespace ow {
namespace {

void set_own_error(const char* name, PyObject* message) {
    PyObject* errors = PyImport_ImportModule("opweld.errors");
    PyObject* type = errors ? PyObject_GetAttrString(errors, name) : nullptr;
    if (type) PyErr_SetObject(type, message);
    Py_XDECREF(type);
    Py_XDECREF(errors);
}

std::string message_of(PyObject* exception) {
    PyObject* text = PyObject_Str(exception);
    const char* utf8 = text ? PyUnicode_AsUTF8AndSize(text, nullptr) : nullptr;
    std::string message = utf8 ? utf8 : "a Python exception";
    Py_XDECREF(text);
    PyErr_Clear();
    return message;
}

}  // namespace

void Error::set_error() const {
    PyObject* message = PyUnicode_DecodeUTF8(what(), std::char_traits<char>::length(what()), "replace");
    if (!message) return;
    if (fault_ == Fault::type) PyErr_SetObject(PyExc_TypeError, message);
    if (fault_ == Fault::value) PyErr_SetObject(PyExc_ValueError, message);
    if (fault_ == Fault::runtime) PyErr_SetObject(PyExc_RuntimeError, message);
    if (fault_ == Fault::memory) PyErr_SetObject(PyExc_MemoryError, message);
    if (fault_ == Fault::signature) set_own_error("SignatureError", message);
    if (fault_ == Fault::toolchain) set_own_error("ToolchainError", message);
    if (fault_ == Fault::kernel) set_own_error("KernelError", message);
    Py_DECREF(message);
}

PythonError::Exception PythonError::fetch() {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback) PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return std::make_shared<Ref>(Ref::take(value));
}

PythonError::PythonError(Exception exception)
    : builtin_exception(message_of(exception->get())), exception_(std::move(exception)) {}

void PythonError::set_error() const {
    PyObject* value = exception_->get();
    PyErr_Restore(PyObject_Type(value), Py_NewRef(value), PyException_GetTraceback(value));
}

Ref Ref::take(PyObject* object) {
    if (!object) throw PythonError();
    Ref ref;
    ref.object_ = object;
    return ref;
}

int64_t to_int(PyObject* object) {
    const int64_t value = PyLong_AsLongLong(object);
    if (value == -1 && PyErr_Occurred()) throw PythonError();
    return value;
}

std::string to_string(PyObject* object) {
    const Ref bytes =
        PyBytes_Check(object) ? Ref::share(object) : Ref::take(PyUnicode_EncodeFSDefault(object));
    return {PyBytes_AsString(bytes.get()), size_t(PyBytes_Size(bytes.get()))};
}

std::vector<std::string> to_strings(PyObject* tuple) {
    std::vector<std::string> strings;
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); ++i)
        strings.push_back(to_string(PyTuple_GetItem(tuple, i)));
    return strings;
}

void set_python_error() {
    try {
        throw;
    } catch (const pybind11::builtin_exception& error) {
        error.set_error();
    } catch (const std::bad_alloc&) {
        PyErr_NoMemory();
    } catch (const std::exception& error) {
        Error(Fault::runtime, error.what()).set_error();
    }
}

}  // namespace ow
