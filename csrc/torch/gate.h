// Decides whether a call may skip torch's dispatcher. It asks what the dispatcher itself would: the thread's
// dispatch keys and modes, the observers of RecordFunction, and the op's kernels. None of that is in torch's
// stable C functions, so each is found by its mangled name; if one is missing, every gate stays closed.
#pragma once

#include <vector>

#include "core/framework.h"

namespace ow::torch {

// How the dispatch keys that this thread adds to its calls, and those that it leaves out, differ from the
// usual ones. All bits are set if that cannot be read.
struct ChangedKeys {
    uint64_t included, excluded;
};
const ChangedKeys& changed_keys();

// What inference mode changes in the included keys, and autocast in the excluded ones.
inline uint64_t inference_keys, autocast_keys;

// Whether a dispatch mode, a transform or a tracer may be active on this thread.
inline bool has_unusual_keys() { return changed_keys().included & ~inference_keys; }

class Gate {
  public:
    // The gate closes if the op's kernel for one of the keys `ours` is replaced, or if a kernel is added
    // for one of `others`.
    Gate(const std::string& op, const std::vector<int64_t>& ours, const std::vector<int64_t>& others);

    bool is_open() const;
    // Call it before the op's kernels are removed. The gate then stops comparing kernels, so a call that
    // races with a redefinition still runs the old definition.
    void retire();

  private:
    struct Kept {
        uint16_t key;
        const void* kernel;  // null if the op must have none for this key
    };

    bool has_our_kernels() const;

    const void* entry_ = nullptr;  // null if the gate can never open
    std::vector<Kept> kernels_;
};

// Whether a level of forward-mode differentiation is open. A traced graph opens one without telling Python.
bool has_dual_level();

// These two need an open gate. `impl` is the address of a TensorImpl.
bool requires_grad(const void* impl);
// Raises a tensor's version, as the dispatcher would. It must not be an inference tensor.
void count_write(TensorHandle tensor);

}  // namespace ow::torch
