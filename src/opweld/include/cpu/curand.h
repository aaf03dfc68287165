// Kernels include this beside <curand_kernel.h>. Its own calls, which are for the host, need a GPU.
#pragma once

#include "cuda_runtime.h"
