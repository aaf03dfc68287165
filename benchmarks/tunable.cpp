// The kernels of tunable.cu as blocked loops. Tuned values are plain parameters here, so all share one build.

void transpose(const float* x, float* y, int H, int W, int ROWS, int COLUMNS) {
    for (int top = 0; top < H; top += ROWS)
        for (int left = 0; left < W; left += COLUMNS)
            for (int c = left; c < left + COLUMNS && c < W; ++c)
                for (int r = top; r < top + ROWS && r < H; ++r) y[c * H + r] = x[r * W + c];
}

void product(const float* a, const float* b, float* __restrict__ c, int N, int BM, int BN, int BK) {
    for (int i = 0; i < N * N; ++i) c[i] = 0;
    for (int top = 0; top < N; top += BM)
        for (int left = 0; left < N; left += BN)
            for (int first = 0; first < N; first += BK)
                for (int m = top; m < top + BM; ++m)
                    for (int k = first; k < first + BK; ++k)
                        for (int n = left; n < left + BN; ++n) c[m * N + n] += a[m * N + k] * b[k * N + n];
}
