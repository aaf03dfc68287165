// How a warp reads a tile: 1,024 consecutive values of a field.
#pragma once

template <typename T>
struct alignas(16) Four {
    T at[4];
};

// Load i of a lane has the four values from 128 * i + 4 * lane on. So the loads are coalesced, and all are in
// flight at once. Past `size`, the last value repeats.
template <typename T>
__device__ __forceinline__ void load_tile(const T* values, int64_t size, int64_t tile, Four<T> (&loaded)[8]) {
    const int64_t first = 1024 * tile + 4 * int(threadIdx.x % 32);
    if (1024 * tile + 1024 <= size) {
        for (int i = 0; i < 8; ++i) loaded[i] = *reinterpret_cast<const Four<T>*>(values + first + 128 * i);
    } else {
#pragma unroll
        for (int i = 0; i < 32; ++i)
            loaded[i / 4].at[i % 4] = values[min(first + 128 * (i / 4) + i % 4, size - 1)];
    }
}
