// Hopper's bulk tensor copies.
#include <cuda.h>

// Dynamic shared memory, from where a swizzle's pattern starts.
__device__ unsigned aligned_shared() {
    extern __shared__ char room[];
    return (unsigned(__cvta_generic_to_shared(room)) + 1023) & -1024;
}

#define COPIES(n, corner)                                                                         \
    if (rank == n && is_load)                                                                     \
        asm volatile("cp.async.bulk.prefetch.tensor." #n "d.L2.global.tile [%1, " corner          \
                     "];"                                                                         \
                     "cp.async.bulk.tensor." #n                                                   \
                     "d.shared::cluster.global.mbarrier::complete_tx::bytes"                      \
                     " [%0], [%1, " corner "], [%2];" OPERANDS);                                  \
    if (rank == n && !is_load)                                                                    \
        asm volatile("cp.async.bulk.tensor." #n "d.global.shared::cta.bulk_group [%1, " corner    \
                     "], [%0];"                                                                   \
                     "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; fence.proxy.async;" \
                     "cp.reduce.async.bulk.tensor." #n                                            \
                     "d.global.shared::cta.add.tile.bulk_group"                                   \
                     " [%1, " corner                                                              \
                     "], [%0]; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" OPERANDS);
#define OPERANDS \
    ::"r"(tile), "l"(map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]) : "memory"

__device__ void copy(int rank, bool is_load, unsigned tile, const CUtensorMap* map, unsigned barrier,
                     const int* at){COPIES(1, "{%3}") COPIES(2, "{%3, %4}") COPIES(3, "{%3, %4, %5}")
                                        COPIES(4, "{%3, %4, %5, %6}") COPIES(5, "{%3, %4, %5, %6, %7}")}

// One thread loads the box at corners[0] and shows the 4 KB that it lands in. Then it stores that at
// corners[1], and adds it there once more.
__global__ void boxes(const __grid_constant__ CUtensorMap from, const __grid_constant__ CUtensorMap to,
                      int rank, const int* corners, int bytes, int* shown) {
    const unsigned tile = aligned_shared(), barrier = tile + 4096;
    int* const words = (int*)__cvta_shared_to_generic(tile);
    for (int i = 0; i < 1024; ++i) words[i] = 0;
    asm volatile(
        "mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
        "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier),
        "r"(bytes)
        : "memory");
    copy(rank, true, tile, &from, barrier, corners);
    int done = 0;
    for (int tries = 0; !done && tries < 200; ++tries)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(barrier)
                     : "memory");
    for (int i = 0; i < 1024; ++i) shown[i] = done ? words[i] : -1;
    copy(rank, false, tile, &to, barrier, corners + 5);
}
