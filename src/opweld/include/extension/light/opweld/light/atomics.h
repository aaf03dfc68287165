// Replaces ATen/cuda/Atomic.cuh: atomicAdd for the element types that CUDA has none for.
#pragma once

#include "opweld/light/half.h"

#ifdef __CUDACC__

namespace ow::extension {

// Swaps the aligned 32 bits that hold the element.
template <typename Bits, typename T>
__device__ T add_within_word(T* address, T value) {
    union Element {
        T number;
        Bits bits;
    } old, sum;
    unsigned* word = reinterpret_cast<unsigned*>(size_t(address) & ~size_t(3));
    const unsigned shift = size_t(address) % 4 * 8, mask = unsigned(Bits(~0u)) << shift;
    for (unsigned seen = *word, expected = ~seen; seen != expected;) {
        expected = seen;
        old.bits = seen >> shift;
        sum.number = old.number + value;
        seen = atomicCAS(word, expected, (seen & ~mask) | unsigned(sum.bits) << shift);
    }
    return old.number;
}

}  // namespace ow::extension

// On the CPU an element can be swapped alone, which keeps checked mode from seeing its neighbours touched.
#ifdef OW_ON_CPU
#define OW_ADD(Bits) ow::device::update<Bits>(address, [value](auto old) { return old + value; })
#else
#define OW_ADD(Bits) ow::extension::add_within_word<Bits>(address, value)
#endif
#define OW_NARROW(T, Bits) \
    OW_LIGHT_INLINE __device__ T atomicAdd(T* address, T value) { return OW_ADD(Bits); }
OW_NARROW(at::Half, uint16_t)
OW_NARROW(at::BFloat16, uint16_t)
OW_NARROW(int16_t, uint16_t)
OW_NARROW(int8_t, uint8_t)
OW_NARROW(uint8_t, uint8_t)
#undef OW_NARROW
#undef OW_ADD

OW_LIGHT_INLINE __device__ int64_t atomicAdd(int64_t* address, int64_t value) {
    return atomicAdd(reinterpret_cast<unsigned long long*>(address), static_cast<unsigned long long>(value));
}

namespace c10 {
template <typename T>
struct complex;
}
// As in torch, each part is added by itself.
template <typename T>
OW_LIGHT_INLINE __device__ c10::complex<T> atomicAdd(c10::complex<T>* address, c10::complex<T> value) {
    T* parts = reinterpret_cast<T*>(address);
    return {atomicAdd(parts, value.real()), atomicAdd(parts + 1, value.imag())};
}

template <typename T>
OW_LIGHT_INLINE __device__ T gpuAtomicAdd(T* address, std::common_type_t<T> value) {
    return atomicAdd(address, value);
}
template <typename T>
OW_LIGHT_INLINE __device__ void gpuAtomicAddNoReturn(T* address, std::common_type_t<T> value) {
    atomicAdd(address, value);
}

namespace ow::extension {

// Replaces an element of 32 or 64 bits by `combined(element)`, and returns the old one.
template <typename T, typename Combine>
OW_LIGHT_INLINE __device__ T combine(T* address, Combine combined) {
    static_assert(sizeof(T) >= 4, "opweld's at::gpuAtomicMax, Min and Mul take elements of 32 or 64 bits");
    using Bits = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;
    union Element {
        Bits bits;
        T number;
    } seen{0}, next;
    for (;;) {
        const Bits expected = seen.bits;
        next.number = combined(seen.number);
        seen.bits = atomicCAS(reinterpret_cast<Bits*>(address), expected, next.bits);
        if (seen.bits == expected) return seen.number;
    }
}

}  // namespace ow::extension

#define OW_COMBINED(Name, result)                                                           \
    template <typename T>                                                                   \
    OW_LIGHT_INLINE __device__ T gpuAtomic##Name(T* address, std::common_type_t<T> value) { \
        return ow::extension::combine(address, [value](T old) { return result; });          \
    }
// A NaN wins, as in torch.
OW_COMBINED(Max, value != value || old < value ? value : old)
OW_COMBINED(Min, value != value || value < old ? value : old)
OW_COMBINED(Mul, old* value)
#undef OW_COMBINED

namespace at::native {

template <typename T, typename Index>
OW_LIGHT_INLINE __device__ void fastAtomicAdd(T* tensor, Index index, Index, std::common_type_t<T> value,
                                              bool) {
    atomicAdd(tensor + index, value);
}
template <typename T, typename Index>
OW_LIGHT_INLINE __device__ void fastSpecializedAtomicAdd(T* tensor, Index index, Index,
                                                         std::common_type_t<T> value) {
    atomicAdd(tensor + index, value);
}

}  // namespace at::native

#endif
