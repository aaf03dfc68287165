// A block moves a tile of ROWS x COLUMNS through shared memory, so that both its reads and its writes run
// along rows.
template <int ROWS, int COLUMNS, int WARPS>
__global__ void __launch_bounds__(32 * WARPS) transpose(const float* x, float* y, int H, int W) {
    extern __shared__ float tile[];
    const int top = blockIdx.y * ROWS, left = blockIdx.x * COLUMNS;
#pragma unroll 16
    for (int first = 0; first < ROWS * COLUMNS; first += 32 * WARPS) {
        const unsigned i = first + threadIdx.x, r = i / COLUMNS, c = i % COLUMNS;
        if (r < ROWS && top + r < H && left + c < W)
            tile[r * (COLUMNS + 1) + c] = x[(top + r) * W + left + c];
    }
    __syncthreads();
#pragma unroll 16
    for (int first = 0; first < ROWS * COLUMNS; first += 32 * WARPS) {
        const unsigned i = first + threadIdx.x, c = i / ROWS, r = i % ROWS;
        if (c < COLUMNS && top + r < H && left + c < W)
            y[(left + c) * H + top + r] = tile[r * (COLUMNS + 1) + c];
    }
}

// A block owns BM x BN of the result and takes BK terms at a time; a thread owns TM x TN, in registers.
template <int BM, int BN, int BK, int TM, int TN>
__global__ void __launch_bounds__(BM* BN / (TM * TN))
    product(const float* a, const float* b, float* c, int N) {
    constexpr int threads = BM * BN / (TM * TN), across = BN / TN;
    __shared__ float left[BK][BM + 1], right[BK][BN];
    const int row = threadIdx.x / across * TM, column = threadIdx.x % across;
    a += blockIdx.y * BM * N, b += blockIdx.x * BN, c += blockIdx.y * BM * N + blockIdx.x * BN;
    float sums[TM][TN] = {};
    for (int first = 0; first < N; first += BK) {
        for (int i = threadIdx.x; i < BM * BK; i += threads)
            left[i % BK][i / BK] = a[i / BK * N + first + i % BK];
        for (int i = threadIdx.x; i < BK * BN; i += threads)
            right[i / BN][i % BN] = b[(first + i / BN) * N + i % BN];
        __syncthreads();
#pragma unroll 4
        for (int k = 0; k < BK; ++k)
            for (int m = 0; m < TM; ++m)
                for (int n = 0; n < TN; ++n) sums[m][n] += left[k][row + m] * right[k][column + n * across];
        __syncthreads();
    }
    for (int m = 0; m < TM; ++m)
        for (int n = 0; n < TN; ++n) c[(row + m) * N + column + n * across] = sums[m][n];
}
