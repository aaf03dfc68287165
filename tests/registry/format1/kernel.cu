// The kernels of ops.yaml: one thread an element.

template <typename T>
__global__ void times(const T* self, double factor, T* out, int64_t out_numel) {
    const int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (i < out_numel) out[i] = double(self[i]) * factor;
}

template <typename T>
__global__ void times_backward(const T* grad, double factor, T* out, int64_t out_numel) {
    const int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (i < out_numel) out[i] = double(grad[i]) * factor;
}

#ifdef GAIN
template <typename W, int C>
__global__ void take(const W* x, const int64_t* rows, W* out, int64_t M) {
    if (blockIdx.x >= M) return;
    out[blockIdx.x * C + threadIdx.x] = GAIN * ON * x[rows[blockIdx.x] * C + threadIdx.x] + EXTRA;
}
#endif
