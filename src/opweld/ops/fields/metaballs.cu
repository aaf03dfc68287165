// The metaball field and its gradient. Both are bound by arithmetic, not memory.
#include "balls.h"

using balls::Ball;
constexpr int kThreads = 128;

__device__ __forceinline__ double reciprocal(double x) { return 1 / x; }
__device__ __forceinline__ float reciprocal(float x) {
#ifdef __CUDA_ARCH__
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));  // within one unit in the last place
    return x;
#else
    return 1 / x;
#endif
}

// A block owns 32 x 32 pixels, and stages the balls in shared memory. A thread owns 4 x 2 pixels, which share
// their distances along each axis.
template <int Axes, typename T>
__device__ __forceinline__ void fill(const T* balls, int64_t K, unsigned depth, int height, int width,
                                     T* field) {
    using A = ow::acc_t<T>;
    __shared__ Ball<A> staged[kThreads];
    const unsigned across = (width + 31) / 32, down = (height + 31) / 32;
    const unsigned image = blockIdx.x / across / down;
    balls += image / depth * K * (Axes + 1);
    const int left = blockIdx.x % across * 32 + threadIdx.x % 8,
              top = blockIdx.x / across % down * 32 + threadIdx.x / 8;
    A sum[2][4] = {};

    for (int64_t first = 0; first < K; first += kThreads) {
        const Ball<A> mine = balls::ball_at<Axes>(balls, first + threadIdx.x, K, image % depth);
        if (first) __syncthreads();
        staged[threadIdx.x] = mine;
        const bool moderate = __syncthreads_and(mine.is_moderate());
        const int count = K - first < kThreads ? K - first : kThreads;
        const auto distance = [&](const Ball<A>& ball, int i, int j) {
            const A dx = A(left + 8 * i) - ball.x, dy = A(top + 16 * j) - ball.y;
            return dx * dx + (dy * dy + ball.least);
        };
        if (moderate) {
#pragma unroll 2
            for (int k = 0; k < count; k += 2) {
                const Ball<A> a = staged[k], b = staged[k + 1];
                for (int j = 0; j < 2; ++j)
                    for (int i = 0; i < 4; ++i) {
                        const A to_a = distance(a, i, j), to_b = distance(b, i, j);
                        sum[j][i] += (a.r2 * to_b + b.r2 * to_a) * reciprocal(to_a * to_b);
                    }
            }
        } else {
#pragma unroll 1
            for (int k = 0; k < count; ++k)
                for (int j = 0; j < 2; ++j)
                    for (int i = 0; i < 4; ++i) sum[j][i] += staged[k].r2 / distance(staged[k], i, j);
        }
    }
    for (int j = 0; j < 2; ++j)
        for (int i = 0; i < 4; ++i)
            if (left + 8 * i < width && top + 16 * j < height)
                field[(int64_t(image) * height + top + 16 * j) * width + left + 8 * i] = T(sum[j][i] - 1);
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    metaballs(const T* balls, int64_t K, int height, int width, T* field) {
    fill<2>(balls, K, 1, height, width, field);
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    metaballs_3d(const T* balls, int64_t K, int depth, int height, int width, T* field) {
    fill<3>(balls, K, depth, height, width, field);
}

// A block owns a part and four balls, and a thread every 128th column of the part's strips. Each part writes
// its own sums, so there are no atomics and the gradient is deterministic.
template <int Axes, typename T>
__device__ __forceinline__ void gradient(const T* balls, const T* grad, int64_t K, balls::Strips strips,
                                         ow::acc_t<T>* parts) {
    using A = ow::acc_t<T>;
    constexpr int kRow = Axes + 1;
    const int H = strips.height, W = strips.width, down = strips.down();
    const unsigned groups = (K + 3) / 4, part = blockIdx.x / groups, field = part / unsigned(strips.parts);
    const int64_t first = blockIdx.x % groups * 4L, own = part % unsigned(strips.parts);
    const int64_t begin = Axes == 2 ? own : strips.first(own),
                  end = Axes == 2 ? own + 1 : strips.first(own + 1);
    Ball<A> four[4];
    for (int k = 0; k < 4; ++k) four[k] = balls::ball_at<Axes>(balls + field * K * kRow, first + k, K, 0);

    A sums[4][kRow] = {};
    for (int64_t strip = begin; strip < end; ++strip) {
        const int z = Axes == 2 ? 0 : strip / down, top = (strip - int64_t(z) * down) * STRIP;
        const T* rows = grad + ((int64_t(field) * strips.depth + z) * H + top) * W;
        for (int x = threadIdx.x; x < W; x += kThreads) {
            A column[STRIP];
#pragma unroll
            for (int j = 0; j < STRIP; ++j) column[j] = top + j < H ? A(rows[j * W + x]) : A(0);
#pragma unroll
            for (int k = 0; k < 4; ++k) {
                const A dx = A(x) - four[k].x, dz = Axes == 2 ? 0 : A(z) + four[k].dz;
                const A across = dx * dx + (dz * dz + A(balls::kSoftening));
                A pull = 0;
#pragma unroll
                for (int j = 0; j < STRIP; ++j) {
                    const A dy = A(top + j) - four[k].y, inverse = reciprocal(dy * dy + across);
                    const A once = column[j] * inverse, twice = once * inverse;
                    pull += twice, sums[k][1] += twice * dy, sums[k][Axes] += once;
                }
                sums[k][0] += pull * dx;
                if (Axes == 3) sums[k][2] += pull * dz;
            }
        }
    }

    __shared__ A of_warp[kThreads / 32][4 * kRow];
#pragma unroll
    for (int i = 0; i < 4 * kRow; ++i) {
        A sum = sums[i / kRow][i % kRow] * 2 * (i % kRow == Axes ? four[i / kRow].r : four[i / kRow].r2);
        for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
        if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32][i] = sum;
    }
    __syncthreads();
    if (const int i = threadIdx.x; i < 4 * kRow && first + i / kRow < K)
        parts[(part * K + first) * kRow + i] =
            (of_warp[0][i] + of_warp[1][i]) + (of_warp[2][i] + of_warp[3][i]);
}

template <typename T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 8 ? 2 : 4)
    metaballs_backward(const T* balls, const T* grad, int64_t K, int H, int W, ow::acc_t<T>* strips) {
    gradient<2>(balls, grad, K, {1, H, W, (H + STRIP - 1) / STRIP}, strips);
}

template <typename T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 8 ? 2 : 4)
    metaballs_3d_backward(const T* balls, const T* grad, int64_t K, int D, int H, int W, int P,
                          ow::acc_t<T>* parts) {
    gradient<3>(balls, grad, K, {D, H, W, P}, parts);
}
