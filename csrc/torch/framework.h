// torch as the runtime's framework.
#pragma once

#include <optional>
#include <string>

namespace ow::torch {

// Fills in `framework`. `library` is a loaded library that depends on torch's.
void connect(const std::string& library);

// What a host side may read of torch's state on this device: whether algorithms are deterministic, the
// default dtype, and the current stream's multiprocessors. Nothing if this torch does not tell.
std::optional<int64_t> settings(int device);

}  // namespace ow::torch
