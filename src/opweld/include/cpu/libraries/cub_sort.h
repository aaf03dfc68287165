// CUB's sorts over a warp and a block. All are stable. One thread sorts, as threads take turns anyway.
#pragma once

#include "cub_exchange.h"
#include "radix_key.h"

namespace ow::libraries {

// Heapsort: it needs no extra memory and no recursion.
template <typename Index, typename Precedes>
inline void sort_indices(Index* order, int count, Precedes precedes) {
    for (int start = count / 2, end = count; end > 1;) {
        int hole = start ? --start : --end;
        const Index moved = order[hole];
        if (hole == end) order[end] = order[0], hole = 0;
        for (int child; (child = 2 * hole + 1) < end; hole = child) {
            child += child + 1 < end && precedes(order[child], order[child + 1]);
            if (!precedes(moved, order[child])) break;
            order[hole] = order[child];
        }
        order[hole] = moved;
    }
}

template <typename Key, typename Value, int Count>
struct SortedTile {
    static_assert(Count <= 65536, "a tile to sort has at most 65,536 items");
    union {
        Key keys[Count];
        Value values[Count];
    };
    unsigned short order[Count];
};

template <typename Team, typename Key, int Items, typename Value>
class TileSort : public Collective<Team, SortedTile<Key, Value, Team::size * Items>> {
  public:
    using TileSort::Collective::Collective;

  protected:
    template <int Stripe, typename Less, typename... Values>
    OW_BUILTIN void sort(Less less, int valid, Key (&keys)[Items], Values&... values) {
        auto& tile = this->shared;
        const int first = this->team.rank * Items;
        for (int i = 0; i < Items; ++i) tile.keys[first + i] = keys[i], tile.order[first + i] = first + i;
        this->team.sync();
        if (first == 0)
            sort_indices(
                tile.order, valid < Team::size * Items ? valid : Team::size * Items, [&](int a, int b) {
                    return a < b ? !less(tile.keys[b], tile.keys[a]) : less(tile.keys[a], tile.keys[b]);
                });
        take<Stripe>(tile.keys, keys);
        if constexpr (sizeof...(values) > 0) {
            this->team.sync();
            for (int i = 0; i < Items; ++i) ((tile.values[first + i] = values[i]), ...);
            take<Stripe>(tile.values, values...);
        }
        this->team.finish();
    }

  private:
    template <int Stripe, typename T>
    OW_BUILTIN void take(const T* all, T (&own)[Items]) {
        this->team.sync();
        for (int i = 0; i < Items; ++i)
            own[i] = all[this->shared.order[place_of<Stripe, Items>(this->team.rank, i)]];
    }
};

template <typename Team, typename Key, int Items, typename Value>
class MergeSort : public TileSort<Team, Key, Items, Value> {
  public:
    using MergeSort::TileSort::TileSort;

#define OW_SORT(Name)                                                                                 \
    template <typename Less>                                                                          \
    OW_BUILTIN void Name(Key(&keys)[Items], Less less, int valid = Team::size * Items, Key = Key()) { \
        this->template sort<1>(less, valid, keys);                                                    \
    }                                                                                                 \
    template <typename Less>                                                                          \
    OW_BUILTIN void Name(Key(&keys)[Items], Value(&values)[Items], Less less,                         \
                         int valid = Team::size * Items, Key = Key()) {                               \
        this->template sort<1>(less, valid, keys, values);                                            \
    }
    OW_SORT(Sort)
    OW_SORT(StableSort)
#undef OW_SORT
};

}  // namespace ow::libraries

namespace cub {

template <typename Key, int Width, int Items, typename Value = NullType, int Height = 1, int Depth = 1>
using BlockMergeSort =
    ow::libraries::MergeSort<ow::libraries::Threads<Width, Height, Depth>, Key, Items, Value>;

template <typename Key, int Items, int Size = 32, typename Value = NullType, int Arch = 0>
using WarpMergeSort = ow::libraries::MergeSort<ow::libraries::Lanes<Size>, Key, Items, Value>;

template <typename Key, int Width, int Items, typename Value = NullType, int RadixBits = 4,
          bool Memoize = true, int ScanAlgorithm = 0, int Banks = 0, int Height = 1, int Depth = 1,
          int Arch = 0>
class BlockRadixSort
    : public ow::libraries::TileSort<ow::libraries::Threads<Width, Height, Depth>, Key, Items, Value> {
    static constexpr int size = Width * Height * Depth;

    static OW_BUILTIN auto by_bits(bool descending, int begin, int end) {
        return [=](const Key& a, const Key& b) {
            return ow::libraries::radix_key(a, descending, begin, end) <
                   ow::libraries::radix_key(b, descending, begin, end);
        };
    }

  public:
    using BlockRadixSort::TileSort::TileSort;

#define OW_SORT(Name, descending, stripe)                                                         \
    OW_BUILTIN void Name(Key(&keys)[Items], int begin = 0, int end = 8 * sizeof(Key)) {           \
        this->template sort<stripe>(by_bits(descending, begin, end), size * Items, keys);         \
    }                                                                                             \
    OW_BUILTIN void Name(Key(&keys)[Items], Value(&values)[Items], int begin = 0,                 \
                         int end = 8 * sizeof(Key)) {                                             \
        this->template sort<stripe>(by_bits(descending, begin, end), size * Items, keys, values); \
    }
    OW_SORT(Sort, false, 1)
    OW_SORT(SortDescending, true, 1)
    OW_SORT(SortBlockedToStriped, false, size)
    OW_SORT(SortDescendingBlockedToStriped, true, size)
#undef OW_SORT
};

}  // namespace cub
