// The nearest points to one query so far, in order, across the lanes of a warp.
#pragma once

#include "../warp.h"
#include "key.h"

// The longest list. A larger k takes several passes, each of which starts where the last one ended.
constexpr int kMostRows = 8;

// Lane l holds ranks l, 32 + l, and so on.
template <int Rows>
class Shortlist {
  public:
    static constexpr int kCapacity = 32 * Rows;

    // Starts the pass for ranks `done` to k. A later pass needs the same object, which knows the last key.
    __device__ __forceinline__ void start(int done, int k) {
        if constexpr (Rows == kMostRows) floor_ = done ? cutoff_.bits() + 1 : 0;
        wanted_ = min(k - done, kCapacity);
        cutoff_ = Key::none();
#pragma unroll
        for (int row = 0; row < Rows; ++row) keys_[row] = Key::none();
    }

    // What a key must be less than to get in.
    __device__ __forceinline__ Key cutoff() const { return cutoff_; }

    // Each lane offers a key.
    __device__ __forceinline__ void offer(Key key) {
        constexpr int kWorthSorting = Rows == 1 ? 11 : 9;
        bool enters = key < cutoff_;
        if constexpr (Rows == kMostRows) enters = enters && key.bits() >= floor_;
        unsigned entering = __ballot_sync(kAll, enters);
        if (!entering) return;
        if (__popc(entering) >= kWorthSorting) {
            merge(enters ? key : Key::none());
        } else {
            do {
                const int lane = 31 - __clz(entering);
                entering ^= 1u << lane;
                insert(from_lane(key, lane));
            } while (entering);
        }
        Key last = keys_[0];
#pragma unroll
        for (int row = 1; row < Rows; ++row) {
            if (wanted_ > 32 * row) last = keys_[row];
        }
        cutoff_ = from_lane(last, (wanted_ - 1) % 32);
    }

    __device__ __forceinline__ void write(float* dist2, int* idx) const {
#pragma unroll
        for (int row = 0; row < Rows; ++row) {
            const int rank = 32 * row + lane_id();
            if (rank >= wanted_) return;
            dist2[rank] = __uint_as_float(keys_[row].distance);
            idx[rank] = keys_[row].exists() ? int(keys_[row].index) : -1;
        }
    }

  private:
    __device__ __forceinline__ static Key from_lane(Key key, int lane) {
        return {__shfl_sync(kAll, key.index, lane), __shfl_sync(kAll, key.distance, lane)};
    }

    // One step of a sorting network: of two lanes that differ by `partner`, the one with `bit` gets the
    // greater key.
    __device__ __forceinline__ static Key exchanged(Key key, int partner, int bit) {
        const Key other = {__shfl_xor_sync(kAll, key.index, partner),
                           __shfl_xor_sync(kAll, key.distance, partner)};
        return (other < key) != bool(lane_id() & bit) ? other : key;
    }

    // Sorts each run of `width` lanes, whose keys are bitonic: they rise and then fall.
    __device__ __forceinline__ static Key bitonic_merged(Key key, int width) {
#pragma unroll
        for (int step = width / 2; step > 0; step /= 2) key = exchanged(key, step, step);
        return key;
    }

    __device__ __forceinline__ void insert(Key key) {
        Key carried;  // the last key of the row above
#pragma unroll
        for (int row = 0; row < Rows; ++row) {
            const Key rotated = from_lane(keys_[row], (lane_id() + 31) % 32);
            const Key before = row == 0 || lane_id() ? rotated : carried;
            const bool shifts = (key < before) & (row > 0 || lane_id());
            if (key < keys_[row]) keys_[row] = shifts ? before : key;
            carried = rotated;
        }
    }

    // A bitonic sort of the new keys. Each row then keeps the lesser half, and hands on the greater.
    __device__ __forceinline__ void merge(Key key) {
#pragma unroll
        for (int width = 1; width < 32; width *= 2)
            key = bitonic_merged(exchanged(key, 2 * width - 1, width), width);
        if (!__any_sync(kAll, keys_[0].exists())) {
            keys_[0] = key;
            return;
        }
#pragma unroll
        for (int row = 0; row < Rows; ++row) {
            const Key reversed = from_lane(key, 31 - lane_id()), own = keys_[row];
            if (Rows > 1 && !__any_sync(kAll, reversed < own)) continue;
            keys_[row] = bitonic_merged(reversed < own ? reversed : own, 32);
            if (row + 1 < Rows) key = bitonic_merged(reversed < own ? own : reversed, 32);
        }
    }

    Key keys_[Rows], cutoff_;
    uint64_t floor_;
    int wanted_;
};
