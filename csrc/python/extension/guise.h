// Which guise a call on CPU tensors runs in. frontends/extension/guises.py finds that out by trying; the
// answer is kept here for calls of the same kind.
#pragma once

#include <functional>
#include <unordered_map>

#include "python/extension/host.h"

namespace ow::extension {

class Guises {
  public:
    // `owner.try_guises(name, arguments, attempt)` gives the result, and the guise to keep or None. It gives
    // None if nothing may be tried now.
    template <typename Run>
    PyObject* call(PyObject* owner, const std::string& name, PyObject* const* given, size_t count, Run run) {
        const uint64_t kind = kind_of(given, count);
        const auto found = known_.find(kind);
        if (found == known_.end()) return try_out(owner, name, given, count, kind, run);
        const Wearing wearing(found->second);
        return run();
    }

  private:
    static uint64_t kind_of(PyObject* const* given, size_t count);
    PyObject* try_out(PyObject* owner, const std::string& name, PyObject* const* given, size_t count,
                      uint64_t kind, const std::function<PyObject*()>& run);

    std::unordered_map<uint64_t, Guise> known_;
};

}  // namespace ow::extension
