// CUB's reductions over a warp and a block. As on a GPU, only the first thread gets the result.
#pragma once

#include "cub_team.h"

namespace cub {

template <typename T, int Size = 32, int Arch = 0>
class WarpReduce : public ow::libraries::Collective<ow::libraries::Lanes<Size>, NullType> {
  public:
    using WarpReduce::Collective::Collective;

    template <typename Op>
    OW_BUILTIN T Reduce(T value, Op op, int valid = Size) {
        return this->team.reduce(value, op, valid < Size ? valid : Size);
    }
    template <int Items, typename Op>
    OW_BUILTIN T Reduce(const T (&items)[Items], Op op) {
        return Reduce(ThreadReduce(items, op), op);
    }

    template <typename Flag, typename Op>
    OW_BUILTIN T HeadSegmentedReduce(T value, Flag is_head, Op op) {
        return up_to_tail(value, flags(is_head) >> 1, op);
    }
    template <typename Flag, typename Op>
    OW_BUILTIN T TailSegmentedReduce(T value, Flag is_tail, Op op) {
        return up_to_tail(value, flags(is_tail), op);
    }

    template <int Items>
    OW_BUILTIN T Sum(const T (&items)[Items]) {
        return Reduce(items, cub::Sum());
    }
    OW_BUILTIN T Sum(T value, int valid = Size) { return Reduce(value, cub::Sum(), valid); }
    OW_BUILTIN T Max(T value, int valid = Size) { return Reduce(value, cub::Max(), valid); }
    OW_BUILTIN T Min(T value, int valid = Size) { return Reduce(value, cub::Min(), valid); }
    template <typename Flag>
    OW_BUILTIN T HeadSegmentedSum(T value, Flag is_head) {
        return HeadSegmentedReduce(value, is_head, cub::Sum());
    }
    template <typename Flag>
    OW_BUILTIN T TailSegmentedSum(T value, Flag is_tail) {
        return TailSegmentedReduce(value, is_tail, cub::Sum());
    }

  private:
    // Bit 0 is this lane's.
    OW_BUILTIN unsigned flags(bool flag) { return __ballot_sync(this->team.mask, flag) >> LaneId(); }

    template <typename Op>
    OW_BUILTIN T up_to_tail(T value, unsigned tails, Op op) {
        return Reduce(value, op, tails ? this->team.rank + __builtin_ffs(tails) : Size);
    }
};

enum BlockReduceAlgorithm {
    BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY,
    BLOCK_REDUCE_RAKING,
    BLOCK_REDUCE_WARP_REDUCTIONS
};

template <typename T, int Width, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Height = 1,
          int Depth = 1, int Arch = 0>
class BlockReduce : public ow::libraries::Collective<ow::libraries::Threads<Width, Height, Depth>,
                                                     T[(Width * Height * Depth + 31) / 32]> {
    static constexpr int size = Width * Height * Depth;

  public:
    using BlockReduce::Collective::Collective;

    template <typename Op>
    OW_BUILTIN T Reduce(T value, Op op, int valid = size) {
        const auto warp = this->team.warp();
        const int rank = this->team.rank, left = valid - (rank - warp.rank);
        value = warp.reduce(value, op, left < warp.present ? left : warp.present);
        if (rank && !warp.rank) this->shared[rank / 32] = value;
        this->team.sync();
        if (rank == 0)
            for (int first = 32; first < size && first < valid; first += 32)
                value = op(value, this->shared[first / 32]);
        if constexpr (size > 32) this->team.finish();
        return value;
    }
    template <int Items, typename Op>
    OW_BUILTIN T Reduce(T (&items)[Items], Op op) {
        return Reduce(ThreadReduce(items, op), op);
    }

    OW_BUILTIN T Sum(T value, int valid = size) { return Reduce(value, cub::Sum(), valid); }
    template <int Items>
    OW_BUILTIN T Sum(T (&items)[Items]) {
        return Reduce(items, cub::Sum());
    }
};

// A grid in shared memory with a place for each thread, in rows that the threads of one warp then walk.
template <typename T, int Size, int Arch = 0>
struct BlockRakingLayout {
    static constexpr int SHARED_ELEMENTS = Size, MAX_RAKING_THREADS = Size < 32 ? Size : 32;
    static constexpr int SEGMENT_LENGTH = ::cuda::ceil_div(Size, MAX_RAKING_THREADS);
    static constexpr int RAKING_THREADS = ::cuda::ceil_div(Size, SEGMENT_LENGTH);
    static constexpr int GRID_ELEMENTS = RAKING_THREADS * SEGMENT_LENGTH;
    static constexpr bool UNGUARDED = Size % RAKING_THREADS == 0;

    struct TempStorage : Uninitialized<T[GRID_ELEMENTS]> {};

    static OW_BUILTIN T* PlacementPtr(TempStorage& storage, unsigned rank) { return storage.Alias() + rank; }
    static OW_BUILTIN T* RakingPtr(TempStorage& storage, unsigned rank) {
        return storage.Alias() + rank * SEGMENT_LENGTH;
    }
};

}  // namespace cub
