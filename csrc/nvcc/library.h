// Libraries that nvcc built. Their host code is loaded and guarded like any other.
#pragma once

#include "cpu/library.h"

namespace ow::cuda {

// From now on the library's default stream is torch's current one.
void attach_streams(const cpu::Library& library);

}  // namespace ow::cuda
