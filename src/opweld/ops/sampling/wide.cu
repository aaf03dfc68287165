// Exact farthest point sampling on a GPU in four or more dimensions, up to 32 samples at a time.
//
// Keys are as in sampling.cu. The points with the highest keys are the candidates, and a round samples among
// them alone, which needs only the distances between them. Every other key is lower than the last candidate's
// was, and can only fall. So each winner is a true sample as long as its key is no lower than that.
//
//   update    each thread applies the last round's samples to its points, eight samples at a time
//   shortlist each warp lists its highest keys, each block the highest of those, and so does the team
//   compare   the block loads the candidates, and finds the distance between each two
//   pick      one warp samples among them
//
// A truncated list ends in a cutoff, and the candidates end at the highest cutoff. A block, or a team of
// blocks, owns a cloud, and a thread a few of the block's points. All blocks of a team pick the same samples,
// so they communicate only once a round. It is fast because each point is read once for several samples.

#include "block.h"
#include "team.h"

namespace sampling {

constexpr int kThreads = 256, kWarps = kThreads / 32;
constexpr int kCandidates = 32, kPerWarp = 6, kGroup = 8;
constexpr int kLargestTeam = 128, kMostListed = 3 * kLargestTeam;
constexpr int kFirst = 0x7f800001;  // the bits of the start's distance: above infinity

// An empty entry of a list holds its own position, so that no two entries are equal. A point's key is higher.
__device__ __forceinline__ Key empty_key(int position) { return 2 * position; }
__device__ __forceinline__ bool is_real(Key key) { return key >= 2 * kMostListed; }

struct WideShared {
    Key listed[kMostListed], best[kCandidates];
    int between[kCandidates][kCandidates];  // the bits of the candidates' distances from each other
    int fresh[kCandidates];                 // the candidates that were picked
    int picked, repeated;
};

// Coordinates are kept in groups of four ("quads"), and the last is padded with zeros. The first two
// coordinates are swapped, so that one chain of additions rounds exactly as `clouds::squared_distance` does.
__device__ __forceinline__ float coordinate(const float* point, int axis, int dims) {
    return axis < dims ? point[axis < 2 ? 1 - axis : axis] : 0;
}

// The squared distances between N points, whose quads are `step` apart, and G rows of the table.
template <int N, int G>
__device__ __forceinline__ void measure(const float4* const (&points)[N], int64_t step,
                                        const float4* const (&rows)[G], int quads, float (&sums)[N][G]) {
#pragma unroll 2
    for (int quad = 0; quad < quads; ++quad) {
        float4 own[N];
#pragma unroll
        for (int n = 0; n < N; ++n) own[n] = points[n][quad * step];
#pragma unroll
        for (int g = 0; g < G; ++g) {
            const float4 other = rows[g][quad];
#pragma unroll
            for (int n = 0; n < N; ++n) sums[n][g] = clouds::add_squares(sums[n][g], own[n], other);
        }
    }
}

// One block's part of a cloud. A local index is an index into the block's own array of points.
struct WideBlock {
    WideShared& shared;
    const float* points;
    int length, dims, quads;
    int size, member;  // of the team
    int local_count;
    float4* table;  // the candidates' coordinates
    float4* mine;   // [quad][local]
    int* distance;  // as bits; negative for a point that cannot be picked
    const int tid = threadIdx.x, lane = tid % 32, warp = tid / 32;

    // An odd row length avoids bank conflicts.
    __device__ __forceinline__ float4* row(int candidate) const { return table + candidate * (quads | 1); }

    // Points go round-robin to the blocks, and then to the warps, which spreads high keys evenly.
    __device__ __forceinline__ bool is_in_full_turn(int local) const {
        return (local | (kThreads - 1)) < local_count;
    }
    __device__ __forceinline__ int index_at(int local) const {
        const int turn = (local & -kThreads) + local % 32 * kWarps + local / 32 % kWarps;
        return (is_in_full_turn(local) ? turn : local) * size + member;
    }
    __device__ __forceinline__ int local_of(int index) const {
        const int turn = index / size;
        return is_in_full_turn(turn) ? (turn & -kThreads) + turn % kWarps * 32 + turn / kWarps % 32 : turn;
    }

    __device__ __forceinline__ void load(int start, float ceiling) const {
#pragma unroll 1
        for (int local = tid; local < local_count; local += kThreads) {
            const int index = index_at(local);
            const float* point = points + int64_t(min(index, length - 1)) * dims;
            float zero = 0;  // or NaN, if a coordinate is not finite
#pragma unroll 4
            for (int quad = 0; quad < quads; ++quad) {
                const float4 p =
                    make_float4(coordinate(point, 4 * quad, dims), coordinate(point, 4 * quad + 1, dims),
                                coordinate(point, 4 * quad + 2, dims), coordinate(point, 4 * quad + 3, dims));
                mine[int64_t(quad) * local_count + local] = p;
                zero += p.x * 0 + p.y * 0 + p.z * 0 + p.w * 0;
            }
            distance[local] = index >= length || zero != 0 ? -1
                              : index == start             ? kFirst
                                                           : __float_as_int(ceiling);
        }
    }

    // Applies the fresh samples to N of the thread's points, and keeps the thread's two highest keys.
    template <int N>
    __device__ __forceinline__ void lower(int local, int fresh, Key (&top)[2]) const {
        const float4* own[N];
        int bits[N];
#pragma unroll
        for (int n = 0; n < N; ++n)
            own[n] = mine + local + n * kThreads, bits[n] = distance[local + n * kThreads];
#pragma unroll 1
        for (int first = 0; first < fresh; first += kGroup) {
            const float4* rows[kGroup];
            float sums[N][kGroup] = {};
#pragma unroll
            for (int g = 0; g < kGroup; ++g) rows[g] = row(shared.fresh[first + g]);
            measure(own, local_count, rows, quads, sums);
#pragma unroll
            for (int n = 0; n < N; ++n) {
#pragma unroll
                for (int g = 0; g < kGroup; ++g) bits[n] = min(bits[n], __float_as_int(sums[n][g]));
            }
        }
#pragma unroll
        for (int n = 0; n < N; ++n) {
            distance[local + n * kThreads] = bits[n];
            const Key key = bits[n] < 0 ? 0 : make_key(bits[n], index_at(local + n * kThreads));
            top[1] = key > top[0] ? top[0] : key > top[1] ? key : top[1];
            top[0] = key > top[0] ? key : top[0];
        }
    }

    // Ends with each warp's highest keys in the list.
    __device__ __forceinline__ void update(int fresh) const {
        Key top[2] = {};
        int local = tid;
#pragma unroll 1
        for (; local + kThreads < local_count; local += 2 * kThreads) lower<2>(local, fresh, top);
        if (local < local_count) lower<1>(local, fresh, top);
        if (local_count > 2 * kThreads) top[1] |= kCutoff;
#pragma unroll
        for (int i = 0; i < kPerWarp; ++i) {
            const Key key = warp_max(top[0]);
            if (top[0] == key) top[0] = top[1], top[1] = 0;
            const int position = warp * kPerWarp + i;
            if (lane == 0)
                shared.listed[position] = !is_real(key)       ? empty_key(position)
                                          : i == kPerWarp - 1 ? key | kCutoff
                                                              : key;
        }
    }

    // Calls keep(place, key) for the highest `wanted` of the `count` keys in the list. Several threads share
    // each count if there are enough of them.
    template <typename Keep>
    __device__ __forceinline__ void keep_highest(int count, int wanted, Keep keep) const {
        __syncthreads();
        const int bits = count <= kThreads / 4   ? 2
                         : count <= kThreads / 2 ? 1
                                                 : 0,
                  part = tid & ((1 << bits) - 1);
#pragma unroll 1
        for (int first = 32 * warp >> bits; first < count; first += kThreads >> bits) {
            const int position = first + (lane >> bits);
            const Key key = shared.listed[min(position, count - 1)];
            int above = 0;
#pragma unroll 4
            for (int other = part; other < count; other += 1 << bits) above += shared.listed[other] > key;
            for (int step = 1; step < 1 << bits; step *= 2) above += __shfl_xor_sync(kAll, above, step);
            if (part == 0 && position < count && above < wanted)
                keep(above, above == wanted - 1 ? key | kCutoff : key);
        }
        __syncthreads();
    }

    // Replaces the block's list with the team's, and returns its length. Rounds alternate between the two
    // halves of the board. No block gets two rounds ahead, so one bit tells a new word from the one that it
    // replaces.
    __device__ __forceinline__ int exchange(uint64_t* board, int round) const {
        const int each = min(max(128 / size, size <= 64 ? 4 : 3), kCandidates);
        const Key parity = Key(~round >> 1 & 1) << 63;
        uint64_t* half = board + (round & 1) * size * kCandidates;
        keep_highest(kWarps * kPerWarp, each,
                     [&](int place, Key key) { store_relaxed(half + member * each + place, key | parity); });
#pragma unroll 1
        for (int position = tid; position < size * each; position += kThreads) {
            Key key;
            while ((key = load_relaxed(half + position) ^ parity) >> 63) let_others_run();
            shared.listed[position] = is_real(key) ? key : empty_key(position);
        }
        return size * each;
    }

    __device__ __forceinline__ void compare(int candidates) const {
        constexpr int kEach = kCandidates / kWarps;
        const float4* rows[kEach];
        const float* sources[kEach];
#pragma unroll
        for (int i = 0; i < kEach; ++i) {
            const int candidate = min(warp + i * kWarps, candidates - 1);
            rows[i] = row(candidate), sources[i] = points + int64_t(rank_of(shared.best[candidate])) * dims;
        }
#pragma unroll 1
        for (int axis = lane; axis < 4 * quads; axis += 32) {
            float values[kEach];
#pragma unroll
            for (int i = 0; i < kEach; ++i) values[i] = coordinate(sources[i], axis, dims);
#pragma unroll
            for (int i = 0; i < kEach; ++i)
                reinterpret_cast<float*>(row(warp + i * kWarps))[axis] = values[i];
        }
        __syncthreads();
        const float4* const own[1] = {row(lane)};
        float sums[1][kEach] = {};
        measure(own, 1, rows, quads, sums);
#pragma unroll
        for (int i = 0; i < kEach; ++i) shared.between[warp + i * kWarps][lane] = __float_as_int(sums[0][i]);
        __syncthreads();
    }

    // One warp runs this, with a lane per candidate. It picks at most `wanted` samples, none with a key below
    // `least`, and writes them to `idx`.
    __device__ __forceinline__ void pick(int candidates, Key least, int wanted, bool repeat,
                                         int32_t* idx) const {
        Key key = lane < candidates ? shared.best[lane] & ~kCutoff : 0;
        const int index = rank_of(key);
        int picked = 0, place = -1, repeated = -1;
#pragma unroll 1
        for (; picked < wanted; ++picked) {
            const Key top = warp_max(key);
            if (top < least || !is_real(top)) break;
            if (repeat && bits_of(top) == 0) {
                repeated = rank_of(top);
                break;
            }
            const int winner = __ffs(__ballot_sync(kAll, key == top)) - 1;
            if (lane == winner) place = picked;
            const Key lowered = Key(min(bits_of(key), shared.between[winner][lane])) << 32 | unsigned(key);
            key = lane == winner && !repeat ? 0 : lowered;
        }
        if (lane == 0) shared.picked = picked, shared.repeated = repeated;
        if (lane >= picked) shared.fresh[lane] = 0;  // to fill a group; the first candidate always wins
        if (place < 0) return;
        shared.fresh[place] = lane;
        if (member == 0) idx[place] = index;
        if (!repeat && index % size == member) distance[local_of(index)] = -1;
    }
};

}  // namespace sampling

// With TEAMS the launch is cooperative and `board` is zeroed. The table of candidates is in shared memory if
// it FITS, and otherwise in `tables`. A block with more than `capacity` points keeps them in `spill`, and
// their distances in `spilled_distances`. The other arguments are those of the kernel `sample`.
template <bool TEAMS, bool FITS>
__global__ void __launch_bounds__(sampling::kThreads)
    sample_wide(const float* points, const int64_t* offsets, int size, int clouds, int dims, int32_t* idx,
                const int64_t* places, int m, const int64_t* starts, int rules, float ceiling, int64_t* board,
                float4* tables, float4* spill, int* spilled_distances, int capacity) {
    using namespace sampling;
    static_assert(sizeof(WideShared) <= 8192, "the Python side reserves this much");
    __shared__ WideShared shared;
    extern __shared__ float4 memory[];

    Team team = {int(blockIdx.x), int(blockIdx.x), 1, 0};
    if constexpr (TEAMS) {
        team = find_team(offsets, nullptr, size, clouds, kLargestTeam, &shared.between[0][0]);
        if (team.cloud < 0) return;
    }
    const Span cloud = clouds::span_of(offsets, size, team.cloud),
               result = clouds::span_of(places, m, team.cloud);
    const int start = start_of(starts, team.cloud, cloud);
    if (result.length == 0) return;
    const int quads = (dims + 3) / 4, local_count = (cloud.length + team.size - 1) / team.size;
    const int64_t table_size = kCandidates * int64_t(quads | 1);
    const int64_t spilled = cloud.begin + team.first_block + int64_t(team.member) * local_count;
    float4* room = memory + (FITS ? table_size : 0);
    const WideBlock block = {shared,
                             points + cloud.begin * dims,
                             cloud.length,
                             dims,
                             quads,
                             team.size,
                             team.member,
                             local_count,
                             FITS ? memory : tables + blockIdx.x * table_size,
                             local_count <= capacity ? room : spill + spilled * quads,
                             local_count <= capacity ? reinterpret_cast<int*>(room + capacity * quads)
                                                     : spilled_distances + spilled};
    block.load(start, ceiling);

    int done = 0, filler = no_sample(cloud, rules);
#pragma unroll 1
    for (int round = 0, fresh = 0; done < result.length; ++round) {
        block.update(fresh);
        int listed = kWarps * kPerWarp;
        if constexpr (TEAMS)
            listed = block.exchange(reinterpret_cast<uint64_t*>(board) + team.first_block * 2 * kCandidates,
                                    round);
        block.keep_highest(listed, kCandidates, [&](int place, Key key) { shared.best[place] = key; });

        const Key own = shared.best[block.lane];
        const int last = __ffs(__ballot_sync(kAll, own & kCutoff || !is_real(own))) - 1;
        const Key least = shared.best[last] & ~kCutoff;
        const int candidates = last + is_real(least);
        if (candidates == 0) break;
        block.compare(candidates);
        if (block.warp == 0)
            block.pick(candidates, least, result.length - done, rules & kRepeat, idx + result.begin + done);
        __syncthreads();
        done += fresh = shared.picked;
        if (shared.repeated >= 0) {
            filler = shared.repeated;
            break;
        }
    }
#pragma unroll 1
    for (int64_t place = done + team.member * kThreads + block.tid; place < result.length;
         place += team.size * kThreads)
        idx[result.begin + place] = filler;
}
