// Kernels on CUDA's headers for tensor cores and asynchronous copies.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cuda_bf16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include <cuda/barrier>
#include <cuda/pipeline>

using namespace nvcuda;
namespace cg = cooperative_groups;

// c += a @ b.T for one tile. Returns a thread's elements of a and of the result, to show where they lie.
template <int M, int N, int K, typename Held, typename T, typename Sum>
__device__ void tile(const T* a, const T* b, Sum* c, float* elements = nullptr) {
    wmma::fragment<wmma::matrix_a, M, N, K, Held, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, M, N, K, Held, wmma::col_major> right;
    wmma::fragment<wmma::accumulator, M, N, K, Sum> sum;
    wmma::load_matrix_sync(left, a, 32);
    wmma::load_matrix_sync(right, b, 32);
    wmma::load_matrix_sync(sum, c, 32, wmma::mem_row_major);
    wmma::mma_sync(sum, left, right, sum);
    wmma::store_matrix_sync(c, sum, 32, wmma::mem_row_major);
    for (int i = 0; elements && i < 8; ++i) elements[i] = left.x[i], elements[8 + i] = sum.x[i];
}

// All are [32, 32]; a pair of factors lies in one tensor, and there are four sums in `c`.
__global__ void tiles(const __half* h, const __nv_bfloat16* b, const float* f, const signed char* s, float* c,
                      int* whole, float* elements) {
    tile<16, 16, 16, __half>(h, h + 1024, c, elements + 16 * threadIdx.x);
    tile<32, 8, 16, __half>(h, h + 1024, c + 1024);
    tile<8, 32, 16, __nv_bfloat16>(b, b + 1024, c + 2048);
    tile<16, 16, 8, wmma::precision::tf32>(f, f + 1024, c + 3072);
    tile<16, 16, 16, signed char>(s, s + 1024, whole);
}

// Each of five ways to copy adds up the 6 rows of x [6, 64], reversed, into its row of `out`.
__global__ void pipelines(const int* x, int* out) {
    __shared__ __align__(16) int rows[2][64];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    const auto block = cg::this_thread_block();
    const int t = threadIdx.x;
    if (t == 0) init(&barrier, 64);
    auto own = cuda::make_pipeline();
    auto together = cuda::make_pipeline(block, &state);
    for (int i = 0; i < 6; ++i) {
        __pipeline_memcpy_async(&rows[0][t], x + 64 * i + t, 4);
        __pipeline_commit();
        own.producer_acquire();
        cuda::memcpy_async(&rows[1][t], x + 64 * i + t, cuda::aligned_size_t<4>(4), own);
        own.producer_commit();
        __pipeline_wait_prior(1);
        block.sync();
        out[t] += rows[0][63 - t];
        own.consumer_wait();
        block.sync();
        out[64 + t] += rows[1][63 - t];
        own.consumer_release();

        cuda::memcpy_async(block, rows[0], x + 64 * i, 256, barrier);
        barrier.arrive_and_wait();
        out[128 + t] += rows[0][63 - t];
        cg::memcpy_async(block, rows[1], x + 64 * i, 256);
        cg::wait(block);
        out[192 + t] += rows[1][63 - t];
        block.sync();
    }
    for (int i = 0, fetched = 0; i < 6; ++i) {
        for (; fetched < 6 && fetched < i + 2; ++fetched) {
            together.producer_acquire();
            cuda::memcpy_async(block, rows[fetched % 2], x + 64 * fetched, 256, together);
            together.producer_commit();
        }
        together.consumer_wait();
        out[256 + t] += rows[i % 2][63 - t];
        together.consumer_release();
    }
}
