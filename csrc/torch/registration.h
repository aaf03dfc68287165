// Puts plans into torch's dispatcher, as boxed kernels.
#pragma once

#include "core/plan.h"
#include "torch/shim.h"

namespace ow::torch {

// Called inside a catch clause, if it is set: throws the error in a form that survives the dispatcher.
inline void (*rethrow_for_caller)();

// Takes the arguments off the stack, and leaves the results there.
using Call = void (*)(Plan& plan, uint64_t* stack);
// For a plan with only tensors and numbers that cannot be None.
void call_plainly(Plan& plan, uint64_t* stack);

// Makes the plan its op's kernel for every device, until `remove`. The plan is never freed, since another
// thread may still be in it. One thread at a time may register, and an op's `call` is always the same.
class Registration {
  public:
    explicit Registration(Plan& plan, Call call = call_plainly);
    void remove();

  private:
    shim::LibraryHandle library_ = nullptr;
};

}  // namespace ow::torch
