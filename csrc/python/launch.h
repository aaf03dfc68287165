// A module's launches, as far as the rest of the runtime needs to know.
#pragma once

#include <string>

namespace ow {

// Throws if this thread is recording a host side, which could not repeat a call of this function.
void refuse_while_recording(const std::string& function);

}  // namespace ow
