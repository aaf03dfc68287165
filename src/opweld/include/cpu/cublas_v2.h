// cuBLAS's gemm, gemv and geam on the CPU, for real numbers.
#pragma once

#include "libraries/cublas_handle.h"
#include "libraries/gemm.h"

namespace ow::libraries {

// A matrix as cuBLAS takes it, and the distance to the next of its batch.
struct Operand {
    const void* data;
    cudaDataType type;
    int leading;
    long long stride = 0;
    cublasOperation_t operation = CUBLAS_OP_N;

    bool holds(int rows, int columns) const {
        return unsigned(operation) <= CUBLAS_OP_C && leading > 0 && leading >= (operation ? columns : rows);
    }
    Matrix matrix(int batch) const {
        const Matrix stored = Matrix{data, type, 1, leading}.moved(batch * stride);
        return operation ? stored.transposed() : stored;
    }
    bool is_real() const {
        return matrix(0).typed([](auto*) {});
    }
};

template <typename Sum, typename Scale>
cublasStatus_t batched_gemm(cublasHandle_t handle, int m, int n, int k, const Scale* alpha, Operand a,
                            Operand b, const Scale* beta, Operand c, int batches) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    if ((m | n | k | batches) < 0 || !a.holds(m, k) || !b.holds(k, n) || !c.holds(m, n))
        return CUBLAS_STATUS_INVALID_VALUE;
    if (a.type != b.type || !a.is_real() || !c.is_real()) return CUBLAS_STATUS_NOT_SUPPORTED;
    const DeviceAccess access;
    for (int i = 0; m && n && i < batches; ++i)
        gemm<Sum>(m, n, k, *alpha, a.matrix(i), b.matrix(i), *beta, c.matrix(i));
    return CUBLAS_STATUS_SUCCESS;
}

// With a negative step, a vector is walked from its end.
inline Matrix as_column(const void* data, cudaDataType type, int size, int step, long long offset) {
    return Matrix{data, type, step, 0}.moved(offset + (step < 0 ? (1ll - size) * step : 0));
}

template <typename T>
cublasStatus_t batched_gemv(cublasHandle_t handle, int m, int n, const T* alpha, Operand a, const T* x,
                            int x_step, long long x_stride, const T* beta, T* y, int y_step,
                            long long y_stride, int batches) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    const int rows = a.operation ? n : m, columns = a.operation ? m : n;
    if ((m | n | batches) < 0 || !a.holds(rows, columns) || !x_step || !y_step)
        return CUBLAS_STATUS_INVALID_VALUE;
    const DeviceAccess access;
    for (int i = 0; m && n && i < batches; ++i)
        gemm<T>(rows, 1, columns, *alpha, a.matrix(i), as_column(x, a.type, columns, x_step, i * x_stride),
                *beta, as_column(y, a.type, rows, y_step, i * y_stride));
    return CUBLAS_STATUS_SUCCESS;
}

// c = alpha a + beta b. What is multiplied by zero is not read.
template <typename T>
cublasStatus_t geam(cublasHandle_t handle, int m, int n, const T* alpha, Operand a, const T* beta, Operand b,
                    T* c, int ldc) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    if ((m | n) < 0 || !a.holds(m, n) || !b.holds(m, n) || ldc < m) return CUBLAS_STATUS_INVALID_VALUE;
    const DeviceAccess access;
    const auto term = [](T scale, Matrix x, long long i, long long j) {
        return scale ? scale * static_cast<const T*>(x.data)[i * x.down + j * x.across] : 0;
    };
    for (long long j = 0; j < n; ++j)
        for (int i = 0; i < m; ++i)
            c[j * ldc + i] = term(*alpha, a.matrix(0), i, j) + term(*beta, b.matrix(0), i, j);
    return CUBLAS_STATUS_SUCCESS;
}

// The type of alpha and beta. Older code names the computation by that type itself.
inline cudaDataType scale_type(int compute) {
    if (compute < CUBLAS_COMPUTE_16F) return cudaDataType(compute);
    switch (compute & ~1) {
            // clang-format off
        case CUBLAS_COMPUTE_16F: return CUDA_R_16F;
        case CUBLAS_COMPUTE_64F: return CUDA_R_64F;
        case CUBLAS_COMPUTE_32I: return CUDA_R_32I;
        default: return CUDA_R_32F;
            // clang-format on
    }
}

}  // namespace ow::libraries

#define OW_SHAPE cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op, int m, int n, int k

inline cublasStatus_t cublasGemmStridedBatchedEx(OW_SHAPE, const void* alpha, const void* a,
                                                 cudaDataType a_type, int lda, long long a_stride,
                                                 const void* b, cudaDataType b_type, int ldb,
                                                 long long b_stride, const void* beta, void* c,
                                                 cudaDataType c_type, int ldc, long long c_stride,
                                                 int batches, int compute, cublasGemmAlgo_t) {
    const auto run = [&](auto sum, auto* scale) {
        return ow::libraries::batched_gemm<decltype(sum)>(
            handle, m, n, k, scale, {a, a_type, lda, a_stride, a_op}, {b, b_type, ldb, b_stride, b_op},
            decltype(scale)(beta), {c, c_type, ldc, c_stride}, batches);
    };
    switch (ow::libraries::scale_type(compute)) {
            // clang-format off
        case CUDA_R_16F: return run(0.f, (const __half*)alpha);
        case CUDA_R_32F: return run(0.f, (const float*)alpha);
        case CUDA_R_64F: return run(0., (const double*)alpha);
        case CUDA_R_32I: return run(0, (const int*)alpha);
        default: return CUBLAS_STATUS_NOT_SUPPORTED;
            // clang-format on
    }
}

inline cublasStatus_t cublasGemmEx(OW_SHAPE, const void* alpha, const void* a, cudaDataType a_type, int lda,
                                   const void* b, cudaDataType b_type, int ldb, const void* beta, void* c,
                                   cudaDataType c_type, int ldc, int compute, cublasGemmAlgo_t algorithm) {
    return cublasGemmStridedBatchedEx(handle, a_op, b_op, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb,
                                      0, beta, c, c_type, ldc, 0, 1, compute, algorithm);
}

inline cublasStatus_t cublasSgemmEx(OW_SHAPE, const float* alpha, const void* a, cudaDataType a_type, int lda,
                                    const void* b, cudaDataType b_type, int ldb, const float* beta, void* c,
                                    cudaDataType c_type, int ldc) {
    return ow::libraries::batched_gemm<float>(handle, m, n, k, alpha, {a, a_type, lda, 0, a_op},
                                              {b, b_type, ldb, 0, b_op}, beta, {c, c_type, ldc}, 1);
}

#define OW_GEMM(Letter, T, Sum, type)                                                                       \
    inline cublasStatus_t cublas##Letter##gemmStridedBatched(                                               \
        OW_SHAPE, const T* alpha, const T* a, int lda, long long a_stride, const T* b, int ldb,             \
        long long b_stride, const T* beta, T* c, int ldc, long long c_stride, int batches) {                \
        return ow::libraries::batched_gemm<Sum>(handle, m, n, k, alpha, {a, type, lda, a_stride, a_op},     \
                                                {b, type, ldb, b_stride, b_op}, beta,                       \
                                                {c, type, ldc, c_stride}, batches);                         \
    }                                                                                                       \
    inline cublasStatus_t cublas##Letter##gemm(OW_SHAPE, const T* alpha, const T* a, int lda, const T* b,   \
                                               int ldb, const T* beta, T* c, int ldc) {                     \
        return cublas##Letter##gemmStridedBatched(handle, a_op, b_op, m, n, k, alpha, a, lda, 0, b, ldb, 0, \
                                                  beta, c, ldc, 0, 1);                                      \
    }                                                                                                       \
    inline cublasStatus_t cublas##Letter##gemmBatched(OW_SHAPE, const T* alpha, const T* const* a, int lda, \
                                                      const T* const* b, int ldb, const T* beta,            \
                                                      T* const* c, int ldc, int batches) {                  \
        const ow::libraries::DeviceAccess access;                                                           \
        cublasStatus_t status = batches < 0 ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_SUCCESS;          \
        for (int i = 0; i < batches && !status; ++i)                                                        \
            status = cublas##Letter##gemm(handle, a_op, b_op, m, n, k, alpha, a[i], lda, b[i], ldb, beta,   \
                                          c[i], ldc);                                                       \
        return status;                                                                                      \
    }
OW_GEMM(S, float, float, CUDA_R_32F)
OW_GEMM(D, double, double, CUDA_R_64F)
OW_GEMM(H, __half, float, CUDA_R_16F)

#define OW_GEMV(Letter, T, type)                                                                             \
    inline cublasStatus_t cublas##Letter##gemvStridedBatched(                                                \
        cublasHandle_t handle, cublasOperation_t op, int m, int n, const T* alpha, const T* a, int lda,      \
        long long a_stride, const T* x, int x_step, long long x_stride, const T* beta, T* y, int y_step,     \
        long long y_stride, int batches) {                                                                   \
        return ow::libraries::batched_gemv(handle, m, n, alpha, {a, type, lda, a_stride, op}, x, x_step,     \
                                           x_stride, beta, y, y_step, y_stride, batches);                    \
    }                                                                                                        \
    inline cublasStatus_t cublas##Letter##gemv(cublasHandle_t handle, cublasOperation_t op, int m, int n,    \
                                               const T* alpha, const T* a, int lda, const T* x, int x_step,  \
                                               const T* beta, T* y, int y_step) {                            \
        return cublas##Letter##gemvStridedBatched(handle, op, m, n, alpha, a, lda, 0, x, x_step, 0, beta, y, \
                                                  y_step, 0, 1);                                             \
    }
OW_GEMV(S, float, CUDA_R_32F)
OW_GEMV(D, double, CUDA_R_64F)

#define OW_GEAM(Letter, T, type)                                                                             \
    inline cublasStatus_t cublas##Letter##geam(                                                              \
        cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op, int m, int n, const T* alpha, \
        const T* a, int lda, const T* beta, const T* b, int ldb, T* c, int ldc) {                            \
        return ow::libraries::geam(handle, m, n, alpha, {a, type, lda, 0, a_op}, beta,                       \
                                   {b, type, ldb, 0, b_op}, c, ldc);                                         \
    }
OW_GEAM(S, float, CUDA_R_32F)
OW_GEAM(D, double, CUDA_R_64F)

#undef OW_GEAM
#undef OW_GEMV
#undef OW_GEMM
#undef OW_SHAPE

#define cublasSgemm_v2 cublasSgemm
#define cublasDgemm_v2 cublasDgemm
#define cublasSgemv_v2 cublasSgemv
#define cublasDgemv_v2 cublasDgemv
