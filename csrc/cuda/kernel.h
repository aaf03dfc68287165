// A kernel in a cubin or in PTX, launched on the framework's current stream.
#pragma once

#include "core/kernel.h"

namespace ow::cuda {

// `launches`: it launches kernels itself.
std::shared_ptr<Kernel> load_kernel(std::string name, std::vector<abi::Parameter> parameters,
                                    const std::string& image, const std::string& symbol, int device,
                                    bool launches);

}  // namespace ow::cuda
