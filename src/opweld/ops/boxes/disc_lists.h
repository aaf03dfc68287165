// The grid of grid.h on the CPU, for one cloud. It grows a disc at a time, and is searched eight at a time.
#pragma once

#include <vector>

#include "../neighbours/lanes.h"
#include "grid.h"

namespace boxes {

class DiscLists {
  public:
    // Empty, and fitted to the discs that may be added.
    DiscLists(const Disc* discs, int count)
        : buckets_(count <= kAlwaysScanned ? 1 : 2 << (31 - __builtin_clz(count - 1))),
          grid_(count <= kAlwaysScanned ? -1 : usual_reach(discs, count), buckets_, 0),
          heads_(buckets_ + 1, -1) {
        packs_.reserve(count);
    }

    void add(Disc disc) {
        if (disc.is_nowhere()) return;
        int& head = heads_[grid_.list_of(disc)];
        if (head < 0 || packs_[head].count == lanes::kWidth) {
            packs_.emplace_back().next = head;
            head = int(packs_.size()) - 1;
        }
        Pack& pack = packs_[head];
        pack.x[pack.count] = disc.x, pack.y[pack.count] = disc.y, pack.reach[pack.count] = disc.reach;
        pack.index[pack.count++] = disc.index;
    }

    // Whether `found(index)` holds for a disc that meets this one and is `wanted(index)`. Lists are walked
    // from their newest discs, and left at one that is not wanted: no older one may be.
    template <typename Wanted, typename Found>
    bool any(Disc disc, Wanted wanted, Found found) const {
        if (disc.is_nowhere()) return false;
        const auto is_wanted = [&](const Pack& pack) { return wanted(pack.index[pack.count - 1]); };
        const auto search = [&](const Pack& pack) {
            const lanes::Ints meeting =
                meet(lanes::load(pack.x), lanes::load(pack.y), lanes::load(pack.reach), disc);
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
        float x[lanes::kWidth], y[lanes::kWidth], reach[lanes::kWidth];
        int index[lanes::kWidth];
    };

    static float usual_reach(const Disc* discs, int count) {
        Census census = {};
        for (const Disc* disc = discs; disc < discs + count; ++disc) {
            if (disc->is_nowhere()) continue;
            const int bits = __builtin_bit_cast(int, disc->reach), octave = Census::octave_of(bits);
            ++census.counts[octave];
            census.largest[octave] = higher(census.largest[octave], bits);
        }
        return __builtin_bit_cast(float, census.usual_reach());
    }

    int buckets_;
    Grid grid_;
    std::vector<int> heads_;
    std::vector<Pack> packs_;
};

}  // namespace boxes
