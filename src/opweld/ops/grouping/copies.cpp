// Copies on the CPU, a vector or a tile at a time.
#include "tiles.h"

template <typename T>
void narrow_cpu(const float* sums, int64_t count, T* out) {
    ow::parallel_for(0, count, grain_for(0), [=](int64_t low, int64_t high) {
        for (int64_t at = low; at < high; at += kSide) {
            const int some = within_tile(high - at);
            store(out + at, load(sums + at, some), some);
        }
    });
}

// [B, C, N] to [B, N, C]. A task is eight points of one cloud.
template <typename T>
void transpose_cpu(const T* planes, int64_t B, int64_t C, int64_t N, T* out) {
    const int64_t tiles = (N + kSide - 1) / kSide;
    ow::parallel_for(0, B * tiles, grain_for(kSide * C), [=](int64_t low, int64_t high) {
        for (int64_t task = low; task < high; ++task) {
            const int64_t cloud = task / tiles, point = task % tiles * kSide;
            const int points = within_tile(N - point);
            for (int64_t channel = 0; channel < C; channel += kSide) {
                const int channels = within_tile(C - channel);
                Tile<T> tile;
                tile.read(planes + (cloud * C + channel) * N + point, N, channels, points);
                tile.transpose();
                tile.write(out + (cloud * N + point) * C + channel, C, points, channels);
            }
        }
    });
}
