// Dense batches on the CPU. A task is eight channels of one cloud. Its points are kept transposed, a vector
// of channels each, so that an index costs one access instead of eight. Sums run in slot order: they are
// deterministic.
#include "../huge_pages.h"
#include "tiles.h"

template <typename T>
struct Transposed {
    Vector<T>* points;

    explicit Transposed(int64_t N) : memory_(new char[(N + kSide + 2) * sizeof(Vector<T>)]) {
        points = reinterpret_cast<Vector<T>*>(memory_ + -size_t(memory_) % sizeof(Vector<T>));
    }
    Transposed(const Transposed&) = delete;
    ~Transposed() { delete[] memory_; }

    // Point N stands for the index -1, and is zeros.
    void read(const T* planes, int channels, int64_t N) {
        for (int64_t point = 0; point <= N; point += kSide) {
            Tile<T> tile;
            tile.read(planes + point, N, channels, within_tile(N - point));
            tile.transpose();
            for (int i = 0; i < kSide; ++i) points[point + i] = tile.line[i];
        }
    }

    void write(T* planes, int channels, int64_t N) const {
        for (int64_t point = 0; point < N; point += kSide) {
            Tile<T> tile;
            for (int i = 0; i < kSide; ++i) tile.line[i] = points[point + i];
            tile.transpose();
            tile.write(planes + point, N, channels, within_tile(N - point));
        }
    }

  private:
    char* memory_;
};

// Transposing a cloud does not pay when few of its points are read.
inline bool is_sparse(int64_t taps, int64_t N) { return 4 * taps < N; }

template <typename T, typename I, int Taps>
void gather_planes_cpu(const T* features, const I* idx, const ow::acc_t<T>* weight, T* out, int64_t B,
                       int64_t C, int64_t N, int64_t slots, int64_t skip) {
    prefer_huge_pages(out, B * (skip + C) * slots * sizeof(T));
    const int64_t tiles = (C + kSide - 1) / kSide;
    const int64_t parts = (ow::num_threads() + B * tiles - 1) / (B * tiles),
                  part_size = (slots + parts - 1) / parts;
    const bool sparse = is_sparse(Taps * part_size, N);
    ow::parallel_for(0, B * tiles * parts, grain_for(kSide * part_size), [=](int64_t low, int64_t high) {
        Transposed<T> stage(sparse ? 0 : N);
        for (int64_t task = low; task < high; ++task) {
            const int64_t cloud = task / parts / tiles, channel = task / parts % tiles * kSide;
            const int64_t begin = task % parts * part_size,
                          end = begin + part_size < slots ? begin + part_size : slots;
            const int channels = within_tile(C - channel);
            const T* planes = features + (cloud * C + channel) * N;
            T* result = out + (cloud * (skip + C) + skip + channel) * slots;
            const auto fill = [=](const auto read) {
                // The result's planes often map to the same cache sets, so each is written in long bursts
                // from a buffer.
                constexpr int kBurst = 256;
                T buffer[kSide][kBurst];
                for (int64_t first = begin; first < end; first += kBurst) {
                    const int64_t count = end - first < kBurst ? end - first : kBurst;
                    for (int64_t at = 0; at < count; at += kSide) {
                        Tile<T> tile;
#pragma GCC unroll 8
                        for (int s = 0; s < kSide; ++s) {
                            const int64_t slot = cloud * slots + first + (at + s < count ? at + s : at);
                            tile.line[s] = Sources<ow::acc_t<T>, Taps>(idx, weight, slot, N).mix(read);
                        }
                        tile.transpose();
                        tile.write(buffer[0] + at, kBurst, kSide, kSide);
                    }
                    for (int i = 0; i < channels; ++i) {
                        __builtin_memcpy(result + i * slots + first, buffer[i], count * sizeof(T));
                    }
                }
            };
            if (sparse) {
                fill([=](int64_t point) {
                    Vector<T> values = {};
                    for (int i = 0; i < channels && point < N; ++i)
                        values[i] = ow::acc_t<T>(planes[i * N + point]);
                    return values;
                });
            } else {
                stage.read(planes, channels, N);
                fill([points = stage.points](int64_t point) { return points[point]; });
            }
        }
    });
}

template <typename T, typename I, int Taps>
void scatter_planes_cpu(const T* grad, const I* idx, const ow::acc_t<T>* weight, ow::acc_t<T>* into,
                        int64_t B, int64_t C, int64_t N, int64_t slots, int64_t skip) {
    using Acc = ow::acc_t<T>;
    const int64_t tiles = (C + kSide - 1) / kSide;
    const bool sparse = is_sparse(Taps * slots, N);
    ow::parallel_for(0, B * tiles, grain_for(kSide * slots), [=](int64_t low, int64_t high) {
        Transposed<Acc> stage(sparse ? 0 : N);
        for (int64_t task = low; task < high; ++task) {
            const int64_t cloud = task / tiles, channel = task % tiles * kSide;
            const int channels = within_tile(C - channel);
            Acc* planes = into + (cloud * C + channel) * N;
            const T* gradient = grad + (cloud * (skip + C) + skip + channel) * slots;
            const auto spread = [=](const auto add) {
                for (int64_t slot = 0; slot < slots; slot += kSide) {
                    const int count = within_tile(slots - slot);
                    Tile<T> tile;
                    tile.read(gradient + slot, slots, channels, count);
                    tile.transpose();
#pragma GCC unroll 8
                    for (int s = 0; s < kSide; ++s) {
                        for (int tap = 0; tap < Taps && s < count; ++tap) {
                            const int64_t at = (cloud * slots + slot + s) * Taps + tap;
                            add(point_or_none(idx[at], N),
                                Taps > 1 ? tile.line[s] * weight[at] : tile.line[s]);
                        }
                    }
                }
            };
            if (sparse) {
                spread([=](int64_t point, const Vector<T>& values) {
                    for (int i = 0; i < channels && point < N; ++i) planes[i * N + point] += values[i];
                });
            } else {
                stage.read(planes, channels, N);
                spread([points = stage.points](int64_t point, const Vector<T>& values) {
                    points[point] += values;
                });
                stage.write(planes, channels, N);
            }
        }
    });
}
