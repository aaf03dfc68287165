// CUB's ways to move items between the threads of a warp or a block.
#pragma once

#include "cub_team.h"

namespace ow::libraries {

// The place in a tile of a thread's i-th item, where each Stripe of neighbouring threads takes turns. A
// stripe of 1 is CUB's blocked arrangement, one of 32 is warp-striped, and one of the whole block is striped.
template <int Stripe, int Items>
OW_BUILTIN int place_of(int rank, int i) {
    return rank / Stripe * Stripe * Items + i * Stripe + rank % Stripe;
}

template <typename Team, typename T, int Items>
class Exchange : public Collective<Team, T[Team::size * Items]> {
    static constexpr int size = Team::size, warp = size < 32 ? size : 32;

  public:
    using Exchange::Collective::Collective;

#define OW_REARRANGE(Name, from, to)                                                                     \
    template <typename Out>                                                                              \
    OW_BUILTIN void Name(const T(&in)[Items], Out(&out)[Items]) {                                        \
        for (int i = 0; i < Items; ++i) this->shared[place_of<from, Items>(this->team.rank, i)] = in[i]; \
        gather<to>(out);                                                                                 \
    }                                                                                                    \
    OW_BUILTIN void Name(T(&items)[Items]) { Name(items, items); }
    OW_REARRANGE(StripedToBlocked, size, 1)
    OW_REARRANGE(BlockedToStriped, 1, size)
    OW_REARRANGE(WarpStripedToBlocked, warp, 1)
    OW_REARRANGE(BlockedToWarpStriped, 1, warp)
#undef OW_REARRANGE

#define OW_SCATTER(Name, to, is_kept)                                                  \
    template <typename Out, typename Rank>                                             \
    OW_BUILTIN void Name(const T(&in)[Items], Out(&out)[Items], Rank(&ranks)[Items]) { \
        for (int i = 0; i < Items; ++i)                                                \
            if (is_kept) this->shared[ranks[i]] = in[i];                               \
        gather<to>(out);                                                               \
    }                                                                                  \
    template <typename Rank>                                                           \
    OW_BUILTIN void Name(T(&items)[Items], Rank(&ranks)[Items]) {                      \
        Name(items, items, ranks);                                                     \
    }
    OW_SCATTER(ScatterToBlocked, 1, true)
    OW_SCATTER(ScatterToStriped, size, true)
    OW_SCATTER(ScatterToStripedGuarded, size, ranks[i] >= 0)
#undef OW_SCATTER

  private:
    template <int Stripe, typename Out>
    OW_BUILTIN void gather(Out (&out)[Items]) {
        this->team.sync();
        for (int i = 0; i < Items; ++i) out[i] = this->shared[place_of<Stripe, Items>(this->team.rank, i)];
        this->team.finish();
    }
};

// Each thread's first and last item, for its neighbours.
template <typename T, int Size>
struct Edges {
    T first[Size], last[Size];
};

template <typename Team, typename T>
class Neighbours : public Collective<Team, Edges<T, Team::size>> {
  public:
    using Neighbours::Collective::Collective;

  protected:
    // Calls visit(i, item, neighbour) with the item before (Side -1) or after (1). At the tile's end the
    // neighbour is `outer`, or else null.
    template <int Side, int Items, typename Visit, typename... Outer>
    OW_BUILTIN void with_neighbours(const T (&in)[Items], Visit visit, const Outer&... outer) {
        T* const edges = Side < 0 ? this->shared.last : this->shared.first;
        const int other = this->team.rank + Side;
        edges[this->team.rank] = in[Side < 0 ? Items - 1 : 0];
        this->team.sync();
        const T* const given[] = {&outer..., nullptr};
        const T* const edge = other >= 0 && other < Team::size ? edges + other : given[0];
        for (int n = 0; n < Items; ++n) {  // in the order that lets `visit` overwrite the item
            const int i = Side < 0 ? Items - 1 - n : n;
            visit(i, in[i], n + 1 < Items ? in + i + Side : edge);
        }
        this->team.finish();
    }
};

}  // namespace ow::libraries

namespace cub {

template <typename T, int Width, int Items, bool TimeSlicing = false, int Height = 1, int Depth = 1,
          int Arch = 0>
using BlockExchange = ow::libraries::Exchange<ow::libraries::Threads<Width, Height, Depth>, T, Items>;

enum WarpExchangeAlgorithm { WARP_EXCHANGE_SMEM, WARP_EXCHANGE_SHUFFLE };

template <typename T, int Items, int Size = 32, int Algorithm = 0>
using WarpExchange = ow::libraries::Exchange<ow::libraries::Lanes<Size>, T, Items>;

template <typename T, int Width, int Height = 1, int Depth = 1, int Arch = 0>
class BlockDiscontinuity : public ow::libraries::Neighbours<ow::libraries::Threads<Width, Height, Depth>, T> {
  public:
    using BlockDiscontinuity::Neighbours::Neighbours;

    template <int Items, typename Flag, typename Op, typename... Outer>
    OW_BUILTIN void FlagHeads(Flag (&heads)[Items], T (&in)[Items], Op op, Outer... before) {
        const auto visit = [&](int i, const T& item, const T* left) {
            heads[i] = left ? differ(op, *left, item, this->team.rank * Items + i) : 1;
        };
        this->template with_neighbours<-1>(in, visit, T(before)...);
    }
    template <int Items, typename Flag, typename Op, typename... Outer>
    OW_BUILTIN void FlagTails(Flag (&tails)[Items], T (&in)[Items], Op op, Outer... after) {
        const auto visit = [&](int i, const T& item, const T* right) {
            tails[i] = right ? differ(op, item, *right, this->team.rank * Items + i + 1) : 1;
        };
        this->template with_neighbours<1>(in, visit, T(after)...);
    }
    template <int Items, typename Flag, typename Op>
    OW_BUILTIN void FlagHeadsAndTails(Flag (&heads)[Items], Flag (&tails)[Items], T (&in)[Items], Op op) {
        FlagHeads(heads, in, op);
        FlagTails(tails, in, op);
    }

  private:
    template <typename Op>
    static OW_BUILTIN auto differ(Op op, const T& a, const T& b, int index_of_b) {
        if constexpr (std::is_invocable_v<Op&, T, T, int>)
            return op(a, b, index_of_b);
        else
            return op(a, b);
    }
};

template <typename T, int Width, int Height = 1, int Depth = 1, int Arch = 0>
class BlockAdjacentDifference
    : public ow::libraries::Neighbours<ow::libraries::Threads<Width, Height, Depth>, T> {
  public:
    using BlockAdjacentDifference::Neighbours::Neighbours;

#define OW_SUBTRACT(Name, side)                                                    \
    template <int Items, typename Out, typename Op, typename... Outer>             \
    OW_BUILTIN void Name(T(&in)[Items], Out(&out)[Items], Op op, Outer... outer) { \
        const auto visit = [&](int i, const T& item, const T* other) {             \
            out[i] = other ? Out(op(item, *other)) : Out(item);                    \
        };                                                                         \
        this->template with_neighbours<side>(in, visit, T(outer)...);              \
    }
    OW_SUBTRACT(SubtractLeft, -1)
    OW_SUBTRACT(SubtractRight, 1)
#undef OW_SUBTRACT
};

}  // namespace cub
