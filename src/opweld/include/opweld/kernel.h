// What every kernel sees without an #include, under NVRTC, nvcc and the host compiler alike.
// It includes no standard header: each one would cost more than the rest of a build.
#pragma once

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long uint64_t;
typedef unsigned long size_t;

struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;

#ifdef __CUDACC__
#define OW_INLINE __host__ __device__ __forceinline__
#else
#define OW_INLINE inline __attribute__((__always_inline__))
#endif

namespace ow {

#ifdef OW_CHECKED
// Views report their rows and indices to checked mode, which cannot see those in a bare address.
namespace emulate {
inline void row_taken(const void* data, int64_t offset, int64_t bytes);
inline void all_rows_taken(const void* data);
inline void* outside(const void* data, int dimension, int64_t index, int64_t size);
}  // namespace emulate
#endif

namespace detail {
template <typename T>
struct Accumulator {
    using type = T;
};
template <>
struct Accumulator<__half> {
    using type = float;
};
template <>
struct Accumulator<__nv_bfloat16> {
    using type = float;
};
template <>
struct Accumulator<__nv_fp8_e4m3> : Accumulator<float> {};
template <>
struct Accumulator<__nv_fp8_e5m2> : Accumulator<float> {};
}  // namespace detail

// The type to sum in: float for the halves and fp8, else T. A signature spells it acc(T).
template <typename T>
using acc_t = typename detail::Accumulator<T>::type;

// A strided view. The runtime fills the members in this order; strides count elements.
template <typename T, int Rank>
struct Tensor {
    T* data_;
    int64_t sizes_[Rank ? Rank : 1];
    int64_t strides_[Rank ? Rank : 1];

    template <typename... Index>
    OW_INLINE T& operator()(Index... index) const {
        static_assert(sizeof...(Index) == Rank, "an ow::Tensor takes one index for each of its dimensions");
#ifdef OW_CHECKED
        const int64_t at[] = {int64_t(index)..., 0};
        for (int d = 0; d != Rank; ++d)
            if (at[d] < 0 || at[d] >= sizes_[d]) return *(T*)emulate::outside(data_, d, at[d], sizes_[d]);
#endif
        int64_t offset = 0;
        [[maybe_unused]] int d = 0;
        ((offset += int64_t(index) * strides_[d++]), ...);
        return data_[offset];
    }
    OW_INLINE int64_t size(int d) const { return sizes_[d < 0 ? d + Rank : d]; }
    OW_INLINE int64_t stride(int d) const { return strides_[d < 0 ? d + Rank : d]; }
    OW_INLINE int64_t numel() const {
        int64_t count = 1;
        for (int d = 0; d != Rank; ++d) count *= sizes_[d];
        return count;
    }
    OW_INLINE T* data() const { return data_; }
    // False for an optional argument that was left out, and for an empty one.
    OW_INLINE explicit operator bool() const { return data_ != nullptr; }
};

// Rows of differing lengths, end to end. An item is `width()` elements: 3 for float32[B, *N, 3].
template <typename T>
struct Ragged {
    T* data_;
    const int64_t* offsets_;
    int64_t rows_;
    int64_t width_;

    OW_INLINE int64_t rows() const { return rows_; }
    OW_INLINE int64_t width() const { return width_; }
    // How many items lie before row i; offset(rows()) is the number of items in all.
    OW_INLINE int64_t offset(int64_t i) const { return offsets_[i]; }
    OW_INLINE int64_t length(int64_t i) const { return offsets_[i + 1] - offsets_[i]; }
    OW_INLINE T* row(int64_t i) const {
#ifdef OW_CHECKED
        const int64_t item = width_ * sizeof(T);
        emulate::row_taken(data_, offsets_[i] * item, i < rows_ ? length(i) * item : 0);
#endif
        return data_ + offsets_[i] * width_;
    }
    OW_INLINE T* data() const {
#ifdef OW_CHECKED
        emulate::all_rows_taken(data_);
#endif
        return data_;
    }
};

// A list of separate contiguous tensors. Both tables are on the tensors' device.
template <typename T>
struct TensorList {
    T* const* data_;
    const int64_t* offsets_;
    int64_t size_;

    OW_INLINE int64_t size() const { return size_; }
    OW_INLINE int64_t numel(int64_t i) const { return offsets_[i + 1] - offsets_[i]; }
    OW_INLINE T* data(int64_t i) const { return data_[i]; }
    // How many elements lie before tensor i; offset(size()) is the number in all.
    OW_INLINE int64_t offset(int64_t i) const { return offsets_[i]; }
    // The tensor that holds an element, counted through the whole list; size() if it is past the end.
    OW_INLINE int64_t find(int64_t element) const {
        int64_t low = 0, high = size_;
        while (low < high) {
            const int64_t middle = (low + high) >> 1;
            if (offsets_[middle + 1] <= element)
                low = middle + 1;
            else
                high = middle;
        }
        return low;
    }
};

// opweld/random.h defines it, for source that names it.
struct Random;

// A scalar that may be None. Its value is then zero.
template <typename T>
struct Optional {
    alignas(8) T value_;
    alignas(8) bool has_value_;

    OW_INLINE bool has_value() const { return has_value_; }
    OW_INLINE explicit operator bool() const { return has_value_; }
    OW_INLINE T value() const { return value_; }
    OW_INLINE T operator*() const { return value_; }
    OW_INLINE T value_or(T other) const { return has_value_ ? value_ : other; }
};

}  // namespace ow
