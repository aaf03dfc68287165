// torch as the runtime's framework.
#pragma once

#include <optional>
#include <string>

namespace ow::torch {

// Fills in `framework`. `library` is a loaded library that depends on torch's.
void connect(const std::string& library);

// What a host side may read of torch's state: whether algorithms are deterministic, and the default dtype.
// Nothing if this torch does not tell.
std::optional<int64_t> settings();

}  // namespace ow::torch
