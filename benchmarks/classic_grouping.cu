// The textbook kernels, as a baseline: a thread for each value of the result, and an atomic for each tap of
// its gradient.

// Channels first: features [B, C, N], result [B, C, slots]. The grid is (slots, channels, clouds).
template <int Taps, bool Gradient>
__global__ void classic_planes(float* features, const int* idx, const float* weight, float* result, int N,
                               int slots) {
    const int slot = blockIdx.x * blockDim.x + threadIdx.x, plane = blockIdx.z * gridDim.y + blockIdx.y;
    if (slot >= slots) return;
    float* points = features + plane * N;
    const int first = (blockIdx.z * slots + slot) * Taps;
    float value = Gradient ? result[plane * slots + slot] : 0;
    for (int tap = first; tap < first + Taps; ++tap) {
        const float share = Taps > 1 ? weight[tap] : 1;
        if (Gradient) {
            atomicAdd(points + idx[tap], value * share);
        } else {
            value += points[idx[tap]] * share;
        }
    }
    if (!Gradient) result[plane * slots + slot] = value;
}

// Channels last, one cloud: features [N, C], result [M, C, k].
template <int Taps, bool Gradient>
__global__ void classic_rows(float* features, const int* idx, const float* weight, float* result, int C,
                             int k, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const int channel = i / k % C, first = (i / k / C * k + i % k) * Taps;
    float value = Gradient ? result[i] : 0;
    for (int tap = first; tap < first + Taps; ++tap) {
        const float share = Taps > 1 ? weight[tap] : 1;
        if (Gradient) {
            atomicAdd(features + idx[tap] * C + channel, value * share);
        } else {
            value += features[idx[tap] * C + channel] * share;
        }
    }
    if (!Gradient) result[i] = value;
}
