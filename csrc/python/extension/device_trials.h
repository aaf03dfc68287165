// Caches which device the CPU tensors of a call report, for each kind of arguments.
// frontends/extension/device_trials.py finds the answer by trial.
#pragma once

#include <functional>
#include <unordered_map>

#include "python/extension/host.h"

namespace ow::extension {

class DeviceTrials {
  public:
    // `owner.try_devices(name, arguments, attempt)` returns the result, and the device to cache or None.
    // It returns None if no trial may run now.
    template <typename Run>
    PyObject* call(PyObject* owner, const std::string& name, PyObject* const* given, size_t count, Run run) {
        const uint64_t kind = kind_of(given, count);
        const auto found = known_.find(kind);
        if (found == known_.end()) return try_out(owner, name, given, count, kind, run);
        const ProbeScope scope(found->second);
        return run();
    }

  private:
    static uint64_t kind_of(PyObject* const* given, size_t count);
    PyObject* try_out(PyObject* owner, const std::string& name, PyObject* const* given, size_t count,
                      uint64_t kind, const std::function<PyObject*()>& run);

    std::unordered_map<uint64_t, ReportedDevice> known_;
};

}  // namespace ow::extension
