// What a launch's lists and tensor maps need beyond their parameters' own bytes.
#pragma once

#include "core/framework.h"
#include "core/kernel.h"

namespace ow {

// It has to live until the launch is queued.
class Tables {
  public:
    // Completes the call's parameters, for a kernel that runs on `device`.
    Tables(const Kernel& kernel, const Call& call, int device);

  private:
    std::vector<int64_t> words_;
    std::unique_ptr<OpaqueTensor, void (*)(TensorHandle)> on_device_{nullptr, framework.release};
};

}  // namespace ow
