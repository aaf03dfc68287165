// Converts clouds of any dimension to float32, each relative to an origin of its own.
#include "clouds.h"

constexpr int kSamples = 32;
// A cloud whose median is within this many spreads of zero loses few bits where it is, so it is not moved.
// Its spread is the median distance of its samples from their median.
constexpr double kNear = 8;

// The median of the valid values of the block's threads, or 0 if none is valid. All threads must call it.
__device__ double median(double value, bool is_valid) {
    __shared__ double values[kSamples], result;
    __shared__ bool valid[kSamples];
    const int own = threadIdx.x;
    __syncthreads();
    values[own] = value, valid[own] = is_valid;
    if (own == 0) result = 0;
    __syncthreads();
    int count = 0, rank = 0;
    for (int other = 0; other < kSamples; ++other) {
        count += valid[other];
        rank += valid[other] && (values[other] < value || (values[other] == value && other < own));
    }
    if (is_valid && rank == count / 2) result = value;
    __syncthreads();
    return result;
}

// A block owns a cloud, and each thread samples the first real point in its part of the cloud. The origin is
// the median of the samples, which ignores outliers. Zeros and points that are not finite are skipped, since
// clouds are padded with those.
template <typename T, typename Bound>
__global__ void find_origins(const T* points, const Bound* bounds, int size, int64_t dims, double* origins) {
    const clouds::Span cloud = clouds::span_of(bounds, size, blockIdx.x);
    const auto share = [&](int64_t thread) { return cloud.begin + cloud.length * thread / kSamples; };
    const T* sample = nullptr;
    for (int64_t row = share(threadIdx.x), end = share(threadIdx.x + 1); row < end && !sample; ++row) {
        bool finite = true, zero = true;
        for (int64_t axis = 0; axis < dims; ++axis) {
            const double x = points[dims * row + axis];
            finite &= x * 0 == 0, zero &= x == 0;
        }
        if (finite && !zero) sample = points + dims * row;
    }
    double* origin = origins + dims * blockIdx.x;
    double gap = 0;
    for (int64_t axis = 0; axis < dims; ++axis) {
        const double x = sample ? sample[axis] : 0, middle = median(x, sample);
        gap = fmax(gap, fabs(x - middle));
        if (axis % kSamples == threadIdx.x) origin[axis] = middle;
    }
    const double spread = median(gap, sample);
    for (int64_t axis = threadIdx.x; axis < dims; axis += kSamples) {
        if (!(fabs(origin[axis]) > kNear * spread)) origin[axis] = 0;
    }
}

// A thread owns a point, and a row has `each` points. A point whose squared length was under `hidden` becomes
// NaN, unless it is its cloud's first. `hidden` needs three dimensions.
template <typename T, typename Bound>
__global__ void move_points(const T* points, const Bound* bounds, int size, int count, int64_t dims,
                            int64_t total, int64_t each, const double* origins, float hidden, float* out) {
    const int64_t at = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (at >= total) return;
    const int64_t row = each > 1 ? at / each : at;
    const int cloud = clouds::cloud_of(bounds, size, count, row);
    const T* point = points + dims * at;
    const bool is_hidden = hidden > 0 && clouds::squared_length(point[0], point[1], point[2]) < hidden &&
                           row != clouds::span_of(bounds, size, cloud).begin;
    for (int64_t axis = 0; axis < dims; ++axis)
        out[dims * at + axis] =
            is_hidden ? __int_as_float(0x7fc00000) : float(point[axis] - origins[dims * cloud + axis]);
}

// A thread pads one point of one or two dimensions with zeros.
__global__ void pad_points(const float* points, int dims, int64_t total, float* out) {
    const int64_t at = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (at >= total) return;
    for (int axis = 0; axis < 3; ++axis) out[3 * at + axis] = axis < dims ? points[dims * at + axis] : 0;
}
