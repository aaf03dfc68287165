// Declares a library's call that the CPU lacks, so that only code which reaches it is refused.
#pragma once

#include "../cuda_runtime.h"

#define OW_NEEDS_A_GPU(name) \
    #name " cannot run on the CPU. Put it under #ifdef __NVCC__, with plain code in the #else"

// clang builds every function, reached or not, so there the refusal comes when it runs.
#ifdef __clang__
#define OW_GPU_ONLY(Result, name)                                                             \
    inline Result name(...) {                                                                 \
        ow::emulate::runtime->fail(0, OW_NEEDS_A_GPU(name), "", {}), __builtin_unreachable(); \
    }
#else
#define OW_GPU_ONLY(Result, name) __attribute__((__error__(OW_NEEDS_A_GPU(name)))) Result name(...);
#endif
