// CUB's loads and stores of a tile. Each thread takes its own items: a CPU gains nothing by transposing.
#pragma once

#include "cub_exchange.h"

namespace ow::libraries {

template <int Stripe, typename From, typename T, int Items>
OW_BUILTIN void load(int rank, From from, T (&items)[Items]) {
    for (int i = 0; i < Items; ++i) items[i] = from[place_of<Stripe, Items>(rank, i)];
}
template <int Stripe, typename From, typename T, int Items, typename... Default>
OW_BUILTIN void load(int rank, From from, T (&items)[Items], int valid, Default... otherwise) {
    for (int i = 0; i < Items; ++i) {
        if (const int place = place_of<Stripe, Items>(rank, i); place < valid)
            items[i] = from[place];
        else
            ((items[i] = otherwise), ...);
    }
}

template <int Stripe, typename To, typename T, int Items, typename... Valid>
OW_BUILTIN void store(int rank, To to, T (&items)[Items], Valid... valid) {
    for (int i = 0; i < Items; ++i)
        if (const int place = place_of<Stripe, Items>(rank, i); ((place < int(valid)) && ...))
            to[place] = items[i];
}

// The order of CUB's own lists.
enum Algorithm { direct, striped, vectorised, transposed, warp_transposed, time_sliced };

template <typename Team, typename T, int Items, int Way>
class Transfer
    : public Collective<Team, std::conditional_t<(Way < transposed), char,
                                                 T[(Way == time_sliced ? 32 : Team::size) * Items]>> {
    static constexpr int stripe = Way == striped ? Team::size : 1;

  public:
    using Transfer::Collective::Collective;

    template <typename From, typename... Guard>
    OW_BUILTIN void Load(From from, T (&items)[Items], Guard... guard) {
        load<stripe>(this->team.rank, from, items, guard...);
        stand_for_transposing();
    }
    template <typename To, typename... Valid>
    OW_BUILTIN void Store(To to, T (&items)[Items], Valid... valid) {
        stand_for_transposing();
        store<stripe>(this->team.rank, to, items, valid...);
    }

  private:
    // Keeps the barrier that a GPU has here. In checked mode it also uses the storage as a GPU would, so that
    // a missing barrier before the next use is found.
    OW_BUILTIN void stand_for_transposing() {
        if constexpr (Way == time_sliced || (Way == transposed && !is_checked)) {
            this->team.sync();
        } else if constexpr (Way >= transposed && is_checked) {
            auto* const bytes = reinterpret_cast<volatile unsigned char*>(this->shared);
            const int rank = this->team.rank, next = Way == transposed ? Team::size - 1 - rank : rank;
            bytes[rank * sizeof(T[Items])] = rank;
            if constexpr (Way == transposed)
                this->team.sync();
            else
                this->team.warp().sync();
            [[maybe_unused]] const unsigned char seen = bytes[next * sizeof(T[Items])];
        }
    }
};

}  // namespace ow::libraries

namespace cub {

#define OW_TRANSFER(Name, NAME, function)                                                                 \
    enum Block##Name##Algorithm{BLOCK_##NAME##_DIRECT,         BLOCK_##NAME##_STRIPED,                    \
                                BLOCK_##NAME##_VECTORIZE,      BLOCK_##NAME##_TRANSPOSE,                  \
                                BLOCK_##NAME##_WARP_TRANSPOSE, BLOCK_##NAME##_WARP_TRANSPOSE_TIMESLICED}; \
    enum Warp##Name##Algorithm{WARP_##NAME##_DIRECT, WARP_##NAME##_STRIPED, WARP_##NAME##_VECTORIZE,      \
                               WARP_##NAME##_TRANSPOSE};                                                  \
    template <typename T, int Width, int Items, Block##Name##Algorithm Way = BLOCK_##NAME##_DIRECT,       \
              int Height = 1, int Depth = 1, int Arch = 0>                                                \
    using Block##Name =                                                                                   \
        ow::libraries::Transfer<ow::libraries::Threads<Width, Height, Depth>, T, Items, Way>;             \
    template <typename T, int Items, Warp##Name##Algorithm Way = WARP_##NAME##_DIRECT, int Size = 32,     \
              int Arch = 0>                                                                               \
    using Warp##Name = ow::libraries::Transfer<ow::libraries::Lanes<Size>, T, Items, Way>;                \
    template <int Size, typename Iterator, typename T, int Items, typename... Guard>                      \
    OW_BUILTIN void Name##DirectStriped(int rank, Iterator tile, T(&items)[Items], Guard... guard) {      \
        ow::libraries::function<Size>(rank, tile, items, guard...);                                       \
    }                                                                                                     \
    OW_DIRECT(Name, Blocked, 1) OW_DIRECT(Name, BlockedVectorized, 1) OW_DIRECT(Name, WarpStriped, 32)
#define OW_DIRECT(Name, Arrangement, stripe)                                                               \
    template <typename Iterator, typename T, int Items, typename... Guard>                                 \
    OW_BUILTIN void Name##Direct##Arrangement(int rank, Iterator tile, T(&items)[Items], Guard... guard) { \
        Name##DirectStriped<stripe>(rank, tile, items, guard...);                                          \
    }
OW_TRANSFER(Load, LOAD, load)
OW_TRANSFER(Store, STORE, store)
#undef OW_DIRECT
#undef OW_TRANSFER

}  // namespace cub
