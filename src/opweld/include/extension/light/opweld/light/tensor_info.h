// Replaces ATen/cuda/detail/IndexUtils.cuh.
#pragma once

#include <ATen/cuda/detail/TensorInfo.cuh>

#include "opweld/light/aten.h"

namespace at::cuda::detail {

inline bool canUse32BitIndexMath(const Tensor& t, int64_t most = INT32_MAX) {
    int64_t last = 0;
    for (int64_t d = 0; d < t.dim() && t.numel(); ++d) last += (t.size(d) - 1) * t.stride(d);
    return t.numel() < most && last < most;
}

// False only where each dimension steps over all that the dimensions with smaller strides cover.
inline bool maybeOverlappingIndices(const Tensor& t) {
    for (int64_t d = 0; d < t.dim(); ++d) {
        int64_t covered = 0;
        for (int64_t e = 0; e < t.dim(); ++e)
            if (e != d && t.stride(e) <= t.stride(d)) covered += (t.size(e) - 1) * t.stride(e);
        if (t.size(d) > 1 && t.stride(d) <= covered) return true;
    }
    return false;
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

namespace at::native {
using cuda::detail::canUse32BitIndexMath;
// Unlike torch's, it refuses a destination whose elements share memory.
inline void copy_ignoring_overlaps(const Tensor& to, const Tensor& from) { to.copy_(from); }
}  // namespace at::native
