// The matrix product behind cuBLAS's calls. Matrices are column-major. It runs on the calling thread.
#pragma once

#include "../cuda_bf16.h"
#include "../library_types.h"
#include "device_access.h"

namespace ow::libraries {

// Element (i, j) lies at i * down + j * across.
struct Matrix {
    const void* data;
    cudaDataType type;
    long long down, across;

    Matrix transposed() const { return {data, type, across, down}; }

    // Calls visit with a pointer of the right type. False for a type that the CPU lacks.
    template <typename Visit>
    bool typed(Visit visit) const {
        switch (type) {
                // clang-format off
            case CUDA_R_32F: return visit((float*)data), true;
            case CUDA_R_64F: return visit((double*)data), true;
            case CUDA_R_16F: return visit((__half*)data), true;
            case CUDA_R_16BF: return visit((__nv_bfloat16*)data), true;
            case CUDA_R_8I: return visit((signed char*)data), true;
            case CUDA_R_32I: return visit((int*)data), true;
            default: return false;
                // clang-format on
        }
    }

    Matrix moved(long long elements) const {
        Matrix other = *this;
        typed([&](auto* start) { other.data = start + elements; });
        return other;
    }

    template <typename Sum>
    __attribute__((noinline)) void read_column(long long j, long long rows, Sum* to) const {
        typed([&](auto* start) {
            for (long long i = 0; i < rows; ++i) to[i] = Sum(start[i * down + j * across]);
        });
    }

    template <typename Sum>
    __attribute__((noinline)) void write_column(long long j, long long rows, const Sum* from) const {
        typed([&](auto* start) {
            for (long long i = 0; i < rows; ++i) start[i * down + j * across] = from[i];
        });
    }
};

// It touches only scratch memory, so checked mode does not instrument it.
template <typename Sum>
__attribute__((noinline, no_sanitize("thread", "alignment"))) void add_product(Sum* __restrict sums,
                                                                               const Sum* a, const Sum* b,
                                                                               Sum alpha, long long m,
                                                                               long long k) {
    for (long long l = 0; l < k; ++l)
        for (long long i = 0; i < m; ++i) sums[i] += a[l * m + i] * (alpha * b[l]);
}

// c = alpha a b + beta c, where a is m by k. What is multiplied by zero is not read.
template <typename Sum>
void gemm(long long m, long long n, long long k, Sum alpha, Matrix a, Matrix b, Sum beta, Matrix c) {
    if (alpha == 0) k = 0;
    Sum* const packed = new Sum[m * k + k + m];
    Sum *const column = packed + m * k, *const sums = column + k;
    for (long long l = 0; l < k; ++l) a.read_column(l, m, packed + l * m);
    for (long long j = 0; j < n; ++j) {
        b.read_column(j, k, column);
        if (beta != 0) c.read_column(j, m, sums);
        for (long long i = 0; i < m; ++i) sums[i] = beta != 0 ? beta * sums[i] : 0;
        add_product(sums, packed, column, alpha, m, k);
        c.write_column(j, m, sums);
    }
    delete[] packed;
}

}  // namespace ow::libraries
