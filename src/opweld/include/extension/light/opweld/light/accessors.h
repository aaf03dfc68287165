// Views that index a tensor as `view[i][j]`. A packed one holds its own sizes, so a kernel can take it.
#pragma once

#include <stddef.h>

#include "opweld/light/half.h"

namespace c10 {
template <typename T>
class ArrayRef;
}

namespace at {

template <typename T>
struct DefaultPtrTraits {
    using PtrType = T*;
};
template <typename T>
struct RestrictPtrTraits {
    using PtrType = T* __restrict__;
};

template <typename T, size_t Rank, template <typename> class Traits = DefaultPtrTraits,
          typename Index = int64_t>
class TensorAccessor {
  public:
    using PtrType = typename Traits<T>::PtrType;

    C10_HOST_DEVICE TensorAccessor(PtrType data, const Index* sizes, const Index* strides)
        : data_(data), sizes_(sizes), strides_(strides) {}

    C10_HOST_DEVICE T* data() const { return data_; }
    C10_HOST_DEVICE Index size(Index d) const { return sizes_[d]; }
    C10_HOST_DEVICE Index stride(Index d) const { return strides_[d]; }
    auto sizes() const { return c10::ArrayRef<Index>(sizes_, Rank); }
    auto strides() const { return c10::ArrayRef<Index>(strides_, Rank); }
    C10_HOST_DEVICE decltype(auto) operator[](Index i) const {
        if constexpr (Rank == 1)
            return data_[i * strides_[0]];
        else
            return TensorAccessor<T, Rank - 1, Traits, Index>(data_ + i * strides_[0], sizes_ + 1,
                                                              strides_ + 1);
    }

  private:
    PtrType data_;
    const Index *sizes_, *strides_;
};

template <typename T, size_t Rank, template <typename> class Traits = DefaultPtrTraits,
          typename Index = int64_t>
class GenericPackedTensorAccessor {
  public:
    using PtrType = typename Traits<T>::PtrType;

    template <typename Given>
    GenericPackedTensorAccessor(PtrType data, const Given* sizes, const Given* strides) : data_(data) {
        for (size_t d = 0; d < Rank; ++d) sizes_[d] = sizes[d], strides_[d] = strides[d];
    }

    C10_HOST_DEVICE T* data() const { return data_; }
    C10_HOST_DEVICE Index size(Index d) const { return sizes_[d]; }
    C10_HOST_DEVICE Index stride(Index d) const { return strides_[d]; }
    C10_HOST_DEVICE decltype(auto) operator[](Index i) const {
        return TensorAccessor<T, Rank, Traits, Index>(data_, sizes_, strides_)[i];
    }
    GenericPackedTensorAccessor transpose(Index a, Index b) const {
        GenericPackedTensorAccessor other = *this;
        other.sizes_[a] = sizes_[b], other.sizes_[b] = sizes_[a];
        other.strides_[a] = strides_[b], other.strides_[b] = strides_[a];
        return other;
    }

  private:
    PtrType data_;
    Index sizes_[Rank], strides_[Rank];
};

template <typename T, size_t Rank, template <typename> class Traits = DefaultPtrTraits,
          typename Index = int64_t>
using PackedTensorAccessor = GenericPackedTensorAccessor<T, Rank, Traits, Index>;
template <typename T, size_t Rank, template <typename> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, Rank, Traits, int32_t>;
template <typename T, size_t Rank, template <typename> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, Rank, Traits, int64_t>;

}  // namespace at
