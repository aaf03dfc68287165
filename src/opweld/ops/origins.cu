// Takes float64 clouds to float32, each from an origin of its own.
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
__global__ void find_origins(const T* points, const Bound* bounds, int size, double* origins) {
    const clouds::Span cloud = clouds::span_of(bounds, size, blockIdx.x);
    const auto share = [&](int64_t thread) { return cloud.begin + cloud.length * thread / kWitnesses; };
    double witness[3] = {}, middle[3], gap = 0;
    bool votes = false;
    for (int64_t row = share(threadIdx.x), end = share(threadIdx.x + 1); row < end && !votes; ++row) {
        for (int axis = 0; axis < 3; ++axis) witness[axis] = points[3 * row + axis];
        const auto [x, y, z] = witness;
        votes = x * 0 + y * 0 + z * 0 == 0 && (x != 0 || y != 0 || z != 0);
    }
    for (int axis = 0; axis < 3; ++axis) {
        middle[axis] = median(witness[axis], votes);
        gap = fmax(gap, fabs(witness[axis] - middle[axis]));
    }
    const double spread = median(gap, votes);
    for (int axis = 0; axis < 3 && threadIdx.x == 0; ++axis)
        origins[3 * int64_t(blockIdx.x) + axis] = fabs(middle[axis]) > kNear * spread ? middle[axis] : 0;
}

// A thread a point, `each` to a row. One whose squared length was under `hidden` becomes NaN, unless it is
// its cloud's first.
template <typename T, typename Bound>
__global__ void move_points(const T* points, const Bound* bounds, int size, int count, int64_t total,
                            int64_t each, const double* origins, float hidden, float* out) {
    const int64_t at = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (at >= total) return;
    const int64_t row = each > 1 ? at / each : at;
    const int cloud = clouds::cloud_of(bounds, size, count, row);
    const T* point = points + 3 * at;
    const bool is_hidden = clouds::squared_length(point[0], point[1], point[2]) < hidden &&
                           row != clouds::span_of(bounds, size, cloud).begin;
    for (int axis = 0; axis < 3; ++axis)
        out[3 * at + axis] =
            is_hidden ? __int_as_float(0x7fc00000) : float(point[axis] - origins[3 * int64_t(cloud) + axis]);
}
