// Puts plans into torch's dispatcher, as boxed kernels.
#pragma once

#include "core/plan.h"
#include "torch/shim.h"

namespace ow::torch {

// Called inside a catch clause, if it is set: throws the error in a form that survives the dispatcher.
inline void (*rethrow_for_caller)();

// Makes the plan its op's kernel for every device, until `remove`. The plan is never freed, since another
// thread may still be in it. One thread at a time may register.
class Registration {
  public:
    explicit Registration(Plan& plan);
    void remove();

  private:
    shim::LibraryHandle library_ = nullptr;
};

}  // namespace ow::torch
