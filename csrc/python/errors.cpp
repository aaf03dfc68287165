#include "python/errors.h"

// torch's bindings catch a class of this name and let it set the Python error itself, which is the only
// way out of a boxed kernel for anything but RuntimeError. Nothing of pybind11 is linked: catch clauses
// match by name. Should torch ever stop catching it, errors arrive as RuntimeError with the same text.
namespace pybind11 {
class __attribute__((visibility("default"))) builtin_exception : public std::runtime_error {
  public:
    using std::runtime_error::runtime_error;
    virtual void set_error() const = 0;
};
}  // namespace pybind11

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

void set_error(Fault fault, const char* text) {
    PyObject* message = PyUnicode_DecodeUTF8(text, std::char_traits<char>::length(text), "replace");
    if (!message) return;
    if (fault == Fault::type) PyErr_SetObject(PyExc_TypeError, message);
    if (fault == Fault::value) PyErr_SetObject(PyExc_ValueError, message);
    if (fault == Fault::runtime) PyErr_SetObject(PyExc_RuntimeError, message);
    if (fault == Fault::memory) PyErr_SetObject(PyExc_MemoryError, message);
    if (fault == Fault::index) set_own_error("KernelIndexError", message);
    if (fault == Fault::signature) set_own_error("SignatureError", message);
    if (fault == Fault::toolchain) set_own_error("ToolchainError", message);
    if (fault == Fault::kernel) set_own_error("KernelError", message);
    Py_DECREF(message);
}

class ThroughTorch : public pybind11::builtin_exception {
  public:
    using builtin_exception::builtin_exception;

    void set_error() const override {
        try {
            std::rethrow_exception(cause_);
        } catch (...) {
            set_python_error();
        }
    }

  private:
    std::exception_ptr cause_ = std::current_exception();
};

}  // namespace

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
    : ForeignError(message_of(exception->get())), exception_(std::move(exception)) {}

void PythonError::restore() const {
    PyObject* value = exception_->get();
    PyErr_Restore(PyObject_Type(value), Py_NewRef(value), PyException_GetTraceback(value));
}

void set_python_error() {
    try {
        throw;
    } catch (const PythonError& error) {
        error.restore();
    } catch (const Error& error) {
        set_error(error.fault(), error.what());
    } catch (const std::bad_alloc&) {
        PyErr_NoMemory();
    } catch (const std::exception& error) {
        set_error(Fault::runtime, error.what());
    }
}

void rethrow_through_torch() {
    try {
        throw;
    } catch (const std::exception& error) {
        throw ThroughTorch(error.what());
    }
}

}  // namespace ow
