// The kernels that serve dense, ragged and stacked batches alike. A row is a point's place in the whole
// batch.
#include "../clouds.h"
#include "slots.h"

// A thread converts one index to its row, or to -1.
template <typename I, typename Bound>
__global__ void find_rows(const Bound* point_bounds, int N, const I* idx, const Bound* query_bounds, int M,
                          int clouds, int64_t per_query, int64_t count, int64_t* rows) {
    const int64_t i = thread_number();
    if (i >= count) return;
    const auto cloud =
        clouds::span_of(point_bounds, N, clouds::cloud_of(query_bounds, M, clouds, quotient(i, per_query)));
    IndexCheck check;
    const int point = check(idx[i], cloud.length);
    rows[i] = point == cloud.length ? -1 : cloud.begin + point;
    if (sizeof(Bound) != 4 || cloud.length) check.finish();
}

// The deterministic gradient. `order` lists the taps by the row that they read, and `starts` says where each
// row's taps begin. A thread owns one channel of one row, and sums its taps in that order; grad is [slots,
// C].
template <typename T, int Taps>
__global__ void sum_in_order(const T* grad, const ow::acc_t<T>* weight, const int64_t* order,
                             const int64_t* starts, int64_t C, int64_t count, ow::acc_t<T>* sums) {
    using Acc = ow::acc_t<T>;
    const int64_t i = thread_number();
    if (i >= count) return;
    const int64_t row = quotient(i, C), channel = i - row * C, end = starts[row + 1];
    Acc sum = 0;
#pragma unroll 4
    for (int64_t at = starts[row]; at < end; ++at) {
        const int64_t tap = order[at];
        sum += Acc(grad[tap / Taps * C + channel]) * (Taps > 1 ? weight[tap] : Acc(1));
    }
    sums[i] = sum;
}

// The gradient of interpolation's weights. `Team` threads own a tap and share out its channels. Both views
// are [B, C, points]; a ragged batch is one cloud.
template <typename T, int Team>
__global__ void dot_channels(ow::Tensor<const T, 3> features, ow::Tensor<const T, 3> grad,
                             const int64_t* rows, int64_t count, ow::acc_t<T>* dots) {
    using Acc = ow::acc_t<T>;
    const int64_t tap = thread_number() / Team, row = tap < count ? rows[tap] : -1;
    Acc sum = 0;
    if (row >= 0) {
        const int64_t cloud = quotient(tap / 3, grad.size(2));
        const int64_t query = tap / 3 - cloud * grad.size(2), point = row - cloud * features.size(2);
#pragma unroll 4
        for (int64_t channel = threadIdx.x % Team; channel < grad.size(1); channel += Team) {
            sum += Acc(features(cloud, channel, point)) * Acc(grad(cloud, channel, query));
        }
    }
    if constexpr (Team > 1) {
        for (int step = 1; step < Team; step *= 2) sum += __shfl_xor_sync(~0u, sum, step);
    }
    if (tap < count && threadIdx.x % Team == 0) dots[tap] = sum;
}

// Writes each neighbour's position relative to its centre into the first three of `channels`. A thread owns a
// run of slots. A channel of the result has `stretch` consecutive slots: those of a cloud if the batch is
// dense, and otherwise those of a query.
template <typename T, typename Bound, int Run, typename U, typename V>
__global__ void centre_neighbours(const U* __restrict__ points, const Bound* point_bounds, int N,
                                  const V* __restrict__ centres, const Bound* query_bounds, int M, int clouds,
                                  const int* __restrict__ idx, int64_t k, int64_t slots, int64_t stretch,
                                  int channels, T* __restrict__ out) {
    const int64_t slot = thread_number() * Run;
    if (slot >= slots) return;
    const int64_t query = quotient(slot, k);
    const auto cloud = clouds::span_of(point_bounds, N, clouds::cloud_of(query_bounds, M, clouds, query));
    const auto centre = clouds::load_point(centres, query);
    IndexCheck check;
    const Sources<float, 1, Run> sources(idx, nullptr, slot, cloud.length, check);
    Pack<T, Run> x = zeros<T, Run>(), y = x, z = x;
#pragma unroll
    for (int s = 0; s < Run; ++s) {
        if (sources.point[s] == cloud.length) continue;
        const auto point = clouds::load_point(points, cloud.begin + sources.point[s]);
        x.at[s] = T(point.x - centre.x);
        y.at[s] = T(point.y - centre.y);
        z.at[s] = T(point.z - centre.z);
    }
    out += slot + quotient(slot, stretch) * (channels - 1) * stretch;
    store(out, x);
    store(out + stretch, y);
    store(out + 2 * stretch, z);
    check.finish();
}
