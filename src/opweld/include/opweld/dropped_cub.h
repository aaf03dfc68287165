// The functors that CUB removed in CUDA 13. A GPU build includes this after it has failed for lack of them.
#pragma once

#include <cuda/functional>
#include <cuda/std/functional>

namespace cub {

using Sum = ::cuda::std::plus<>;
using Min = ::cuda::minimum<>;
using Max = ::cuda::maximum<>;
using Equality = ::cuda::std::equal_to<>;
using Inequality = ::cuda::std::not_equal_to<>;

}  // namespace cub
