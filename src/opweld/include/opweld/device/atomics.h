// Atomic functions, for the types that CUDA has them for; cuda_fp16.h and cuda_bf16.h add theirs.
//
// Blocks run on several threads at once, so these are real atomics: relaxed, as on a GPU.
#pragma once

#include "base.h"
#include "vectors.h"

#define OW_ATOMIC(name, ...) \
    template <typename T>    \
    OW_BUILTIN ow::device::OneOf<T, __VA_ARGS__> name(T* address, ow::device::Given<T> value)
#define OW_FETCH(name, builtin, ...) \
    OW_ATOMIC(name, __VA_ARGS__) { return builtin(address, value, __ATOMIC_RELAXED); }
#define OW_UPDATE(name, Bits, new_value, ...)                                                            \
    OW_ATOMIC(name, __VA_ARGS__) {                                                                       \
        return ow::device::update<Bits>(address, [value]([[maybe_unused]] T old) { return new_value; }); \
    }
#define OW_INTEGERS int, unsigned, long long, unsigned long long

OW_FETCH(atomicAdd, __atomic_fetch_add, int, unsigned, unsigned long long)
OW_FETCH(atomicSub, __atomic_fetch_sub, int, unsigned)
OW_FETCH(atomicAnd, __atomic_fetch_and, OW_INTEGERS)
OW_FETCH(atomicOr, __atomic_fetch_or, OW_INTEGERS)
OW_FETCH(atomicXor, __atomic_fetch_xor, OW_INTEGERS)
OW_FETCH(atomicExch, __atomic_exchange_n, int, unsigned, unsigned long long)
OW_UPDATE(atomicExch, unsigned, value, float)
#ifdef OW_WARPS  // lanes in lockstep would retry a loop once for each of them
OW_FETCH(atomicAdd, __atomic_fetch_add, float, double)
OW_FETCH(atomicMin, __atomic_fetch_min, OW_INTEGERS)
OW_FETCH(atomicMax, __atomic_fetch_max, OW_INTEGERS)
#else
OW_UPDATE(atomicAdd, unsigned, old + value, float)
OW_UPDATE(atomicAdd, unsigned long long, old + value, double)
OW_UPDATE(atomicMin, T, value < old ? value : old, OW_INTEGERS)
OW_UPDATE(atomicMax, T, value > old ? value : old, OW_INTEGERS)
#endif
OW_UPDATE(atomicInc, T, old >= value ? 0 : old + 1, unsigned)
OW_UPDATE(atomicDec, T, old == 0 || old > value ? value : old - 1, unsigned)

// As on a GPU, each element is atomic and the whole is not.
OW_ATOMIC(atomicAdd, float2) { return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)}; }
OW_ATOMIC(atomicAdd, float4) {
    return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y), atomicAdd(&address->z, value.z),
            atomicAdd(&address->w, value.w)};
}

#undef OW_INTEGERS
#undef OW_UPDATE
#undef OW_FETCH
#undef OW_ATOMIC

template <typename T>
OW_BUILTIN ow::device::OneOf<T, unsigned short, int, unsigned, unsigned long long> atomicCAS(
    T* address, ow::device::Given<T> expected, ow::device::Given<T> value) {
    __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
}

namespace ow::emulate {
#ifdef OW_CHECKED
inline void block_scope(bool on);
#else
OW_BUILTIN void block_scope(bool) {}
#endif
}  // namespace ow::emulate

#define OW_SCOPES(name)                                        \
    template <typename T, typename... Values>                  \
    OW_BUILTIN T name##_system(T* address, Values... values) { \
        return name(address, values...);                       \
    }                                                          \
    template <typename T, typename... Values>                  \
    OW_BUILTIN T name##_block(T* address, Values... values) {  \
        ow::emulate::block_scope(true);                        \
        const T old = name(address, values...);                \
        ow::emulate::block_scope(false);                       \
        return old;                                            \
    }
OW_SCOPES(atomicAdd)
OW_SCOPES(atomicSub)
OW_SCOPES(atomicAnd)
OW_SCOPES(atomicOr)
OW_SCOPES(atomicXor)
OW_SCOPES(atomicExch)
OW_SCOPES(atomicMin)
OW_SCOPES(atomicMax)
OW_SCOPES(atomicInc)
OW_SCOPES(atomicDec)
OW_SCOPES(atomicCAS)
#undef OW_SCOPES
