// What CUDA source sees without an #include when the host compiler builds it.
#pragma once

// clang-format off
#include "opweld/emulate/library.h"
#include "opweld/device/library.h"
#include "opweld/emulate/overflow.h"
#include "opweld/emulate/thread.h"
#include "opweld/emulate/warp.h"
#include "opweld/emulate/launch.h"
#include "opweld/emulate/launch_by_address.h"
#include "opweld/emulate/launch_conversion.h"
#include "opweld/emulate/shared_address.h"
#ifdef OW_CHECKED
#include "opweld/emulate/checked.h"
#include "opweld/emulate/unset.h"
#endif
#ifdef OW_PTX
#include "opweld/emulate/ptx/all.h"
#endif
// clang-format on

// __CUDA_ARCH__ stays undefined unless the user names an architecture, so source can tell the CPU from a GPU.
#define __CUDACC__ 1
#define __CUDACC_EXTENDED_LAMBDA__ 1
#define __CUDACC_RELAXED_CONSTEXPR__ 1

// __shared__ is not a macro: source/rewrite.py replaces it, and also checked mode's __ow_ marks below.
#ifdef OW_CHECKED
#define __device__ __ow_device__
#define __global__ __ow_global__
#define __launch_bounds__(...) __ow_launch_bounds__(__VA_ARGS__)
#else
#define __device__
#define __global__
#define __launch_bounds__(...)
#endif
#define __constant__ __device__
#define __managed__ __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __maxnreg__(...)
#define __align__(bytes) __attribute__((__aligned__(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
// The compiler reports this where the kernel is called, so the text says where it was declared.
#define OW_NO_CLUSTERS_AT(line)                                                                      \
    "thread block clusters cannot run on the CPU; guard the __cluster_dims__ at " __FILE__ ":" #line \
    " with #ifdef __CUDA_ARCH__"
#define OW_NO_CLUSTERS(line) OW_NO_CLUSTERS_AT(line)
#define __cluster_dims__(...) __attribute__((__error__(OW_NO_CLUSTERS(__LINE__)), noinline))
