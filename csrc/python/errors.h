// C++ exceptions that reach Python as the right class, through torch's dispatcher too.
#pragma once

#include "python/objects.h"

#include <memory>
#include <sstream>
#include <stdexcept>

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

enum class Fault { type, value, runtime, memory, signature, toolchain, kernel };

class Error : public pybind11::builtin_exception {
  public:
    Error(Fault fault, const std::string& message) : builtin_exception(message), fault_(fault) {}
    void set_error() const override;
    Fault fault() const { return fault_; }

  private:
    Fault fault_;
};

// The pending Python exception, carried through C++ frames. Construct it with the GIL held.
class PythonError : public pybind11::builtin_exception {
  public:
    PythonError() : PythonError(fetch()) {}
    void set_error() const override;

  private:
    using Exception = std::shared_ptr<Ref>;
    explicit PythonError(Exception exception);
    static Exception fetch();
    Exception exception_;
};

template <typename... Part>
std::string join(const Part&... part) {
    std::ostringstream text;
    (text << ... << part);
    return text.str();
}

template <typename... Part>
[[noreturn]] __attribute__((noinline, cold)) void fail(Fault fault, const Part&... part) {
    throw Error(fault, join(part...));
}

// Inside a catch clause: makes the exception the pending Python error.
void set_python_error();

template <typename Body>
PyObject* to_python_errors(Body body) {
    try {
        return body().release();
    } catch (const std::exception&) {
        set_python_error();
        return nullptr;
    }
}

// A function of the Python module: positional arguments in, a new reference out.
using Function = Ref (*)(PyObject* const* args, Py_ssize_t count);

inline PyMethodDef fast_call(const char* name, PyObject* (*call)(PyObject*, PyObject* const*, Py_ssize_t)) {
    return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call)), METH_FASTCALL, nullptr};
}

template <Function function, int Least>
PyMethodDef method(const char* name) {
    return fast_call(name, [](PyObject*, PyObject* const* args, Py_ssize_t count) {
        return to_python_errors([&] {
            if (count < Least) fail(Fault::type, "expected ", Least, " arguments, got ", count);
            return function(args, count);
        });
    });
}

}  // namespace ow
