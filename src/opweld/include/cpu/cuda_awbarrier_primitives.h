// CUDA's C functions for barriers in shared memory, on the CPU.
#pragma once

#include "cuda_runtime.h"

#ifdef __CUDACC__
#include "opweld/emulate/ptx/asynchronous.h"

typedef uint64_t __mbarrier_t;
typedef uint64_t __mbarrier_token_t;

OW_BUILTIN uint32_t __mbarrier_maximum_count() { return (1 << 20) - 1; }
OW_BUILTIN void __mbarrier_init(__mbarrier_t* barrier, uint32_t count) {
    ow::ptx::mbarrier_init(barrier, count);
}
OW_BUILTIN void __mbarrier_inval(__mbarrier_t*) {}
OW_BUILTIN __mbarrier_token_t __mbarrier_arrive(__mbarrier_t* barrier) {
    return ow::ptx::mbarrier_arrive(barrier);
}
OW_BUILTIN __mbarrier_token_t __mbarrier_arrive_and_drop(__mbarrier_t* barrier) {
    return ow::ptx::mbarrier_arrive<ow::ptx::With<ow::ptx::mod::arrive_drop>>(barrier);
}
OW_BUILTIN uint32_t __mbarrier_token_pending_count(__mbarrier_token_t token) {
    return ow::ptx::mbarrier_pending(token);
}

#define OW_TEST(name, Phase)                                                                 \
    static OW_BUILTIN bool name(__mbarrier_t* barrier, Phase phase, uint32_t = 0, OW_HERE) { \
        return ow::ptx::mbarrier_test(barrier, phase, 0, place);                             \
    }
OW_TEST(__mbarrier_test_wait, __mbarrier_token_t)
OW_TEST(__mbarrier_try_wait, __mbarrier_token_t)
OW_TEST(__mbarrier_test_wait_parity, bool)
OW_TEST(__mbarrier_try_wait_parity, bool)
#undef OW_TEST
#endif
