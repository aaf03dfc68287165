// Decides whether a call may skip torch's dispatcher. It asks what the dispatcher itself would: the thread's
// dispatch keys and modes, the observers of RecordFunction, and the op's kernels. None of that is in torch's
// stable C functions, so each is found by its mangled name; if one is missing, every gate stays shut.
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
    // It shuts once another kernel takes the place of the op's for one of the keys `ours`, or there is one
    // for any of `others`.
    Gate(const std::string& op, const std::vector<int64_t>& ours, const std::vector<int64_t>& others);

    bool is_open() const;
    // Call it before the op's kernels are removed. Calls that have yet to hear of their successors go on as
    // before.
    void retire();

  private:
    struct Kept {
        uint16_t key;
        const void* kernel;  // null if the op must have none for this key
    };

    bool has_our_kernels() const;

    const void* entry_ = nullptr;  // null if it is shut for good
    std::vector<Kept> kernels_;
};

// Whether a level of forward-mode differentiation is open. A traced graph opens one without telling Python.
bool has_dual_level();

// Behind an open gate: raises the version of a tensor that is no inference tensor, as the dispatcher would.
void count_write(TensorHandle tensor);

}  // namespace ow::torch
