// Tensor cores need a GPU. The namespaces are here for `using namespace`.
#pragma once

#include "cuda_bf16.h"

namespace nvcuda::wmma {}
