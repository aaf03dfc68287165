// Stands in for ATen/cuda/detail/IndexUtils.cuh.
#pragma once

#include <ATen/cuda/detail/TensorInfo.cuh>

#include "opweld/light/aten.h"

namespace at::cuda::detail {

inline bool canUse32BitIndexMath(const Tensor& t, int64_t most = INT32_MAX) {
    int64_t last = 0;
    for (int64_t d = 0; d < t.dim() && t.numel(); ++d) last += (t.size(d) - 1) * t.stride(d);
    return t.numel() < most && last < most;
}

template <typename T, typename Index>
TensorInfo<T, Index> getTensorInfo(const Tensor& t) {
    Index sizes[MAX_TENSORINFO_DIMS], strides[MAX_TENSORINFO_DIMS];
    TORCH_CHECK(t.dim() <= MAX_TENSORINFO_DIMS, "a TensorInfo has at most ", MAX_TENSORINFO_DIMS,
                " dimensions");
    for (int64_t d = 0; d < t.dim(); ++d) sizes[d] = t.size(d), strides[d] = t.stride(d);
    return {t.data_ptr<T>(), int(t.dim()), sizes, strides};
}

}  // namespace at::cuda::detail
