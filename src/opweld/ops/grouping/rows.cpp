// Ragged and stacked batches on the CPU: a vector of channels for each point, transposed in tiles where a
// query has several slots. Sums run in slot order, each on one thread: they are deterministic.
#include "../clouds.h"
#include "../huge_pages.h"
#include "tiles.h"

template <typename T, typename I, typename Bound, int Taps>
void gather_rows_cpu(const T* features, const Bound* point_bounds, int N, const I* idx,
                     const Bound* query_bounds, int M, int clouds, const ow::acc_t<T>* weight, T* out,
                     int64_t C, int64_t k, int64_t skip) {
    prefer_huge_pages(out, M * (skip + C) * k * sizeof(T));
    ow::parallel_for(0, M, grain_for(C * k), [=](int64_t low, int64_t high) __attribute__((flatten)) {
        for (int64_t query = low; query < high; ++query) {
            const auto cloud =
                clouds::span_of(point_bounds, N, clouds::cloud_of(query_bounds, M, clouds, query));
            T* result = out + (query * (skip + C) + skip) * k;
            const auto read = [=](int64_t point, int64_t channel) {
                if (point == cloud.length) return Vector<T>{};
                return load(features + (cloud.begin + point) * C + channel, within_tile(C - channel));
            };
            if (Taps > 1 || k == 1) {
                const Sources<ow::acc_t<T>, Taps> sources(idx, weight, query, cloud.length);
                for (int64_t channel = 0; channel < C; channel += kSide) {
                    const auto values = sources.mix([=](int64_t point) { return read(point, channel); });
                    store(result + channel, values, within_tile(C - channel));
                }
                continue;
            }
            for (int64_t slot = 0; slot < k; slot += kSide) {
                const int count = within_tile(k - slot);
                int64_t points[kSide];
                for (int s = 0; s < kSide; ++s)
                    points[s] = point_or_none(s < count ? idx[query * k + slot + s] : -1, cloud.length);
                for (int64_t channel = 0; channel < C; channel += kSide) {
                    Tile<T> tile;
#pragma GCC unroll 8
                    for (int s = 0; s < kSide; ++s) tile.line[s] = read(points[s], channel);
                    tile.transpose();
                    tile.write(result + channel * k + slot, k, within_tile(C - channel), count);
                }
            }
        }
    });
}

// A task is a band of one cloud's channels, one cache line of each point. A thread does all its bands of a
// cloud in one pass.
template <typename T, typename I, typename Bound, int Taps>
void scatter_rows_cpu(ow::acc_t<T>* into, const Bound* point_bounds, int N, const I* idx,
                      const Bound* query_bounds, int M, int clouds, const ow::acc_t<T>* weight, const T* grad,
                      int64_t C, int64_t k, int64_t skip) {
    using Acc = ow::acc_t<T>;
    constexpr int kBand = 2 * kSide;
    const int64_t bands = (C + kBand - 1) / kBand;
    const auto spread = [=](clouds::Span cloud, int64_t query, int64_t first, int64_t last) {
        const T* gradient = grad + (query * (skip + C) + skip) * k;
        const auto row_of = [=](I index) -> Acc* {
            const int64_t point = point_or_none(index, cloud.length);
            return point == cloud.length ? nullptr : into + (cloud.begin + point) * C;
        };
        if (Taps > 1 || k == 1) {
            for (int64_t at = query * Taps; at < (query + 1) * Taps; ++at) {
                Acc* const row = row_of(idx[at]);
                const Acc share = Taps > 1 ? weight[at] : 1;
                for (int64_t channel = first; row && channel < last; channel += kSide) {
                    const int channels = within_tile(last - channel);
                    store(row + channel,
                          load(row + channel, channels) + share * load(gradient + channel, channels),
                          channels);
                }
            }
            return;
        }
        for (int64_t slot = 0; slot < k; slot += kSide) {
            const int count = within_tile(k - slot);
            Acc* rows[kSide];
            for (int s = 0; s < kSide; ++s) rows[s] = s < count ? row_of(idx[query * k + slot + s]) : nullptr;
            for (int64_t channel = first; channel < last; channel += kSide) {
                const int channels = within_tile(last - channel);
                Tile<T> tile;
                tile.read(gradient + channel * k + slot, k, channels, count);
                tile.transpose();
#pragma GCC unroll 8
                for (int s = 0; s < kSide; ++s) {
                    if (rows[s])
                        store(rows[s] + channel, load(rows[s] + channel, channels) + tile.line[s], channels);
                }
            }
        }
    };
    ow::parallel_for(0, clouds * bands, grain_for(M / clouds * k * kBand), [=](int64_t low, int64_t high) {
        for (int cloud = low / bands; cloud * bands < high; ++cloud) {
            const auto points = clouds::span_of(point_bounds, N, cloud),
                       queries = clouds::span_of(query_bounds, M, cloud);
            const int64_t first = (low - cloud * bands) * kBand, last = (high - cloud * bands) * kBand;
            for (int64_t query = queries.begin; query < queries.begin + queries.length; ++query) {
                spread(points, query, first > 0 ? first : 0, last < C ? last : C);
            }
        }
    });
}
