// The grid of grid.h on the CPU, for one cloud. Discs are added one by one, and tested eight at a time.
#pragma once

#include <vector>

#include "../neighbours/lanes.h"
#include "grid.h"

namespace boxes {

class DiscLists {
  public:
    // An empty grid, whose cells are sized for `discs`.
    DiscLists(const Disc* discs, int count)
        : buckets_(count <= kAlwaysScanned ? 1 : 2 << (31 - __builtin_clz(count - 1))),
          grid_(count <= kAlwaysScanned ? -1 : usual_radius(discs, count), buckets_, 0),
          heads_(buckets_ + 1, -1) {
        packs_.reserve(count);
    }

    void add(Disc disc) {
        if (disc.is_empty()) return;
        int& head = heads_[grid_.list_of(disc)];
        if (head < 0 || packs_[head].count == lanes::kWidth) {
            packs_.emplace_back().next = head;
            head = int(packs_.size()) - 1;
        }
        Pack& pack = packs_[head];
        pack.x[pack.count] = disc.x, pack.y[pack.count] = disc.y, pack.radius[pack.count] = disc.radius;
        pack.index[pack.count++] = disc.index;
    }

    // Whether `found(index)` is true for any disc that meets this one and is `wanted(index)`. Each list is
    // walked from its newest disc, and the walk stops at one that is not wanted. So no older disc may be
    // wanted.
    template <typename Wanted, typename Found>
    bool any(Disc disc, Wanted wanted, Found found) const {
        if (disc.is_empty()) return false;
        const auto is_wanted = [&](const Pack& pack) { return wanted(pack.index[pack.count - 1]); };
        const auto search = [&](const Pack& pack) {
            const lanes::Ints meeting =
                meet(lanes::load(pack.x), lanes::load(pack.y), lanes::load(pack.radius), disc);
            for (unsigned bits = lanes::signs(meeting) & lanes::first(pack.count); bits; bits &= bits - 1)
                if (const int index = pack.index[__builtin_ctz(bits)]; wanted(index) && found(index))
                    return true;
            return false;
        };
        if (grid_.is_oversized(disc)) {
            for (auto pack = packs_.rbegin(); pack != packs_.rend(); ++pack)
                if (is_wanted(*pack) && search(*pack)) return true;
            return false;
        }
        int lists[Grid::kAround];
        grid_.lists_around(disc, lists);
        for (int& list : lists) list = list < 0 ? -1 : heads_[list];
        for (const int head : lists)
            for (int at = head; at >= 0 && is_wanted(packs_[at]); at = packs_[at].next)
                if (search(packs_[at])) return true;
        return false;
    }

  private:
    static constexpr int kAlwaysScanned = 128;

    struct Pack {
        int count, next;
        float x[lanes::kWidth], y[lanes::kWidth], radius[lanes::kWidth];
        int index[lanes::kWidth];
    };

    static float usual_radius(const Disc* discs, int count) {
        RadiusHistogram histogram = {};
        for (const Disc* disc = discs; disc < discs + count; ++disc) {
            if (disc->is_empty()) continue;
            const int bits = __builtin_bit_cast(int, disc->radius), octave = RadiusHistogram::octave_of(bits);
            ++histogram.counts[octave];
            histogram.largest[octave] = higher(histogram.largest[octave], bits);
        }
        return __builtin_bit_cast(float, histogram.usual_radius());
    }

    int buckets_;
    Grid grid_;
    std::vector<int> heads_;
    std::vector<Pack> packs_;
};

}  // namespace boxes
