// Decides which of the highest keys are certain to be samples. There is a selector for a single block, and
// one for a team.
//
// In each round, `open` makes the shortlist and returns the largest distance in the whole cloud. After that,
// `top` gives the highest key and `contenders` the number of keys that might be accepted. `close` accepts the
// samples. After the last round, `sync` may be called once to make the whole result visible to every block.
#pragma once

#include "block.h"

namespace sampling {

// For a single block. Each warp holds the whole shortlist, and tests some of the entries against it.
template <typename Block>
struct BlockSelector {
    static constexpr int kInLane = Block::kInLane, kWarps = Block::kWarps, kCountingLanes = 4, kAtOnce = 3;
    Block& block;
    Key keys[kInLane];

    __device__ __forceinline__ int slots() const { return Block::kListed; }

    __device__ __forceinline__ int open(int top, int) {
        block.prepare_chains();
        block.shortlist(top);
        block.hold_keys(keys);
        return block.own_top;
    }

    __device__ __forceinline__ Key top() const {
        Key best = 0;
#pragma unroll
        for (int i = 0; i < kInLane; ++i) best = keys[i] > best ? keys[i] : best;
        return warp_max(best);
    }

    __device__ __forceinline__ int contenders() const { return block.listed; }

    __device__ __forceinline__ void close(Key least) {
        auto& shared = block.shared;
        const int last = block.listed - 1;
        Point held[kInLane];
#pragma unroll
        for (int i = 0; i < kInLane; ++i)
            held[i] = point_of(shared.listed_point[min(block.lane + 32 * i, last)]);
        const Key own_key = shared.listed_key[min(block.entry(), last)];
        const float4 own = shared.listed_point[min(block.entry(), last)];
        bool free = false;
#pragma unroll 1
        for (int first = block.warp; first <= last; first += kAtOnce * kWarps) {
#pragma unroll
            for (int j = 0; j < kAtOnce; ++j) {
                const int e = first + j * kWarps;
                const Key key = shared.listed_key[min(e, last)];
                const Point p = point_of(shared.listed_point[min(e, last)]);
                bool blocks = false;
#pragma unroll
                for (int i = 0; i < kInLane; ++i)
                    blocks |= (keys[i] > key) & (clouds::squared_distance(p, held[i]) < distance_of(keys[i]));
                free |= !__ballot_sync(kAll, blocks) & (e == block.entry());
            }
        }
        if (free && block.entry() <= last && own_key >= least && block.pickable(own_key))
            block.accept(point_of(own), own_key, __float_as_int(own.w));
    }

    __device__ __forceinline__ void sync() const { __syncthreads(); }
};

// For a team. Each block writes its NOMINEES highest keys to a board in global memory, tests them against
// those of all blocks, and writes a verdict that says which of them are blocked. The last nominee is a
// cutoff: the block's unreported points could be anywhere, so it blocks every lower key. One copy of the
// board is enough, because no block writes its nominees before it has read all verdicts, nor its verdict
// before it has read all nominees.
template <typename Block, int NOMINEES>
struct TeamSelector {
    static constexpr int kThreads = Block::kThreads, kHeld = (Block::kSlots + kThreads - 1) / kThreads;
    static constexpr int kCountingLanes = NOMINEES == 32 ? 8 : 32;
    static constexpr int kBoardWords = 3 * NOMINEES + 4;  // per block; the verdict has its own sector
    static constexpr unsigned kParity = 1u << 31;

    struct alignas(16) Shared {
        float4 nominee[NOMINEES];  // best first; `w` is the local index
        Key nominee_key[NOMINEES];
        Key warp_top[Block::kWarps];
        unsigned blocked;
        int top, cutoff;
    };

    Block& block;
    Shared& shared;
    uint64_t* board;
    unsigned parity;
    Point held[kHeld];  // thread t holds the team's nominees t, t + kThreads, ...
    Key keys[kHeld];

    __device__ __forceinline__ int slots() const { return block.size * NOMINEES; }
    __device__ __forceinline__ int owner(int h) const { return (threadIdx.x + h * kThreads) / NOMINEES; }
    __device__ __forceinline__ uint64_t* board_of(int member) const { return board + member * kBoardWords; }
    __device__ __forceinline__ bool is_stale(uint64_t word) const {
        return (unsigned(word >> 32) ^ parity) & kParity;
    }
    __device__ __forceinline__ uint64_t word(unsigned high, unsigned low) const {
        return uint64_t(high | parity) << 32 | low;
    }

    __device__ __forceinline__ void nominate() {
        // If the shortlist has fewer than NOMINEES entries, its threshold is the cutoff.
        const int entry = block.entry();
        const bool real = entry < block.listed;
        Key key = real                    ? block.shared.listed_key[entry]
                  : entry == block.listed ? Key(block.level) << 32 | kCutoff
                                          : 0;
        const float4 p = real ? block.shared.listed_point[entry] : make_float4(0, 0, 0, 0);
        const int counted = block.place_of_entry(), place = real ? counted : entry;
        if (place >= NOMINEES) return;
        if (place == NOMINEES - 1) key |= kCutoff;
        uint64_t* to = board_of(block.member) + place;
        store_relaxed(to, word(key >> 32, __float_as_uint(p.x)));
        store_relaxed(to + NOMINEES, word(key, __float_as_uint(p.y)));
        store_relaxed(to + 2 * NOMINEES, word(0, __float_as_uint(p.z)));
        shared.nominee[place] = p, shared.nominee_key[place] = key;
    }

    __device__ __forceinline__ void receive() {
        uint64_t words[kHeld][3];
        bool stale[kHeld], any;
#pragma unroll
        for (int h = 0; h < kHeld; ++h)
            words[h][0] = words[h][1] = words[h][2] = 0, stale[h] = owner(h) < block.size;
        do {
            let_others_run();
#pragma unroll
            for (int h = 0; h < kHeld; ++h) {
#pragma unroll
                for (int w = 0; w < 3; ++w) {
                    if (stale[h])
                        words[h][w] =
                            load_relaxed(board_of(owner(h)) + w * NOMINEES + threadIdx.x % NOMINEES);
                }
            }
            any = false;
#pragma unroll
            for (int h = 0; h < kHeld; ++h)
                any |= stale[h] &= is_stale(words[h][0]) | is_stale(words[h][1]) | is_stale(words[h][2]);
        } while (any);
        __syncwarp();
#pragma unroll
        for (int h = 0; h < kHeld; ++h) {
            held[h] = {__uint_as_float(words[h][0]), __uint_as_float(words[h][1]),
                       __uint_as_float(words[h][2])};
            keys[h] =
                Key(unsigned(words[h][0] >> 32) & ~kParity) << 32 | (unsigned(words[h][1] >> 32) & ~kParity);
        }
    }

    // A bit for each of the block's nominees that is blocked by one of this thread's first N `held` points.
    // The best nominee has the highest bit.
    template <int N>
    __device__ __forceinline__ unsigned blocked_by_held() const {
        unsigned near[N] = {}, blocked = 0;
#pragma unroll
        for (int i = 0; i < NOMINEES; ++i) {
            const Point p = point_of(shared.nominee[i]);
#pragma unroll
            for (int h = 0; h < N; ++h) {
                near[h] = __funnelshift_l(
                    __float_as_uint(clouds::squared_distance(p, held[h]) - distance_of(keys[h])), near[h], 1);
            }
        }
#pragma unroll
        for (int h = 0; h < N; ++h) {
            int not_lower = 0;
#pragma unroll
            for (int step = NOMINEES / 2; step; step /= 2)
                not_lower += shared.nominee_key[not_lower + step - 1] >= keys[h] ? step : 0;
            const unsigned lower =
                shared.nominee_key[NOMINEES - 1] >= keys[h] ? 0 : ~0u >> (32 - NOMINEES + not_lower);
            blocked |= keys[h] & kCutoff ? lower : lower & near[h];
        }
        return blocked;
    }

    __device__ __forceinline__ int open(int own_top, int round) {
        parity = round & 1 ? 0 : kParity;
        if (threadIdx.x == 0) shared.blocked = shared.top = shared.cutoff = 0;
        block.shortlist(own_top);
        nominate();
        block.prepare_chains();
        __syncthreads();
        if (block.warp * 32 < slots()) {
            receive();
            int top = 0;
#pragma unroll
            for (int h = 0; h < kHeld; ++h) top = max(top, bits_of(keys[h]));
            top = warp_max(top);
            const unsigned blocked =
                warp_or(kHeld > 1 && block.warp * 32 + kThreads < slots() ? blocked_by_held<kHeld>()
                                                                          : blocked_by_held<1>());
            if (block.lane == 0) atomicOr(&shared.blocked, blocked), atomicMax(&shared.top, top);
        } else {
#pragma unroll
            for (int h = 0; h < kHeld; ++h) keys[h] = 0;
        }
        __syncthreads();
        if (threadIdx.x == 0) store_relaxed(board_of(block.member) + 3 * NOMINEES, word(0, shared.blocked));
        return shared.top;
    }

    __device__ __forceinline__ Key top() const {
        Key best = 0;
#pragma unroll
        for (int h = 0; h < kHeld; ++h) best = keys[h] > best ? keys[h] : best;
        best = warp_max(best);
        if (block.lane == 0) shared.warp_top[block.warp] = best;
        __syncthreads();
        return warp_max(shared.warp_top[block.lane % Block::kWarps]);
    }

    // An upper bound on the number of nominees that are not below any cutoff.
    __device__ __forceinline__ int contenders() const {
        int cutoff = 0, count = 0;
#pragma unroll
        for (int h = 0; h < kHeld; ++h) cutoff = max(cutoff, keys[h] & kCutoff ? bits_of(keys[h]) : 0);
        cutoff = warp_max(cutoff);
        if (block.lane == 0) atomicMax(&shared.cutoff, cutoff);
        __syncthreads();
#pragma unroll
        for (int h = 0; h < kHeld; ++h) count += __syncthreads_count(bits_of(keys[h]) >= shared.cutoff);
        return count;
    }

    __device__ __forceinline__ void close(Key least) {
        // Wait for every verdict, even one that is not needed: only then may the board be overwritten.
        uint64_t verdict[kHeld];
        bool stale[kHeld], any;
#pragma unroll
        for (int h = 0; h < kHeld; ++h) verdict[h] = ~0u, stale[h] = owner(h) < block.size;
        const int place = threadIdx.x % NOMINEES, local = __float_as_int(shared.nominee[place].w);
        do {
            let_others_run();
#pragma unroll
            for (int h = 0; h < kHeld; ++h) {
                if (stale[h]) verdict[h] = load_relaxed(board_of(owner(h)) + 3 * NOMINEES);
            }
            any = false;
#pragma unroll
            for (int h = 0; h < kHeld; ++h) any |= stale[h] &= is_stale(verdict[h]);
        } while (any);
        __syncwarp();
#pragma unroll
        for (int h = 0; h < kHeld; ++h) {
            const bool blocked = unsigned(verdict[h]) >> (NOMINEES - 1 - place) & 1;
            if (!blocked && keys[h] >= least && block.pickable(keys[h]))
                block.accept(held[h], keys[h], owner(h) == block.member ? local : -1);
        }
    }

    // The word after the first block's verdict counts arrivals.
    __device__ __forceinline__ void sync() const {
        __syncthreads();
        if (threadIdx.x == 0) {
            uint64_t* arrived = board + 3 * NOMINEES + 1;
            __threadfence();
            atomicAdd(reinterpret_cast<unsigned long long*>(arrived), 1ull);
            while (load_relaxed(arrived) < block.size) let_others_run();
            __threadfence();
        }
        __syncthreads();
    }
};

}  // namespace sampling
