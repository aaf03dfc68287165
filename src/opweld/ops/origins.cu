// Takes clouds of any dimension to float32, each from an origin of its own.
#include "clouds.h"

constexpr int kWitnesses = 32;
// A cloud whose middle is within this many spreads of zero loses few bits where it is, and stays there.
constexpr double kNear = 8;

// The median of `value` among the threads that vote, or 0 if none does. The whole block calls it.
__device__ double median(double value, bool votes) {
    __shared__ double values[kWitnesses], result;
    __shared__ bool voters[kWitnesses];
    const int own = threadIdx.x;
    __syncthreads();
    values[own] = value, voters[own] = votes;
    if (own == 0) result = 0;
    __syncthreads();
    int count = 0, rank = 0;
    for (int other = 0; other < kWitnesses; ++other) {
        count += voters[other];
        rank += voters[other] && (values[other] < value || (values[other] == value && other < own));
    }
    if (votes && rank == count / 2) result = value;
    __syncthreads();
    return result;
}

// A block owns a cloud, and each thread takes the first real point in its share as a witness. Their median
// ignores outliers. Points that are not finite, and zeros, are how clouds are padded, so they are no
// witnesses.
template <typename T, typename Bound>
__global__ void find_origins(const T* points, const Bound* bounds, int size, int64_t dims, double* origins) {
    const clouds::Span cloud = clouds::span_of(bounds, size, blockIdx.x);
    const auto share = [&](int64_t thread) { return cloud.begin + cloud.length * thread / kWitnesses; };
    const T* witness = nullptr;
    for (int64_t row = share(threadIdx.x), end = share(threadIdx.x + 1); row < end && !witness; ++row) {
        bool finite = true, zero = true;
        for (int64_t axis = 0; axis < dims; ++axis) {
            const double x = points[dims * row + axis];
            finite &= x * 0 == 0, zero &= x == 0;
        }
        if (finite && !zero) witness = points + dims * row;
    }
    double* origin = origins + dims * blockIdx.x;
    double gap = 0;
    for (int64_t axis = 0; axis < dims; ++axis) {
        const double x = witness ? witness[axis] : 0, middle = median(x, witness);
        gap = fmax(gap, fabs(x - middle));
        if (axis % kWitnesses == threadIdx.x) origin[axis] = middle;
    }
    const double spread = median(gap, witness);
    for (int64_t axis = threadIdx.x; axis < dims; axis += kWitnesses) {
        if (!(fabs(origin[axis]) > kNear * spread)) origin[axis] = 0;
    }
}

// A thread a point, `each` to a row. One whose squared length was under `hidden` becomes NaN, unless it is
// its cloud's first; that is for three dimensions alone.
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

// A thread a point of one or two dimensions.
__global__ void pad_points(const float* points, int dims, int64_t total, float* out) {
    const int64_t at = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (at >= total) return;
    for (int axis = 0; axis < 3; ++axis) out[3 * at + axis] = axis < dims ? points[dims * at + axis] : 0;
}
