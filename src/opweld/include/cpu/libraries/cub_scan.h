// CUB's scans over a warp and a block.
#pragma once

#include "cub_team.h"

namespace ow::libraries {

// Drops an overload unless Op combines two of T. That tells an operator from a first value.
template <typename Op, typename T>
using IfCombines = std::enable_if_t<std::is_invocable_v<Op&, T&, T&>>;

template <typename T, int Size>
struct ScanTotals {
    T of_warp[(Size + 31) / 32], prefix;
};

}  // namespace ow::libraries

namespace cub {

template <typename T, int Size = 32, int Arch = 0>
class WarpScan : public ow::libraries::Collective<ow::libraries::Lanes<Size>, NullType> {
  public:
    using WarpScan::Collective::Collective;

    OW_BUILTIN T Broadcast(T value, unsigned lane) { return this->team.from(lane, value); }

    template <typename Op>
    OW_BUILTIN void InclusiveScan(T value, T& out, Op op) {
        out = this->team.scan(value, op);
    }
    template <typename Op>
    OW_BUILTIN void InclusiveScan(T value, T& out, Op op, T& total) {
        InclusiveScan(value, out, op);
        total = Broadcast(out, Size - 1);
    }
    template <typename Op, typename... Total, typename = ow::libraries::IfCombines<Op, T>>
    OW_BUILTIN void InclusiveScan(T value, T& out, T first, Op op, Total&... total) {
        InclusiveScan(value, out, op, total...);
        out = op(first, out);
    }

    template <typename Op, typename... Total, typename = ow::libraries::IfCombines<Op, T>>
    OW_BUILTIN void ExclusiveScan(T value, T& out, Op op, Total&... total) {
        InclusiveScan(value, value, op, total...);
        out = this->team.previous(value);
    }
    template <typename Op, typename... Total, typename = ow::libraries::IfCombines<Op, T>>
    OW_BUILTIN void ExclusiveScan(T value, T& out, T first, Op op, Total&... total) {
        ExclusiveScan(value, value, op, total...);
        out = this->team.rank ? T(op(first, value)) : first;
    }

    template <typename Op>
    OW_BUILTIN void Scan(T value, T& inclusive, T& exclusive, Op op) {
        InclusiveScan(value, inclusive, op);
        exclusive = this->team.previous(inclusive);
    }
    template <typename Op>
    OW_BUILTIN void Scan(T value, T& inclusive, T& exclusive, T first, Op op) {
        InclusiveScan(value, inclusive, first, op);
        exclusive = this->team.previous(inclusive);
        if (this->team.rank == 0) exclusive = first;
    }

    template <typename... Total>
    OW_BUILTIN void InclusiveSum(T value, T& out, Total&... total) {
        InclusiveScan(value, out, Sum(), total...);
    }
    template <typename... Total>
    OW_BUILTIN void ExclusiveSum(T value, T& out, Total&... total) {
        ExclusiveScan(value, out, T{}, Sum(), total...);
    }
};

enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

// `in` and `out` are single values or arrays. The last argument, if any, either takes the block's total or is
// a callback, which the first warp calls with that total for the value to start from.
template <typename T, int Width, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int Height = 1, int Depth = 1,
          int Arch = 0>
class BlockScan : public ow::libraries::Collective<ow::libraries::Threads<Width, Height, Depth>,
                                                   ow::libraries::ScanTotals<T, Width * Height * Depth>> {
  public:
    using BlockScan::Collective::Collective;

#define OW_SCAN(Name, is_inclusive)                                                     \
    template <typename In, typename Out, typename Op, typename... Last,                 \
              typename = ow::libraries::IfCombines<Op, T>>                              \
    OW_BUILTIN void Name##Scan(const In& in, Out& out, Op op, Last&... last) {          \
        scan<is_inclusive, false>(in, out, nullptr, op, last...);                       \
    }                                                                                   \
    template <typename In, typename Out, typename Op, typename... Last,                 \
              typename = ow::libraries::IfCombines<Op, T>>                              \
    OW_BUILTIN void Name##Scan(const In& in, Out& out, T first, Op op, Last&... last) { \
        scan<is_inclusive, true>(in, out, &first, op, last...);                         \
    }
    OW_SCAN(Inclusive, true)
    OW_SCAN(Exclusive, false)
#undef OW_SCAN

    template <typename In, typename Out, typename... Last>
    OW_BUILTIN void InclusiveSum(const In& in, Out& out, Last&... last) {
        InclusiveScan(in, out, Sum(), last...);
    }
    template <typename In, typename Out, typename... Last>
    OW_BUILTIN void ExclusiveSum(const In& in, Out& out, Last&... last) {
        ExclusiveScan(in, out, T{}, Sum(), last...);
    }

  private:
    template <bool IsInclusive, bool HasFirst, typename In, typename Op, typename... Last>
    OW_BUILTIN void scan(const In& in, T& out, const T* first, Op op, Last&... last) {
        T items[1] = {T(in)};
        scan<IsInclusive, HasFirst>(items, items, first, op, last...);
        out = items[0];
    }

    template <bool IsInclusive, bool HasFirst, int Items, typename Op, typename... Last>
    OW_BUILTIN void scan(const T (&in)[Items], T (&out)[Items], const T* first, Op op, Last&... last) {
        constexpr bool has_callback = (!std::is_same_v<Last, T> || ...);
        const auto warp = this->team.warp();
        const int rank = this->team.rank;
        const T inclusive = warp.scan(ThreadReduce(in, op), op);
        T before = warp.previous(inclusive);
        if (warp.rank == warp.present - 1) this->shared.of_warp[rank / 32] = inclusive;
        this->team.sync();

        T total = this->shared.of_warp[0];
        for (int other = 1; other < this->team.warps; ++other) {
            if (other == rank / 32) before = warp.rank ? T(op(total, before)) : total;
            total = op(total, this->shared.of_warp[other]);
        }
        if constexpr (has_callback) {
            if (rank < 32) {
                const T prefix = (last(total), ...);
                if (rank == 0) this->shared.prefix = prefix;
            }
            this->team.sync();
            first = &this->shared.prefix;
        } else {
            ((last = total), ...);
        }
        if constexpr (HasFirst || has_callback) before = rank ? T(op(*first, before)) : *first;
        // One warp needs no barrier before it scans again.
        this->team.warps > 1 ? this->team.finish() : warp.sync();

        for (int i = 0; i < Items; ++i) {
            const T after = HasFirst || has_callback || rank || i ? T(op(before, in[i])) : in[i];
            out[i] = IsInclusive ? after : before;
            before = after;
        }
    }
};

}  // namespace cub
