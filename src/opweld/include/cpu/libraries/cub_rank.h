// CUB's ranking of a block's keys by one digit, for kernels that write their own radix sort.
#pragma once

#include "cub_team.h"

namespace ow::libraries {

// Each Group of threads, one or a warp, counts its own keys. Its keys come before the next group's.
template <typename Team, int Bits, bool Descending, int Group>
class RadixRank : public Collective<Team, unsigned short[1 << Bits][(Team::size + Group - 1) / Group]> {
    static constexpr int digits = 1 << Bits;

  public:
    using RadixRank::Collective::Collective;

    template <typename Key, int Items, typename Extractor>
    OW_BUILTIN void RankKeys(Key (&keys)[Items], int (&ranks)[Items], Extractor extractor) {
        static_assert(Team::size * Items < 65536, "a tile to rank has fewer than 65,536 keys");
        const int group = this->team.rank / Group;
        if (this->team.rank % Group == 0)
            for (auto& counts : this->shared) counts[group] = 0;
        unsigned short* counts[Items];
        for (int i = 0; i < Items; ++i) {
            const int digit = extractor.Digit(keys[i]);
            counts[i] = &this->shared[Descending ? digits - 1 - digit : digit][group];
            ranks[i] = count(*counts[i], digit);
        }
        this->team.sync();
        if (unsigned short total = 0; this->team.rank == 0)
            for (auto& of_digit : this->shared)
                for (auto& count : of_digit) total += count, count = total - count;
        this->team.sync();
        for (int i = 0; i < Items; ++i) ranks[i] += *counts[i];
        this->team.finish();
    }

  private:
    // Returns how many of the group's keys with this digit come earlier.
    OW_BUILTIN int count(unsigned short& seen, int digit) {
        if constexpr (Group == 1) {
            return seen++;
        } else {
            const auto warp = this->team.warp();
            const unsigned peers = __match_any_sync(warp.mask, digit);
            const int earlier = seen + __builtin_popcount(peers & cub::LaneMaskLt());
            warp.sync();
            if (!(peers & cub::LaneMaskGt())) seen = earlier + 1;
            return earlier;
        }
    }
};

}  // namespace ow::libraries

namespace cub {

template <typename Key>
struct BFEDigitExtractor {
    static_assert(std::is_integral_v<Key>, "on the CPU cub::BFEDigitExtractor takes integers");
    unsigned begin, bits;

    constexpr explicit BFEDigitExtractor(unsigned begin = 0, unsigned bits = 0) : begin(begin), bits(bits) {}
    constexpr unsigned Digit(std::make_unsigned_t<Key> key) const {
        return key >> begin & ((1ull << bits) - 1);
    }
};

// Keys are in the blocked arrangement.
template <int Width, int Bits, bool Descending, bool Memoize = true, int ScanAlgorithm = 0, int Banks = 0,
          int Height = 1, int Depth = 1>
using BlockRadixRank =
    ow::libraries::RadixRank<ow::libraries::Threads<Width, Height, Depth>, Bits, Descending, 1>;

// Keys are in the warp-striped arrangement.
template <int Width, int Bits, bool Descending, int ScanAlgorithm = 0, int Height = 1, int Depth = 1>
using BlockRadixRankMatch =
    ow::libraries::RadixRank<ow::libraries::Threads<Width, Height, Depth>, Bits, Descending, 32>;

}  // namespace cub
