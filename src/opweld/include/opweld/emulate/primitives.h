// What a thread's code calls where it is compiled as part of a warp. No library defines these: the compiler
// in src/opweld/warps/ writes vector code in their place.
//
// clang reads a file once, and both kinds of code come from that. OW_AS_WARP is a constant in each.
#pragma once

#include "opweld/emulate/runtime.h"

#ifdef OW_WARPS
#define OW_PRIMITIVE extern "C" __attribute__((__convergent__, __nomerge__, __nothrow__))
extern "C" const bool ow_warps_enabled;
#else
#define OW_PRIMITIVE extern "C"
#endif

extern "C" __attribute__((__const__, __nothrow__)) unsigned ow_warps_rank();
OW_PRIMITIVE int ow_warps_barrier(bool predicate, const char* file, int line);
OW_PRIMITIVE void ow_warps_grid_barrier(const char* file, int line);
OW_PRIMITIVE void ow_warps_sleep();
OW_PRIMITIVE void ow_warps_poll();
OW_PRIMITIVE unsigned ow_warps_active();
// Marks a call that lanes may make in different rounds of a loop, and then leave the loop.
OW_PRIMITIVE void ow_warps_last_round();

// Warp operations among the lanes of `mask`. A lane that has returned contributes zero, and one outside the
// mask either zero or its value.
OW_PRIMITIVE unsigned ow_warps_ballot(unsigned mask, bool predicate, const char* file, int line);
OW_PRIMITIVE uint32_t ow_warps_shuffle32(unsigned mask, uint32_t value, unsigned from, const char* file,
                                         int line);
OW_PRIMITIVE uint64_t ow_warps_shuffle64(unsigned mask, uint64_t value, unsigned from, const char* file,
                                         int line);
OW_PRIMITIVE const ow::emulate::Exchange* ow_warps_exchange(unsigned mask, uint64_t value, const char* file,
                                                            int line);
#undef OW_PRIMITIVE

#ifdef OW_WARPS
#define OW_AS_WARP ::ow_warps_enabled
#else
#define OW_AS_WARP false
#endif
