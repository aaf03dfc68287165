// The metaball field with a thread for each pixel, launched once from the host or row by row from a kernel.

__device__ void shade(const float* balls, int count, int x, int y, int width, float* field) {
    if (x >= width) return;
    float sum = 0;
    for (int k = 0; k < count; ++k) {
        const float dx = x - balls[3 * k], dy = y - balls[3 * k + 1], r = balls[3 * k + 2];
        sum += r * r / (dx * dx + dy * dy + 0.1f);
    }
    field[y * width + x] = sum - 1;
}

__global__ void flat(const float* balls, int count, int height, int width, float* field) {
    shade(balls, count, blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y, width, field);
}

__global__ void child(const float* balls, int count, int y, int width, float* field) {
    shade(balls, count, blockIdx.x * blockDim.x + threadIdx.x, y, width, field);
}

// Children in one block's default stream would run one after another; these may overlap.
__global__ void parent(const float* balls, int count, int height, int width, float* field) {
    const int y = blockIdx.x * blockDim.x + threadIdx.x;
    if (y < height)
        child<<<(width + 127) / 128, 128, 0, cudaStreamFireAndForget>>>(balls, count, y, width, field);
}
