// Kernels whose threads work together through PTX and CUDA's headers. Each runs on the CPU and on a GPU.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

__device__ unsigned shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Lane l gives row l of x [32, 8]. out [6, 32, 4] has each lane's registers, and then what stmatrix made of
// them.
__global__ void move_matrices(const short* x, int* out) {
    __shared__ __align__(16) short tile[32][8], back[2][32][8];
    const int lane = threadIdx.x;
    for (int i = 0; i < 8; ++i) tile[lane][i] = x[8 * lane + i];
    __syncwarp();
    int4 r[4] = {};
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0].x), "=r"(r[0].y), "=r"(r[0].z), "=r"(r[0].w)
                 : "r"(shared(tile[lane])));
    asm volatile("ldmatrix.sync.aligned.x2.trans.m8n8.shared.b16 {%0, %1}, [%2];"
                 : "=r"(r[1].x), "=r"(r[1].y)
                 : "r"(shared(tile[lane % 16])));
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.b16 {%0}, [%1];" : "=r"(r[2].x) : "l"(tile[lane]));
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(r[3].x) : "r"(r[0].x));
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%2, %3, %4, %5};"
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%1], {%2, %3, %4, %5};" ::"r"(shared(back[0][lane])),
        "r"(shared(back[1][lane])), "r"(r[0].x), "r"(r[0].y), "r"(r[0].z), "r"(r[0].w)
        : "memory");
    __syncwarp();
    for (int i = 0; i < 6; ++i) ((int4*)out)[32 * i + lane] = i < 4 ? r[i] : *(int4*)back[i - 4][lane];
}

__device__ void wait_for_parity(unsigned barrier, int parity) {
    asm volatile(R"({
        .reg .pred done;  // it's over; or not
    AGAIN:
        mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;
        @!done bra AGAIN;
    })" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

// Reverses each of four rows of 64, which come by another way each and leave by a bulk copy.
__global__ void mbarriers(const int* x, int* out) {
    extern __shared__ __align__(16) int rows[][64];
    __shared__ unsigned long long word;
    const unsigned barrier = shared(&word), t = threadIdx.x;
    unsigned long long state;
    if (t == 0)
        asm volatile("mbarrier.init.shared.b64 [%0], 64; fence.mbarrier_init.release.cluster;" ::"r"(barrier)
                     : "memory");
    __syncthreads();

    asm volatile(
        "cp.async.ca.shared.global [%0], [%1], 4; cp.async.mbarrier.arrive.noinc.shared.b64 [%2];" ::"r"(
            shared(&rows[0][t])),
        "l"(x + t), "r"(barrier)
        : "memory");
    wait_for_parity(barrier, 0);
    rows[4][t] = rows[0][63 - t];
    __syncthreads();

    if (t == 0)
        asm volatile(
            "cp.async.bulk.prefetch.L2.global [%1], 256;"
            "mbarrier.arrive.expect_tx.shared.b64 _, [%2], 256;"
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];" ::"r"(
                shared(rows[1])),
            "l"(x + 64), "r"(barrier)
            : "memory");
    else
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
    wait_for_parity(barrier, 1);
    rows[5][t] = rows[1][63 - t];
    __syncthreads();

    rows[2][t] = x[128 + t];
    int pending = 64;
    if (t == 0)
        asm volatile(
            "mbarrier.expect_tx.shared.b64 [%2], 8; mbarrier.complete_tx.shared.b64 [%2], 8;"
            "mbarrier.arrive.noComplete.shared.b64 %0, [%2], 1; mbarrier.pending_count.b64 %1, %0;"
            : "=l"(state), "=r"(pending)
            : "r"(barrier)
            : "memory");
    asm volatile("bar.sync 1, 64;" ::: "memory");
    if (t != 0)
        asm volatile("mbarrier.arrive_drop.shared.b64 %0, [%1];" : "=l"(state) : "r"(barrier) : "memory");
    for (int done = 0; !done;)
        asm volatile("{ .reg .pred p; mbarrier.test_wait.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(barrier), "l"(state)
                     : "memory");
    rows[6][t] = rows[2][63 - t] + pending - 64;

    if (t >= 32) {  // the second warp hands the first a row
        rows[3][t] = x[192 + t], rows[3][t - 32] = x[160 + t];
        asm volatile("bar.arrive 2, 64;" ::: "memory");
    } else {
        asm volatile("bar.sync 2, 64;" ::: "memory");
        rows[7][t] = rows[3][63 - t], rows[7][t + 32] = rows[3][31 - t];
    }
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    if (t == 0)
        asm volatile(
            "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 1024; cp.async.bulk.commit_group;"
            "cp.async.bulk.wait_group 0; mbarrier.inval.shared.b64 [%2];" ::"l"(out),
            "r"(shared(rows[4])), "r"(barrier)
            : "memory");
}
