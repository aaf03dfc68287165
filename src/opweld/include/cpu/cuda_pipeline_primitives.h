// CUDA's C functions for asynchronous copies, on the CPU.
#pragma once

#include "cuda_awbarrier_primitives.h"

#ifdef __CUDACC__
OW_BUILTIN void __pipeline_memcpy_async(void* to, const void* from, size_t bytes, size_t zeros = 0) {
    ow::ptx::cp_async<ow::ptx::With<>>(static_cast<char*>(to), static_cast<const char*>(from), bytes,
                                       bytes - zeros);
}
OW_BUILTIN void __pipeline_commit() { ow::ptx::commit_group(); }
OW_BUILTIN void __pipeline_wait_prior(size_t newest_left) { ow::ptx::wait_group(newest_left); }
OW_BUILTIN void __pipeline_arrive_on(__mbarrier_t* barrier) { ow::ptx::cp_async_arrive(barrier); }
#endif
