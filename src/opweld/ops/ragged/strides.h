// Wide items on a GPU. The lanes of a warp lie across an item, so loads are coalesced, and each lane has a
// batch of N items in flight.
#pragma once

#include "teams.h"

namespace ragged {

constexpr int kItemsPerLane = 24;  // a team grows if its lanes would each get more items of a typical row

template <typename T, int K, int V, int N>
struct Strides : Columns<T, K, V, N> {
    using Base = Columns<T, K, V, N>;
    using Item = typename Base::Item;
    using Batch = typename Base::Batch;

    template <bool IsBlock>
    __device__ __forceinline__ int rounds(const Piece& piece, Team<IsBlock> team) const {
        return (max(piece.count - 1, 0) >> (__ffs(N * team.size) - 1)) + 1;
    }

    template <bool IsBlock>
    __device__ __forceinline__ void load(Batch& batch, const Piece& piece, Team<IsBlock> team, int round,
                                         int) const {
        const int at = team.rank + round * N * team.size;
        const int64_t first = piece.first + piece.from + at;
        const int left = this->active ? piece.count - at : 0;
        const Item *x = this->x + first * this->width, *y = this->y + first * this->width;
        const int64_t stride = int64_t(team.size) * this->width;
        batch.valid = 0;
#pragma unroll
        for (int i = 0; i < N; ++i, x += stride, y += stride) {
            const bool valid = i * team.size < left;
            batch.x[i] = batch.y[i] = Base::filler();
            if (Base::R::kReadsX && valid) batch.x[i] = *x;
            if (Base::R::kReadsY && valid) batch.y[i] = *y;
            batch.valid |= valid << i;
        }
    }

    template <bool IsBlock>
    __device__ __forceinline__ void store(const Batch& batch, const Piece& piece, Team<IsBlock> team,
                                          int round) const {
        const int at = team.rank + round * N * team.size, left = this->active ? piece.count - at : 0;
        Item* to = this->out + (piece.first + piece.from + at) * this->width;
        const int64_t stride = int64_t(team.size) * this->width;
#pragma unroll
        for (int i = 0; i < N; ++i, to += stride)
            if (i * team.size < left) *to = batch.x[i];
    }

    // A warp does the rows from `row` on that start before step `limit`, 32 at a time, in teams sized for
    // their mean length. If the last row is longer than `longest`, it is left undone and returned; otherwise
    // this returns -1.
    __device__ __forceinline__ int64_t warp_rows(const Path& path, int64_t row, int64_t limit, int longest,
                                                 int column_bits) const {
        const int lane = threadIdx.x % 32;
        const Team<false> all = {lane >> column_bits, 32 >> column_bits, column_bits};
        const auto offset = [&](int ahead) { return path.offsets[min(row + lane + ahead, path.rows)]; };
        for (int64_t next_first = offset(0), next_stop = offset(1);; row += 32) {
            const int64_t first = next_first, length = next_stop - first;
            next_first = offset(32), next_stop = offset(33);
            const bool is_mine = row + lane < path.rows && first + row + lane < limit;
            const int rows = __popc(__ballot_sync(kAll, is_mine && length <= longest));
            const bool leaves_one = __any_sync(kAll, is_mine && length > longest);
            const int64_t origin = __shfl_sync(kAll, first, 0);
            const int begin = int(first - origin), count = lane < rows ? int(length) : 0;

            const int items = __shfl_sync(kAll, begin + count, rows - 1);
            int bits = column_bits;
            while (bits < 5 && (kItemsPerLane * rows << (bits - column_bits) < items || rows << bits <= 16))
                ++bits;
            const Team<false> few = {(lane & ((1 << bits) - 1)) >> column_bits, 1 << (bits - column_bits),
                                     column_bits};
            const int most = bits < 5 ? 4 * kItemsPerLane * few.size : longest;
            for (int base = 0; base < rows; base += 32 >> bits) {
                const int mine = base + (lane >> bits), its_count = __shfl_sync(kAll, count, mine);
                const int kept = its_count <= most ? its_count : 0;
                const Piece piece = {row + mine, origin + __shfl_sync(kAll, begin, mine), kept, 0, kept};
                whole(*this, piece, few, mine < rows && its_count <= most);
            }
            for (unsigned left = __ballot_sync(kAll, count > most); left; left &= left - 1) {
                const int which = __ffs(left) - 1, its_count = __shfl_sync(kAll, count, which);
                whole(*this, {row + which, origin + __shfl_sync(kAll, begin, which), its_count, 0, its_count},
                      all);
            }
            if (rows < 32) return leaves_one ? row + rows : -1;
        }
    }
};

}  // namespace ragged
