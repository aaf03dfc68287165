// cuBLAS's products. Every matrix is stored in a square of `side`, and a batch has two.
#include <cublas_v2.h>
#include <cuda_bf16.h>

constexpr int side = 12, area = side * side;

void products(int a_op, int b_op, int m, int n, int k, float beta, const float* in, const double* wide,
              const __half* halves, const __nv_bfloat16* brains, float* out, double* wide_out,
              __half* half_out, int* status) {
    cublasHandle_t handle;
    cublasCreate(&handle);
    const auto a = cublasOperation_t(a_op), b = cublasOperation_t(b_op);
    const float alpha = 2;
    const double wide_alpha = alpha, wide_beta = beta;
    const __half half_alpha = alpha, half_beta = beta;
    const int rows = a_op ? k : m, columns = a_op ? m : k;
    const int all[] = {
        cublasSgemmStridedBatched(handle, a, b, m, n, k, &alpha, in, side, area, in + 2 * area, side, area,
                                  &beta, out, side, area, 2),
        cublasGemmStridedBatchedEx(handle, a, b, m, n, k, &alpha, brains, CUDA_R_16BF, side, area,
                                   brains + 2 * area, CUDA_R_16BF, side, area, &beta, out + 2 * area,
                                   CUDA_R_32F, side, area, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        cublasSgemvStridedBatched(handle, a, rows, columns, &alpha, in, side, area, in + 2 * area,
                                  b_op ? side : 1, area, &beta, out + 4 * area, -1, area, 2),
        cublasDgemm(handle, a, b, m, n, k, &wide_alpha, wide, side, wide + 2 * area, side, &wide_beta,
                    wide_out, side),
        cublasDgemv(handle, a, rows, columns, &wide_alpha, wide, side, wide + 2 * area, b_op ? side : 1,
                    &wide_beta, wide_out + area, 1),
        cublasHgemm(handle, a, b, m, n, k, &half_alpha, halves, side, halves + 2 * area, side, &half_beta,
                    half_out, side),
        cublasGemmEx(handle, a, b, m, n, k, &half_alpha, halves + area, CUDA_R_16F, side, halves + 3 * area,
                     CUDA_R_16F, side, &half_beta, half_out + area, CUDA_R_16F, side, CUBLAS_COMPUTE_16F,
                     CUBLAS_GEMM_DEFAULT),
        cublasSgemm(handle, a, b, m, n, k, &alpha, in, side, in, side, &beta, out, m - 1),
    };
    cudaMemcpy(status, all, sizeof all, cudaMemcpyHostToDevice);
    cudaDeviceSynchronize();
    cublasDestroy(handle);
}
