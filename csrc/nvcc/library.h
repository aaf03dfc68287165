// Libraries that nvcc built. Their host code is loaded and guarded like any other.
#pragma once

#include "cpu/library.h"

namespace ow::nvcc {

// From now on the library's default stream is the framework's current one.
void attach_streams(const cpu::Library& library);

// The library's entry: a host function that launches kernels, or a kernel from the same source as one.
std::shared_ptr<Kernel> load_kernel(std::string name, std::unique_ptr<cpu::Library> library, bool has_grid);

}  // namespace ow::nvcc
