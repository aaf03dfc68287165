// Loads and stores with cache hints, fences, and the C functions that device code may call.
#pragma once

#include "base.h"

extern "C" {
int printf(const char* __restrict, ...);
void* memcpy(void* __restrict, const void* __restrict, __SIZE_TYPE__) noexcept;
void* memset(void*, int, __SIZE_TYPE__) noexcept;
void* malloc(__SIZE_TYPE__) noexcept;
void free(void*) noexcept;
long clock() noexcept;
}
typedef long clock_t;

OW_BUILTIN long long clock64() {
#if defined(__aarch64__)
    long long ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return (long long)__builtin_ia32_rdtsc();
#endif
}

OW_BUILTIN void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
OW_BUILTIN void __threadfence_system() { __threadfence(); }
// A block runs on one thread of the operating system, so only the compiler could reorder.
OW_BUILTIN void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }

#define OW_LOAD(name, ...)                \
    template <typename T>                 \
    OW_BUILTIN T name(const T* address) { \
        __VA_ARGS__;                      \
        return *address;                  \
    }
OW_LOAD(__ldg)
OW_LOAD(__ldca)
OW_LOAD(__ldcs)
OW_LOAD(__ldlu)
// Kernels use these two to see other blocks' writes, so the compiler must not reuse a value.
OW_LOAD(__ldcg, __asm__ volatile("" :: : "memory"))
OW_LOAD(__ldcv, __asm__ volatile("" :: : "memory"))
#undef OW_LOAD

#define OW_STORE(name)                                             \
    template <typename T>                                          \
    OW_BUILTIN void name(T* address, ow::device::Given<T> value) { \
        *address = value;                                          \
    }
OW_STORE(__stwb)
OW_STORE(__stcg)
OW_STORE(__stcs)
OW_STORE(__stwt)
#undef OW_STORE

#if !__has_builtin(__builtin_assume)
#define __builtin_assume(condition) ((condition) ? void() : __builtin_unreachable())
#endif
