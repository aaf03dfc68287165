// Replaces c10/macros: attributes and marks that need no type of torch's.
#pragma once

#include "../../../removed/removed_macros.h"

#ifdef __CUDACC__
#define C10_HOST_DEVICE __host__ __device__
#define C10_DEVICE __device__
#define C10_HOST __host__
#else
#define C10_HOST_DEVICE
#define C10_DEVICE
#define C10_HOST
#endif

#define C10_API
#define C10_CUDA_API
#define TORCH_API
#define TORCH_CUDA_CPP_API
#define TORCH_CUDA_CU_API
#define C10_EXPORT __attribute__((visibility("default")))
#define C10_IMPORT C10_EXPORT
#define C10_HIDDEN __attribute__((visibility("hidden")))
#define C10_UNUSED __attribute__((unused))
#define C10_USED __attribute__((used))
#define C10_DEPRECATED [[deprecated]]
#define C10_DEPRECATED_MESSAGE(message) [[deprecated(message)]]
#define CONSTEXPR_EXCEPT_WIN_CUDA constexpr
#define C10_HOST_CONSTEXPR_EXCEPT_WIN_CUDA constexpr
#define C10_NODISCARD [[nodiscard]]
#define C10_NOINLINE __attribute__((noinline))
#define C10_ALWAYS_INLINE inline __attribute__((always_inline))
#define C10_ALWAYS_INLINE_ATTRIBUTE __attribute__((always_inline))
#define C10_ALWAYS_INLINE_UNLESS_MOBILE C10_ALWAYS_INLINE
#define C10_ERASE C10_ALWAYS_INLINE
#define C10_RESTRICT __restrict
#define C10_LIKELY(condition) __builtin_expect(bool(condition), 1)
#define C10_UNLIKELY(condition) __builtin_expect(bool(condition), 0)
#define C10_CONCATENATE_IMPL(a, b) a##b
#define C10_CONCATENATE(a, b) C10_CONCATENATE_IMPL(a, b)
#define C10_STRINGIZE_IMPL(text) #text
#define C10_STRINGIZE(text) C10_STRINGIZE_IMPL(text)
#define C10_MACRO_EXPAND(arguments) arguments
#define C10_UID __COUNTER__
#define C10_ANONYMOUS_VARIABLE(name) C10_CONCATENATE(name, __COUNTER__)
#define C10_DISABLE_COPY_AND_ASSIGN(Name) \
    Name(const Name&) = delete;           \
    Name& operator=(const Name&) = delete
#define C10_CLANG_DIAGNOSTIC_PUSH()
#define C10_CLANG_DIAGNOSTIC_POP()
#define C10_CLANG_DIAGNOSTIC_IGNORE(flag)
#define C10_CLANG_HAS_WARNING(flag) 0
#define C10_DIAGNOSTIC_PUSH_AND_IGNORED_IF_DEFINED(flag)
#define C10_DIAGNOSTIC_POP()
#define HIDDEN_NAMESPACE_BEGIN(outer, inner) namespace outer::inner {
#define HIDDEN_NAMESPACE_END(outer, inner) }

#define C10_WARP_SIZE 32
#define C10_COMPILE_TIME_MAX_GPUS 16
#define C10_MAX_THREADS_PER_BLOCK(threads) ((threads) <= 1024 ? (threads) : 256)
#define C10_LAUNCH_BOUNDS_0 __launch_bounds__(256, 4)
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
// No GPU has fewer than 1,024 threads to a multiprocessor.
#define C10_MIN_BLOCKS_PER_SM(threads, blocks) \
    ((threads) * (blocks) <= 1024 ? (blocks) : (1023 + (threads)) / (threads))
#define C10_LAUNCH_BOUNDS_2(threads, blocks) \
    __launch_bounds__(threads, C10_MIN_BLOCKS_PER_SM(threads, blocks))
#define CUDA_KERNEL_ASSERT(condition) assert(condition)
#define CUDA_KERNEL_ASSERT_MSG(condition, message) assert((condition) && message)
#define CUDA_KERNEL_ASSERT_VERBOSE(condition, ...) assert(condition)
