// The runtime's side of an extension: the table of functions that it reaches torch and Python through.
#pragma once

#include "core/view.h"
#include "extension/light/opweld/light/host.h"
#include "python/errors.h"

namespace ow::extension {

inline PyObject* python(Object* object) { return reinterpret_cast<PyObject*>(object); }
inline Object* opaque(PyObject* object) { return reinterpret_cast<Object*>(object); }

// `bridge` is the module frontends/extension/bridge.py.
void connect(PyObject* bridge);

constexpr int no_device = -3;

// `emulates`: the library runs CUDA source on the CPU.
const Host& host_table(bool checked, bool emulates);

// The first GPU that holds a tensor among the objects, or in their lists and tuples; else host_device. It is
// foreign_device if one lies on a device of another kind, and no_device if there is no tensor.
int device_among(PyObject* const* objects, size_t count);

// What the table's functions need to know of the checked call in progress. There is one at a time.
struct CheckedCall {
    PyObject* mirrors;  // a Mirrors of frontends/extension/mirrors.py
    bool on_gpu;
};
inline CheckedCall checked_call;

// Spans a call into an extension, which may let the GIL go and then be stopped by a jump.
class KeepsGil {
  public:
    KeepsGil();
    KeepsGil(const KeepsGil&) = delete;
    ~KeepsGil();

  private:
    PyThreadState* outer_;
};

}  // namespace ow::extension
