"""A float16 matrix product on tensor cores, in inline PTX. The same source runs on the CPU, and is checked there."""

import torch

import opweld as ow

SOURCE = r"""
constexpr int TILE = 64, DEPTH = 32, PITCH = DEPTH + 8;  // the padding spreads ldmatrix's rows over the banks
typedef __half Tile[TILE][PITCH];

__device__ unsigned shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Starts to copy DEPTH columns of TILE rows. What lies outside the matrix becomes zero.
__device__ void fetch(Tile& tile, const __half* x, int64_t rows, int64_t K, int64_t first_row, int64_t k) {
    for (int i = threadIdx.x; i < TILE * DEPTH / 8; i += 128) {
        const int row = i / (DEPTH / 8), column = i % (DEPTH / 8) * 8;
        const bool is_inside = first_row + row < rows && k + column < K;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(shared(&tile[row][column])),
                     "l"(is_inside ? x + (first_row + row) * K + k + column : x), "r"(is_inside ? 16 : 0) : "memory");
    }
}

// A warp loads 16 rows of 16 halves, as four matrices of 8 by 8.
__device__ void load(unsigned (&r)[4], const Tile& tile, int row, int k) {
    const int lane = threadIdx.x % 32;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared(&tile[row + lane % 16][k + lane / 16 * 8])) : "memory");
}

// A block owns 64 by 64 of the result, and a warp 16 of its rows. The next tiles load while these are multiplied.
__global__ void linear(const __half* x, const __half* w, float* out, int64_t M, int64_t N, int64_t K) {
    __shared__ __align__(16) Tile xs[2], ws[2];
    const int64_t top = blockIdx.x * int64_t(TILE), left = blockIdx.y * int64_t(TILE);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    float sums[TILE / 8][4] = {};
    fetch(xs[0], x, M, K, top, 0), fetch(ws[0], w, N, K, left, 0);
    for (int64_t k = 0, now = 0; k < K; k += DEPTH, now ^= 1) {
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncthreads();
        if (k + DEPTH < K) fetch(xs[!now], x, M, K, top, k + DEPTH), fetch(ws[!now], w, N, K, left, k + DEPTH);
        for (int step = 0; step < DEPTH; step += 16) {
            unsigned a[4], b[4];
            load(a, xs[now], 16 * warp, step);
#pragma unroll
            for (int n = 0; n < TILE / 8; ++n) {
                if (n % 2 == 0) load(b, ws[now], 8 * n, step);
                asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
                    " {%0, %1, %2, %3};" : "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
                    : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[n % 2]), "r"(b[n % 2 + 2]));
            }
        }
    }
#pragma unroll
    for (int i = 0; i < TILE / 2; ++i) {
        const int64_t row = top + 16 * warp + lane / 4 + i / 2 % 2 * 8;
        const int64_t column = left + i / 4 * 8 + lane % 4 * 2 + i % 2;
        if (row < M && column < N) out[row * N + column] = sums[i / 4][i % 4];
    }
}"""

linear = ow.op(
    "demo::linear(float16[M, K] x, float16[N, K] w) -> float32[M, N] out",
    SOURCE,
    grid=("cdiv(M, 64)", "cdiv(N, 64)"),
    block=128,
    requires="K % 8 == 0",
)


def main():
    has_tensor_cores = torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
    x, w = (torch.randn(rows, 104, device="cuda" if has_tensor_cores else "cpu").half() for rows in (100, 70))
    out, wanted = linear(x, w), (x.double() @ w.double().T).float()
    print(f"x @ w.T on {x.device}: the largest error is {(out - wanted).abs().max():.1e}")
    torch.testing.assert_close(out, wanted, rtol=0, atol=1e-4)
    with ow.checked():  # remove the wait or the barrier after it, and this reports the line
        torch.testing.assert_close(linear(x, w), wanted, rtol=0, atol=1e-4)


if __name__ == "__main__":
    main()
