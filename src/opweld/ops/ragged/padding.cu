// Ragged rows into a padded tensor, on a GPU. A thread owns 16 bytes of the result, so every store is a full
// vector and the work is even whatever the lengths. The reverse is in unpadding.cu.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <typename T>
struct alignas(16) Sixteen {
    T at[16 / sizeof(T)];
};

template <typename T>
__global__ void ragged_to_padded(ow::Ragged<const T> x, int64_t length, double pad, T* padded,
                                 int64_t padded_numel) {
    constexpr int kCount = 16 / sizeof(T);
    const int64_t begin = (blockIdx.x * int64_t(blockDim.x) + threadIdx.x) * kCount;
    if (begin >= padded_numel) return;
    const T filler = T(ow::acc_t<T>(pad));
    const int64_t span = length * x.width();
    int64_t row = begin / span, at = begin - row * span;
    int64_t kept = x.length(row) * x.width();
    const T* from = x.row(row);

    Sixteen<T> result;
    if (at + kCount <= span) {
        if (at + kCount <= kept && (from + at - x.data()) % kCount == 0)
            result = *reinterpret_cast<const Sixteen<T>*>(from + at);
        else
            for (int i = 0; i < kCount; ++i) result.at[i] = at + i < kept ? from[at + i] : filler;
    } else {
#pragma unroll
        for (int i = 0; i < kCount; ++i, ++at) {
            if (at == span && row + 1 < x.rows()) {
                at = 0, ++row;
                kept = x.length(row) * x.width(), from = x.row(row);
            }
            result.at[i] = at < kept ? from[at] : filler;
        }
    }
    if (begin + kCount <= padded_numel) {
        *reinterpret_cast<Sixteen<T>*>(padded + begin) = result;
    } else {
#pragma unroll
        for (int i = 0; i < kCount; ++i)
            if (begin + i < padded_numel) padded[begin + i] = result.at[i];
    }
}
