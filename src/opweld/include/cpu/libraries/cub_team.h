// The threads that call one of CUB's collectives together: some lanes of a warp, or a block.
#pragma once

#include "cub_types.h"

namespace cub {

OW_BUILTIN int RowMajorTid(int x, int y, int z) {
    return ((z == 1 ? 0 : threadIdx.z * y) + (y == 1 ? 0 : threadIdx.y)) * x + threadIdx.x;
}
OW_BUILTIN unsigned LaneId() { return RowMajorTid(blockDim.x, blockDim.y, blockDim.z) % 32; }
OW_BUILTIN unsigned WarpId() { return RowMajorTid(blockDim.x, blockDim.y, blockDim.z) / 32; }
OW_BUILTIN unsigned LaneMaskLt() { return (1u << LaneId()) - 1; }
OW_BUILTIN unsigned LaneMaskLe() { return (2u << LaneId()) - 1; }
OW_BUILTIN unsigned LaneMaskGt() { return ~LaneMaskLe(); }
OW_BUILTIN unsigned LaneMaskGe() { return ~LaneMaskLt(); }
OW_BUILTIN void CTA_SYNC(OW_HERE) { __syncthreads(place); }
OW_BUILTIN void WARP_SYNC(unsigned mask, OW_HERE) { __syncwarp(mask, place); }

template <int Size, int Arch = 0>
OW_BUILTIN unsigned WarpMask(unsigned warp) {
    return ~0u >> (32 - Size) << (PowerOfTwo<Size>::VALUE && Size < 32 ? warp * Size : 0);
}

template <int Size, typename T>
OW_BUILTIN T ShuffleIndex(T value, int lane, unsigned mask) {
    std::conditional_t<sizeof(T) % 8 == 0, unsigned long long, unsigned>
        words[sizeof(T) % 8 ? (sizeof(T) + 3) / 4 : sizeof(T) / 8] = {};
    __builtin_memcpy(words, &value, sizeof value);
    for (auto& word : words) word = __shfl_sync(mask, word, lane, 1 << Log2<Size>::VALUE);
    __builtin_memcpy(static_cast<void*>(&value), words, sizeof value);
    return value;
}
template <int Size, typename T>
OW_BUILTIN T ShuffleUp(T value, int offset, int first, unsigned mask) {
    const int lane = LaneId() % Size;
    return ShuffleIndex<Size>(value, lane - offset < first ? lane : lane - offset, mask);
}
template <int Size, typename T>
OW_BUILTIN T ShuffleDown(T value, int offset, int last, unsigned mask) {
    const int lane = LaneId() % Size;
    return ShuffleIndex<Size>(value, lane + offset > last ? lane : lane + offset, mask);
}

}  // namespace cub

namespace ow::libraries {

#ifdef OW_CHECKED
inline constexpr bool is_checked = true;
#else
inline constexpr bool is_checked = false;
#endif

// A logical warp. `present` is less than Size in the last warp of a block that is no multiple of 32.
template <int Size>
struct Lanes {
    static constexpr int size = Size;
    int present = Size;
    int rank = cub::LaneId() % Size;
    unsigned mask = ~0u >> (32 - present) << (cub::LaneId() - rank);

    OW_BUILTIN void sync() const { __syncwarp(mask); }
    OW_BUILTIN void finish() const {
        if constexpr (!is_checked) sync();
    }

    template <typename T>
    OW_BUILTIN T from(int lane, const T& value) const {
        return cub::ShuffleIndex<Size>(value, lane, mask);
    }

    // Reduces the lanes from this one up to `end`, in order.
    template <typename T, typename Op>
    OW_BUILTIN T reduce(T value, Op op, int end) const {
#pragma GCC unroll 1
        for (int step = 1; step < Size; step *= 2) {
            const T other = from(rank + step < end ? rank + step : rank, value);
            if (rank + step < end) value = op(value, other);
        }
        return value;
    }

    template <typename T, typename Op>
    OW_BUILTIN T scan(T value, Op op) const {
#pragma GCC unroll 1
        for (int step = 1; step < Size; step *= 2) {
            const T other = from(rank >= step ? rank - step : rank, value);
            if (rank >= step) value = op(other, value);
        }
        return value;
    }

    // The first lane keeps its own.
    template <typename T>
    OW_BUILTIN T previous(const T& value) const {
        return from(rank ? rank - 1 : 0, value);
    }
};

template <int Width, int Height, int Depth>
struct Threads {
    static constexpr int size = Width * Height * Depth, warps = (size + 31) / 32;
    int rank = cub::RowMajorTid(Width, Height, Depth);

    OW_BUILTIN Lanes<32> warp() const { return {size % 32 && rank / 32 == warps - 1 ? size % 32 : 32}; }
    OW_BUILTIN void sync() const { __syncthreads(); }

    // CUB asks for a barrier before its storage is used again. Code that omits it often works on a GPU, so
    // a normal run adds the barrier. Checked mode does not, and reports the race.
    OW_BUILTIN void finish() const {
        if constexpr (!is_checked) sync();
    }
};

// For a collective that is constructed with no storage.
template <typename Storage>
Storage& private_storage() {
    __shared__ Storage temp_storage;
    return temp_storage;
}

// What every collective has. Team is Lanes or Threads, and Contents what they share.
template <typename Team, typename Contents>
class Collective {
  public:
    struct TempStorage : cub::Uninitialized<Contents> {};

    OW_BUILTIN Collective() : Collective(private_storage<TempStorage>()) {}
    OW_BUILTIN Collective(TempStorage& storage) : shared(storage.Alias()) {}

  protected:
    Contents& shared;
    Team team;
};

}  // namespace ow::libraries
