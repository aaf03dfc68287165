// The matrix products of TH and THC, which torch has removed. Matrices are stored by columns, as in BLAS.
#pragma once

#include "opweld/light/blob.h"
#include "opweld/light/cuda.h"

namespace ow::extension {

template <typename T, c10::DeviceType Place>
struct Blas {
    static at::Tensor matrix(const T* data, char turn, int64_t rows, int64_t columns, int64_t leading,
                             int64_t step = 1) {
        const bool turned = turn != 'n' && turn != 'N';
        return at::from_blob(const_cast<T*>(data), {rows, columns},
                             {turned ? leading : step, turned ? step : leading},
                             at::dtype<T>().device(Place));
    }

    static void gemm(char turn_a, char turn_b, int64_t m, int64_t n, int64_t k, T alpha, const T* a,
                     int64_t lda, const T* b, int64_t ldb, T beta, T* c, int64_t ldc) {
        matrix(c, 'n', m, n, ldc)
            .addmm_(matrix(a, turn_a, m, k, lda), matrix(b, turn_b, k, n, ldb), beta, alpha);
    }

    static void gemv(char turn, int64_t m, int64_t n, T alpha, const T* a, int64_t lda, const T* x,
                     int64_t step_x, T beta, T* y, int64_t step_y) {
        if (turn != 'n' && turn != 'N') std::swap(m, n);
        matrix(y, 'n', m, 1, 1, step_y)
            .addmm_(matrix(a, turn, m, n, lda), matrix(x, 'n', n, 1, 1, step_x), beta, alpha);
    }

    // The three arrays of pointers lie on the device.
    static void batched(char turn_a, char turn_b, int64_t m, int64_t n, int64_t k, T alpha, const T* const* a,
                        int64_t lda, const T* const* b, int64_t ldb, T beta, T* const* c, int64_t ldc,
                        int64_t count) {
        const auto fetched = [count](const T* const* pointers) {
            std::vector<T*> copy(count);
            C10_CUDA_CHECK(cudaMemcpy(copy.data(), pointers, count * sizeof(T*), cudaMemcpyDeviceToHost));
            return copy;
        };
        const std::vector<T*> all_a = fetched(a), all_b = fetched(b), all_c = fetched(c);
        for (int64_t i = 0; i < count; ++i)
            gemm(turn_a, turn_b, m, n, k, alpha, all_a[i], lda, all_b[i], ldb, beta, all_c[i], ldc);
    }
};

}  // namespace ow::extension

#define OW_BLAS(T, place) ::ow::extension::Blas<T, ::c10::place>
#define THFloatBlas_gemm OW_BLAS(float, kCPU)::gemm
#define THFloatBlas_gemv OW_BLAS(float, kCPU)::gemv
#define THDoubleBlas_gemm OW_BLAS(double, kCPU)::gemm
#define THDoubleBlas_gemv OW_BLAS(double, kCPU)::gemv
#define THCudaBlas_Sgemm(state, ...) OW_BLAS(float, kCUDA)::gemm(__VA_ARGS__)
#define THCudaBlas_Sgemv(state, ...) OW_BLAS(float, kCUDA)::gemv(__VA_ARGS__)
#define THCudaBlas_SgemmBatched(state, ...) OW_BLAS(float, kCUDA)::batched(__VA_ARGS__)
#define THCudaBlas_Dgemm(state, ...) OW_BLAS(double, kCUDA)::gemm(__VA_ARGS__)
#define THCudaBlas_Dgemv(state, ...) OW_BLAS(double, kCUDA)::gemv(__VA_ARGS__)
#define THCudaBlas_DgemmBatched(state, ...) OW_BLAS(double, kCUDA)::batched(__VA_ARGS__)
