// Ownership of Python objects and of the GIL.
#pragma once

#include <Python.h>

#include <string>
#include <utility>
#include <vector>

namespace ow {

// Holds the GIL for a scope, whether or not the thread had it.
class WithGil {
  public:
    WithGil() : state_(PyGILState_Ensure()) {}
    WithGil(const WithGil&) = delete;
    ~WithGil() { PyGILState_Release(state_); }

  private:
    PyGILState_STATE state_;
};

// Lets the GIL go for a scope. The thread must hold it.
class WithoutGil {
  public:
    WithoutGil() : state_(PyEval_SaveThread()) {}
    WithoutGil(const WithoutGil&) = delete;
    ~WithoutGil() { PyEval_RestoreThread(state_); }

  private:
    PyThreadState* state_;
};

// An owned reference. It may be dropped on any thread, with or without the GIL.
class Ref {
  public:
    Ref() = default;
    Ref(Ref&& other) noexcept : object_(other.release()) {}
    Ref& operator=(Ref&& other) noexcept {
        std::swap(object_, other.object_);
        return *this;
    }
    ~Ref() {
        if (!object_ || !Py_IsInitialized()) return;
        WithGil gil;
        Py_DECREF(object_);
    }

    // Takes a C API call's new reference; a null one throws the pending Python error.
    static Ref take(PyObject* object);
    static Ref share(PyObject* object) { return take(Py_NewRef(object)); }

    PyObject* get() const { return object_; }
    PyObject* release() { return std::exchange(object_, nullptr); }

  private:
    PyObject* object_ = nullptr;
};

// Each throws the Python error if the object is of another type.
int64_t to_int(PyObject* object);
std::string to_string(PyObject* object);
std::vector<std::string> to_strings(PyObject* tuple);
std::vector<int64_t> to_ints(PyObject* tuple);

Ref from_string(const std::string& text);
Ref tuple_of(const int64_t* numbers, size_t count);
Ref tuple_of(PyObject* const* objects, size_t count);

// A capsule that owns `value`.
template <typename T>
Ref capsule_of(T* value) {
    const auto drop = [](PyObject* own) { delete static_cast<T*>(PyCapsule_GetPointer(own, nullptr)); };
    return Ref::take(PyCapsule_New(value, nullptr, drop));
}

// The callers are opweld's own, so the type is not checked.
template <typename T>
T& inside(PyObject* capsule) {
    void* pointer = PyCapsule_GetPointer(capsule, nullptr);
    if (!pointer) Ref::take(nullptr);
    return *static_cast<T*>(pointer);
}

}  // namespace ow
