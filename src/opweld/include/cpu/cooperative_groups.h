// Cooperative groups on the CPU: blocks, grids, tiles of up to a warp and coalesced groups.
#pragma once

#include "opweld/emulate/warp.h"

namespace ow::emulate {
OW_REFUSED(tile_of_several_warps, "on the CPU a tile is at most 32 threads")
}  // namespace ow::emulate

namespace cooperative_groups {
// Each file has its own threadIdx, so each has its own groups.
namespace {

struct thread_block {
    OW_INLINE static void sync(OW_HERE) { __syncthreads(place); }
    OW_INLINE static unsigned thread_rank() { return ow::emulate::thread_rank(); }
    OW_INLINE static unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
    OW_INLINE static unsigned size() { return num_threads(); }
    OW_INLINE static dim3 group_index() { return blockIdx; }
    OW_INLINE static dim3 thread_index() { return threadIdx; }
    OW_INLINE static dim3 dim_threads() { return blockDim; }
    OW_INLINE static dim3 group_dim() { return blockDim; }
};

struct grid_group {
    using Count = unsigned long long;

    OW_INLINE static void sync(OW_HERE) { ow::emulate::grid_barrier(place); }
    OW_INLINE static bool is_valid() { return true; }
    OW_INLINE static Count block_rank() {
        return (Count(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    }
    OW_INLINE static Count num_blocks() { return Count(gridDim.x) * gridDim.y * gridDim.z; }
    OW_INLINE static Count thread_rank() {
        return block_rank() * thread_block::size() + thread_block::thread_rank();
    }
    OW_INLINE static Count num_threads() { return num_blocks() * thread_block::size(); }
    OW_INLINE static Count size() { return num_threads(); }
    OW_INLINE static dim3 block_index() { return blockIdx; }
    OW_INLINE static dim3 dim_blocks() { return gridDim; }
    OW_INLINE static dim3 group_dim() { return gridDim; }
};

// Some lanes of a warp, ranked in order.
class coalesced_group {
  public:
    OW_INLINE explicit coalesced_group(unsigned lanes, unsigned meta_rank = 0, unsigned meta_size = 1)
        : lanes_(lanes), meta_rank_(meta_rank), meta_size_(meta_size) {}

    OW_INLINE unsigned lanes() const { return lanes_; }
    OW_INLINE unsigned thread_rank() const {
        return __builtin_popcount(lanes_ & ((1u << ow::emulate::lane()) - 1));
    }
    OW_INLINE unsigned num_threads() const { return __builtin_popcount(lanes_); }
    OW_INLINE unsigned size() const { return num_threads(); }
    OW_INLINE unsigned meta_group_rank() const { return meta_rank_; }
    OW_INLINE unsigned meta_group_size() const { return meta_size_; }

    OW_INLINE void sync(OW_HERE) const { __syncwarp(lanes_, place); }
    OW_INLINE int any(int predicate, OW_HERE) const { return __any_sync(lanes_, predicate, place); }
    OW_INLINE int all(int predicate, OW_HERE) const { return __all_sync(lanes_, predicate, place); }
    OW_INLINE unsigned ballot(int predicate, OW_HERE) const {
        return ranks(__ballot_sync(lanes_, predicate, place));
    }
    template <typename T>
    OW_INLINE unsigned match_any(T value, OW_HERE) const {
        return ranks(__match_any_sync(lanes_, value, place));
    }
    template <typename T>
    OW_INLINE unsigned match_all(T value, int& predicate, OW_HERE) const {
        return ranks(__match_all_sync(lanes_, value, &predicate, place));
    }

    // Unlike __shfl_sync, it takes a value of any size.
    template <typename T>
    OW_INLINE T shfl(T value, unsigned rank, OW_HERE) const {
        uint64_t words[(sizeof(T) + 7) / 8] = {};
        __builtin_memcpy(words, &value, sizeof(T));
        for (uint64_t& word : words)
            word = ow::emulate::shuffle("shfl", lanes_, word, lane_of(rank % size()), place);
        __builtin_memcpy(static_cast<void*>(&value), words, sizeof(T));
        return value;
    }
    template <typename T>
    OW_INLINE T shfl_up(T value, unsigned delta, OW_HERE) const {
        return shfl(value, thread_rank() - (delta <= thread_rank() ? delta : 0), place);
    }
    template <typename T>
    OW_INLINE T shfl_down(T value, unsigned delta, OW_HERE) const {
        return shfl(value, thread_rank() + (thread_rank() + delta < size() ? delta : 0), place);
    }

    // The part of the group that holds this thread, when it is cut into runs of `count`.
    OW_INLINE coalesced_group tile(unsigned count) const {
        const unsigned index = thread_rank() / count;
        unsigned part = 0;
        for (unsigned rank = index * count; rank < (index + 1) * count && rank < size(); ++rank)
            part |= 1u << lane_of(rank);
        return coalesced_group(part, index, (size() + count - 1) / count);
    }

  private:
    OW_INLINE unsigned lane_of(unsigned rank) const {
        const unsigned first = __builtin_ctz(lanes_), run = lanes_ >> first;
        if ((run & (run + 1)) == 0) return first + rank;
        unsigned left = lanes_;
        while (rank--) left &= left - 1;
        return __builtin_ctz(left);
    }
    OW_INLINE unsigned ranks(unsigned lanes) const {
        unsigned set = 0, rank = 0;
        for (unsigned left = lanes_; left; left &= left - 1)
            set |= (lanes >> __builtin_ctz(left) & 1) << rank++;
        return set;
    }

    unsigned lanes_, meta_rank_, meta_size_;
};

template <unsigned Size, typename Parent = void>
struct thread_block_tile : coalesced_group {
    static_assert(Size && !(Size & (Size - 1)), "a tile's size is a power of two");

    OW_INLINE explicit thread_block_tile(const coalesced_group& lanes) : coalesced_group(lanes) {}
    template <typename Other>
    OW_INLINE thread_block_tile(const thread_block_tile<Size, Other>& other) : coalesced_group(other) {}

    OW_INLINE static unsigned thread_rank() { return ow::emulate::lane() % Size; }
    OW_INLINE static constexpr unsigned num_threads() { return Size; }
    OW_INLINE static constexpr unsigned size() { return Size; }
    template <typename T>
    OW_INLINE T shfl_xor(T value, unsigned bits, OW_HERE) const {
        return shfl(value, thread_rank() ^ bits, place);
    }
};

// A block or a tile, chosen at run time.
class thread_group {
  public:
    OW_INLINE thread_group(const thread_block&) : tile_(0) {}
    OW_INLINE thread_group(const coalesced_group& tile) : tile_(tile) {}

    OW_INLINE void sync(OW_HERE) const { tile_.lanes() ? tile_.sync(place) : thread_block::sync(place); }
    OW_INLINE unsigned thread_rank() const {
        return tile_.lanes() ? tile_.thread_rank() : thread_block::thread_rank();
    }
    OW_INLINE unsigned num_threads() const { return tile_.lanes() ? tile_.size() : thread_block::size(); }
    OW_INLINE unsigned size() const { return num_threads(); }

    OW_INLINE coalesced_group tile(unsigned count) const {
        assert(count && count <= 32 && !(count & (count - 1)));
        if (tile_.lanes()) return tile_.tile(count);
        const unsigned lanes = ~0u >> (32 - count) << (ow::emulate::lane() & -count);
        return coalesced_group(lanes, thread_rank() / count, (size() + count - 1) / count);
    }

  private:
    coalesced_group tile_;
};

// Scratch space for tiles of several warps. It is here so that the other kernels of such a source build.
template <unsigned MaxBlockSize = 1024>
struct block_tile_memory {};

OW_INLINE thread_block this_thread_block() { return {}; }
template <unsigned MaxBlockSize>
OW_INLINE thread_block this_thread_block(block_tile_memory<MaxBlockSize>&) {
    return {};
}
OW_INLINE grid_group this_grid() { return {}; }
OW_INLINE coalesced_group coalesced_threads(OW_HERE) { return coalesced_group(__activemask(place)); }
OW_INLINE coalesced_group tiled_partition(const thread_group& parent, unsigned count) {
    return parent.tile(count);
}

template <unsigned Size, typename Parent>
OW_INLINE thread_block_tile<Size, Parent> tiled_partition(const Parent& parent, OW_HERE) {
    if constexpr (Size > 32) ow::emulate::tile_of_several_warps(place);
    return thread_block_tile<Size, Parent>(thread_group(parent).tile(Size));
}
OW_INLINE thread_block_tile<1> this_thread() { return tiled_partition<1>(thread_block()); }

template <typename Label>
OW_INLINE coalesced_group labeled_partition(const coalesced_group& parent, Label label, OW_HERE) {
    return coalesced_group(__match_any_sync(parent.lanes(), label, place));
}
OW_INLINE coalesced_group binary_partition(const coalesced_group& parent, bool predicate, OW_HERE) {
    return labeled_partition(parent, predicate, place);
}

template <typename Group>
OW_INLINE void sync(const Group& group, OW_HERE) {
    group.sync(place);
}

}  // namespace
}  // namespace cooperative_groups
