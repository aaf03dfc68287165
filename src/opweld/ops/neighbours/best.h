// The nearest points found so far for eight queries, one per lane. Distances are kept as their bits, which
// sort in the same order.
#pragma once

#include <algorithm>
#include <vector>

#include "lanes.h"

namespace nearest {

using lanes::Floats;
using lanes::Ints;

constexpr float kFar = __builtin_inff();
constexpr int kFarBits = 0x7f800000;

// A true comparison is -1, so a lower index takes one off the distance and wins the tie.
inline Ints beats(Ints distance, Ints index, Ints other_distance, Ints other_index) {
    return distance + (index < other_index) < other_distance;
}

// Keeps k neighbours in order, for k up to K. The first K - k places hold keys that nothing beats.
template <int K>
class Best {
  public:
    void start(int k) {
        for (int j = 0; j < K; ++j) {
            distance_[j] = Ints{} + (j < K - k ? -1 : kFarBits);
            index_[j] = Ints{} - 1;
        }
    }

    // What a point must beat to get in.
    Ints cutoff() const { return distance_[K - 1]; }
    Ints cutoff_index() const { return index_[K - 1]; }

    void offer(Ints d, Ints i) {
        Ints here = beats(d, i, distance_[K - 1], index_[K - 1]);
#pragma GCC unroll 64
        for (int j = K - 1; j > 0; --j) {
            const Ints before = beats(d, i, distance_[j - 1], index_[j - 1]);
            index_[j] = before ? index_[j - 1] : here ? i : index_[j];
            distance_[j] = lanes::max(distance_[j - 1], lanes::min(distance_[j], d));
            here = before;
        }
        index_[0] = here ? i : index_[0];
        distance_[0] = lanes::min(distance_[0], d);
    }

    // An absent neighbour's index is -1.
    void write(int lane, int k, float* dist2, int* idx) const {
        for (int j = 0; j < k; ++j) {
            dist2[j] = Floats(distance_[K - k + j])[lane];
            idx[j] = index_[K - k + j][lane];
        }
    }

  private:
    Ints distance_[K], index_[K];
};

// For any k. Each lane collects the points that beat its cutoff. When it has 1.5 k, it keeps the best k.
template <>
class Best<0> {
  public:
    void start(int k) {
        k_ = k;
        cutoff_ = Ints{} + kFarBits;
        cutoff_index_ = Ints{} - 1;
        for (std::vector<uint64_t>& keys : keys_) keys.clear();
    }

    Ints cutoff() const { return cutoff_; }
    Ints cutoff_index() const { return cutoff_index_; }

    void offer(Ints d, Ints i) {
        for (unsigned left = lanes::signs(beats(d, i, cutoff_, cutoff_index_)); left; left &= left - 1) {
            const int lane = __builtin_ctz(left);
            keys_[lane].push_back(uint64_t(d[lane]) << 32 | i[lane]);
            if (keys_[lane].size() == k_ + k_ / 2) trim(lane);
        }
    }

    void write(int lane, int k, float* dist2, int* idx) {
        std::vector<uint64_t>& keys = keys_[lane];
        if (keys.size() > k_) trim(lane);
        std::sort(keys.begin(), keys.end());
        for (size_t j = 0; j < size_t(k); ++j) {
            const uint64_t key = j < keys.size() ? keys[j] : uint64_t(kFarBits) << 32 | ~0u;
            const int bits = int(key >> 32);
            __builtin_memcpy(dist2 + j, &bits, sizeof bits);
            idx[j] = int(key);
        }
    }

  private:
    void trim(int lane) {
        std::vector<uint64_t>& keys = keys_[lane];
        std::nth_element(keys.begin(), keys.begin() + (k_ - 1), keys.end());
        keys.resize(k_);
        cutoff_[lane] = int(keys.back() >> 32);
        cutoff_index_[lane] = int(keys.back());
    }

    Ints cutoff_, cutoff_index_;
    size_t k_;
    std::vector<uint64_t> keys_[lanes::kWidth];
};

}  // namespace nearest
