// The runtime's side of an extension: the table of functions that it reaches torch and Python through.
#pragma once

#include <thread>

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
// foreign_device if one lies on a device of another kind, and no_device if there is no tensor. An object of a
// bound class counts as the tensors that it was made from.
int device_among(PyObject* const* objects, size_t count);

// A number for a tensor's dtype and rank, and whether it is empty; -1 for any other object.
int64_t kind_of_tensor(PyObject* object);

// The device that CPU tensors report in this thread's call, and how the call has used it.
struct Probe {
    ReportedDevice reported = ReportedDevice::both;
    PyObject* observer = nullptr;  // an _Attempt of frontends/extension/device_trials.py, during a trial
    bool has_asked = false;
    bool has_gone_on = false;  // it has used a tensor since its last query of a device
};
inline thread_local Probe probe;

class ProbeScope {
  public:
    explicit ProbeScope(ReportedDevice reported, PyObject* observer = nullptr)
        : outer_(std::exchange(probe, {reported, observer})) {}
    ProbeScope(const ProbeScope&) = delete;
    ~ProbeScope() { probe = outer_; }

  private:
    const Probe outer_;
};

// What the table's functions need to know of the checked call in progress. There is one at a time.
struct CheckedCall {
    PyObject* mirrors;  // a Mirrors of frontends/extension/mirrors.py
    bool on_gpu;
    const void* library;
    std::thread::id thread;
};
inline CheckedCall checked_call;

// Spans a call into an extension, and retakes the GIL even if a fault ends the call with longjmp.
class KeepsGil {
  public:
    KeepsGil();
    KeepsGil(const KeepsGil&) = delete;
    ~KeepsGil();

  private:
    PyThreadState* outer_;
};

}  // namespace ow::extension
