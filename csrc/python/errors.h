// Errors between C++ and Python, through torch's dispatcher too.
#pragma once

#include "python/objects.h"

#include <memory>

#include "core/error.h"

namespace ow {

// The pending Python exception, carried through C++ frames. Construct it with the GIL held.
class PythonError : public ForeignError {
  public:
    PythonError() : PythonError(fetch()) {}
    void restore() const;

  private:
    using Exception = std::shared_ptr<Ref>;
    explicit PythonError(Exception exception);
    static Exception fetch();
    Exception exception_;
};

// Inside a catch clause: makes the exception the pending Python error.
void set_python_error();

// Inside a catch clause: throws what torch's bindings will turn into that error.
[[noreturn]] void rethrow_through_torch();

template <typename Body>
PyObject* to_python_errors(Body body) {
    try {
        return body().release();
    } catch (const std::exception&) {
        set_python_error();
        return nullptr;
    }
}

}  // namespace ow
