template <typename T>
__global__ void affine(const T* x, const T* bias, float a, ow::Optional<float> cap, bool negate, T* out,
                       int* count, int64_t x_numel, int64_t C) {
    const int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (i >= x_numel) return;
    T value = a * x[i] + (bias ? bias[i % C] : 0);
    if (cap && value > *cap) value = *cap, atomicAdd(count, 1);
    out[i] = negate ? -value : value;
}

__global__ void add_rows(ow::Ragged<const float> x, float* total, float* sums, int64_t B) {
    const int64_t row = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (row >= B) return;
    for (int64_t k = 0; k < x.length(row); ++k) sums[row] += x.row(row)[k];
    total[row] += sums[row];
}

template <typename O>
__global__ void noisy_join(ow::TensorList<const float> xs, ow::Random generator, O* out, int64_t n) {
    const int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x, k = xs.find(i);
    if (i < n) out[i] = (k < xs.size() ? xs.data(k)[i - xs.offset(k)] : 0) + generator.uniform(i);
}

template <int K>
__global__ void report(int* out, int TILE, int spare) {
    out[0] = K, out[1] = TILE;
}

struct Stride {
    int first, step;
};

__global__ void scale(const float* x, float a, float* out, int n, Stride stride) {
    for (int i = stride.first + blockIdx.x; i < n; i += stride.step) out[i] = a * x[i];
}
