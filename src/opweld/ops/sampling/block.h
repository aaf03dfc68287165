// One block's part of a cloud, and the steps of a round that involve no other block. See sampling.cu.
#pragma once

#include "exchange.h"
#include "job.h"

namespace sampling {

// A key has 31 bits of distance, 30 of inverted rank, and one flag. The top bit of each half is free, and
// carries the parity of a round between blocks. A key whose low half is 0 or 1 is only a distance, and stands
// for no point.
using Key = uint64_t;
constexpr Key kCutoff = 1;  // the flag, on a nominee: its block has not reported any lower key
constexpr Key kMine = 1;    // the flag, on an accepted sample: this block writes it out
constexpr unsigned kLastRank = (1u << 30) - 1;

__device__ __forceinline__ Key make_key(int distance_bits, int rank) {
    return Key(distance_bits) << 32 | (kLastRank - rank) << 1;
}
__device__ __forceinline__ bool is_point(Key key) { return unsigned(key) > 1; }
__device__ __forceinline__ int rank_of(Key key) { return kLastRank - (unsigned(key) >> 1); }
__device__ __forceinline__ int bits_of(Key key) { return int(key >> 32); }  // they order as distances do
__device__ __forceinline__ float distance_of(Key key) { return __int_as_float(bits_of(key)); }

// A grid of cells a little wider than the ball in which a new sample can lower points, so that the ball lies
// in 2 x 2 x 2 of them. Adding 1.5 * 2^23 leaves a cell's number in the low bits.
struct Cells {
    static constexpr unsigned kX = 0x9e3779b1u, kY = 0x7feb352du, kZ = 0x846ca68bu;
    float radius, scale;

    static __device__ __forceinline__ Cells around(float distance) {
        const float squared = fmaxf(distance, 1e-30f), inverse = rsqrtf(squared);
        return {1.001f * squared * inverse, 0.495f * inverse};
    }
    __device__ __forceinline__ unsigned along(float x) const {
        return __float_as_uint(fmaf(x, scale, 12582912.0f));
    }
    __device__ __forceinline__ unsigned hash(Point p) const {
        return along(p.x) * kX + along(p.y) * kY + along(p.z) * kZ;
    }
    // False where cells are as fine as float32 itself.
    __device__ __forceinline__ bool holds_ball(Point p) const {
        const auto span = [this](float x) { return along(x + radius) - along(x - radius); };
        return (span(p.x) | span(p.y) | span(p.z)) <= 1;
    }
};

// THREADS is the size of the block. The whole team has at most SLOTS contenders in a round. A shortlist has
// about 0.6 * COLUMNS entries. A local index is an index into the block's own array of points.
template <int THREADS, int SLOTS, int COLUMNS>
struct Block {
    static constexpr int kThreads = THREADS, kSlots = SLOTS, kWarps = THREADS / 32;
    static constexpr int kListed = COLUMNS < 64 ? 64 : COLUMNS, kInLane = kListed / 32;
    static constexpr int kWaiting = SLOTS < 128 ? 256 : 3 * SLOTS, kBuckets = SLOTS < 256 ? 1024 : 4 * SLOTS;
    static constexpr unsigned kEnd = 16 * SLOTS;

    struct alignas(16) Shared {
        // The samples to apply next. Stale entries are harmless, and so is the last, which lies at infinity.
        float4 fresh[SLOTS + 1];
        // A hash table with a chain of the fresh samples near each cell. A link is a byte offset into `next`;
        // with its low four bits cleared, it is one into `fresh`.
        uint4 next[SLOTS + 1];
        uint4 head[kBuckets / 4];
        float4 listed_point[kListed];  // `w` is the local index
        Key listed_key[kListed];
        Key waiting[kWaiting];  // accepted samples that are not written yet
        Key pivot;
        int column_top[COLUMNS];
        unsigned listed, fresh_count, due, kept, too_wide;
    };

    const Job job;
    const TieOrder order;
    const int size, member;  // of the team
    const int local_count, tid = threadIdx.x, lane = tid % 32, warp = tid / 32;
    Shared& shared;
    float4* mine;  // x, y, z, distance
    int done = 0, waiting = 0, fresh = 0, listed = 0;
    int own_top = 0;      // the bits of the block's largest distance
    int level = 0;        // the bits of the least distance on the shortlist
    bool hashed = false;  // whether the hash table holds the fresh samples
    const int hash_from =
        8 + 3000 / (local_count + 128);  // with fewer fresh samples, trying them all is faster
    Cells cells = {};

    __device__ __forceinline__ Block(const Job& job, int size, int member, Shared& shared)
        : job(job),
          order(job.length, job.lanes),
          size(size),
          member(member),
          local_count((job.length + size - 1) / size),
          shared(shared) {}

    // Points go round-robin to the blocks of the team, which spreads any cluster of high keys evenly. Each
    // turn starts at a different block; otherwise each of 32 blocks would get one beam of a 32-beam scanner.
    __device__ __forceinline__ int index_at(int local) const {
        const int turn = member + __umulhi(local * 0x9e3779b9u, size);
        return local * size + (turn < size ? turn : turn - size);
    }

    __device__ __forceinline__ bool pickable(Key key) const {
        return is_point(key) && (bits_of(key) || !(job.rules & kRepeat));
    }

    __device__ __forceinline__ void load(float4* room) {
        mine = room;
        const Point first = job.first_point();
#pragma unroll 1
        for (int local = tid; local < local_count; local += 2 * THREADS) {
            const float4 one = job.load(index_at(local));
            const float4 two = job.load(index_at(min(local + THREADS, local_count - 1)));
            mine[local] = one;
            if (local + THREADS < local_count) mine[local + THREADS] = two;
        }
        done = clouds::is_finite(first);  // if not, the first round finds where to start
        fresh = done && job.samples > 1;
#pragma unroll 1
        for (int i = tid; i <= SLOTS; i += THREADS) {
            shared.fresh[i] =
                i < fresh ? make_float4(first.x, first.y, first.z, 0) : make_float4(kInfinity, 0, 0, 0);
        }
        if (tid < COLUMNS) shared.column_top[tid] = 0;
        if (tid == 0) shared.next[SLOTS].x = kEnd;
        if (tid == 0 && member == 0 && done) job.idx[0] = job.first_index + job.start;
        __syncthreads();
    }

    template <typename T, typename Array>
    static __device__ __forceinline__ T at_link(const Array* array, unsigned link) {
        return *reinterpret_cast<const T*>(reinterpret_cast<const char*>(array) + link);
    }

    __device__ __forceinline__ unsigned& bucket(unsigned hash) const {
        return reinterpret_cast<unsigned*>(shared.head)[hash / (0xffffffffu / kBuckets + 1)];
    }

    // Applies the fresh samples to N of the thread's points, and returns their largest distance.
    template <int N>
    __device__ __forceinline__ int lower(int local) {
        Point p[N];
        float before[N], after[N];
#pragma unroll
        for (int n = 0; n < N; ++n) {
            const float4 own =
                local + n * THREADS < local_count ? mine[local + n * THREADS] : make_float4(0, 0, 0, kNever);
            p[n] = point_of(own), before[n] = after[n] = own.w;
        }
        if (hashed) {
            unsigned link[N], nearest_link;
#pragma unroll
            for (int n = 0; n < N; ++n) link[n] = before[n] > 0 ? bucket(cells.hash(p[n])) : kEnd;
#pragma unroll 1
            do {
                nearest_link = kEnd;
#pragma unroll
                for (int n = 0; n < N; ++n) {
                    const Point sample = point_of(at_link<float4>(shared.fresh, link[n] & ~15u));
                    link[n] = at_link<uint16_t>(shared.next, link[n]);
                    after[n] = fminf(after[n], clouds::squared_distance(p[n], sample));
                    nearest_link = min(nearest_link, link[n]);
                }
            } while (nearest_link != kEnd);
        } else {
#pragma unroll 1
            for (int i = 0; i < fresh; i += 8) {
#pragma unroll
                for (int j = 0; j < 8; ++j) {
                    const Point sample = point_of(shared.fresh[i + j]);
#pragma unroll
                    for (int n = 0; n < N; ++n)
                        after[n] = fminf(after[n], clouds::squared_distance(p[n], sample));
                }
            }
        }
        int top = -1;
#pragma unroll
        for (int n = 0; n < N; ++n) {
            if (after[n] < before[n]) mine[local + n * THREADS].w = after[n];
            top = max(top, __float_as_int(after[n]));
        }
        return top;
    }

    // Returns the thread's largest distance. A column is a set of threads, and `column_top` gets its maximum.
    __device__ __forceinline__ int update() {
        int top = -1, first = tid - lane;
#pragma unroll 1
        for (; first + THREADS < local_count; first += 2 * THREADS) top = max(top, lower<2>(first + lane));
        if (first < local_count) top = max(top, lower<1>(first + lane));
        if (top > 0) atomicMax(&shared.column_top[(tid + 5 * (tid / COLUMNS)) % COLUMNS], top);
        if (tid == 0) shared.listed = 0;
        __syncthreads();
        return top;
    }

    __device__ __forceinline__ void list_from(Key least, int top) {
#pragma unroll 1
        for (int first = top >= bits_of(least) ? tid : local_count; first < local_count;
             first += 4 * THREADS) {
            unsigned found = 0;
#pragma unroll
            for (int n = 0; n < 4; ++n) {
                const int local = first + n * THREADS;
                found |= unsigned(local < local_count && __float_as_int(mine[local].w) >= bits_of(least))
                         << n;
            }
            for (; found; found &= found - 1) {
                const int local = first + (__ffs(found) - 1) * THREADS;
                const float4 p = mine[local];
                const Key key = make_key(__float_as_int(p.w), order.rank(index_at(local)));
                if (key < least) continue;
                const unsigned entry = atomicInc(&shared.listed, ~0u);
                if (entry >= kListed) continue;
                shared.listed_key[entry] = key;
                shared.listed_point[entry] = make_float4(p.x, p.y, p.z, __int_as_float(local));
            }
        }
    }

    // Every lane takes a few entries, so that a warp holds the whole shortlist.
    __device__ __forceinline__ void hold_keys(Key (&keys)[kInLane]) const {
#pragma unroll
        for (int i = 0; i < kInLane; ++i)
            keys[i] = lane + 32 * i < listed ? shared.listed_key[lane + 32 * i] : 0;
    }

    // Each entry of the shortlist belongs to one thread. `place_of_entry` counts the keys above this thread's
    // entry.
    __device__ __forceinline__ int entry() const { return warp + lane * kWarps; }
    __device__ __forceinline__ int place_of_entry() const {
        Key keys[kInLane];
        hold_keys(keys);
        int place = kListed;
#pragma unroll 1
        for (int first = warp; first < listed; first += 2 * kWarps) {
#pragma unroll
            for (int e = first; e < first + 2 * kWarps; e += kWarps) {
                const Key key = shared.listed_key[min(e, listed - 1)];
                int above = 0;
#pragma unroll
                for (int i = 0; i < kInLane; ++i) above += __popc(__ballot_sync(kAll, keys[i] > key));
                if (e == entry() && e < listed) place = above;
            }
        }
        return place;
    }

    // Lists the block's highest keys. The mean of the columns' maxima is a stable estimate of the threshold.
    // If ties make the list overflow, a middle key of those that fitted becomes the threshold.
    __device__ __forceinline__ void shortlist(int top) {
        int sum = 0, most = 0;
#pragma unroll
        for (int column = 0; column < COLUMNS; column += 32) {
            const int bits = shared.column_top[(column + lane) % COLUMNS];
            sum += unsigned(bits) / (COLUMNS < 32 ? 32 : COLUMNS), most = max(most, bits);
        }
        level = warp_sum(sum), own_top = warp_max(most);
        if (tid == THREADS - 1) shared.fresh_count = shared.due = shared.kept = shared.too_wide = 0;
#pragma unroll 1
        for (Key least = Key(level) << 32;; least = shared.pivot) {
            list_from(least, top);
            __syncthreads();
            listed = shared.listed;
            if (listed <= kListed) break;
            listed = kListed;
            const int place = place_of_entry();
            __syncthreads();
            if (place == 31) shared.pivot = shared.listed_key[entry()], shared.listed = 0;
            __syncthreads();
        }
        if (tid < COLUMNS) shared.column_top[tid] = 0;
    }

    // The hash table pays only for many samples. This round will accept about as many as the last.
    __device__ __forceinline__ void prepare_chains() {
        hashed = fresh >= hash_from;
        if (!hashed) return;
#pragma unroll
        for (int i = 0; i < kBuckets / 4; i += THREADS) {
            if (i + tid < kBuckets / 4) shared.head[i + tid] = make_uint4(kEnd, kEnd, kEnd, kEnd);
        }
    }

    // A sample can only lower points that lie within the largest distance of it, so that sets the size of the
    // cells.
    __device__ __forceinline__ void prepare_cells(int top) {
        hashed = hashed && top > 0 && __int_as_float(top) < 1e30f;
        if (hashed) cells = Cells::around(__int_as_float(top));
    }

    // `local` is negative for a point of another block.
    __device__ __forceinline__ void accept(Point p, Key key, int local) {
        const unsigned i = atomicAdd(&shared.fresh_count, 1u);
        shared.waiting[min(waiting + i, kWaiting - 1u)] = (key & ~kCutoff) | (local >= 0 ? kMine : 0);
        if (local >= 0 && !(job.rules & kRepeat)) mine[local].w = kNever;
        set_fresh(i, p);
    }

    __device__ __forceinline__ void set_fresh(unsigned i, Point p) {
        shared.fresh[i] = make_float4(p.x, p.y, p.z, 0);
        if (!hashed) return;
        const unsigned hash = cells.hash({p.x - cells.radius, p.y - cells.radius, p.z - cells.radius});
        unsigned old[8];
#pragma unroll
        for (unsigned corner = 0; corner < 8; ++corner) {
            const unsigned step =
                (corner & 1) * Cells::kX + (corner >> 1 & 1) * Cells::kY + (corner >> 2) * Cells::kZ;
            old[corner] = atomicExch(&bucket(hash + step), 16 * i + 2 * corner);
        }
        if (!cells.holds_ball(p)) atomicOr(&shared.too_wide, 1u);
        shared.next[i] = make_uint4(old[0] + (old[1] << 16), old[2] + (old[3] << 16), old[4] + (old[5] << 16),
                                    old[6] + (old[7] << 16));
    }

    __device__ __forceinline__ void end_round(int top) {
        __syncthreads();
        const int accepted = shared.fresh_count;
        waiting = min(waiting + accepted, kWaiting);
        fresh = top ? accepted : 0;  // duplicates lower nothing
        hashed = hashed && !shared.too_wide;
    }

    // Writes the waiting samples whose keys are above `top`. No later sample can precede those, so the place
    // of each is the number of higher keys. LANES threads share each count.
    template <int LANES>
    __device__ __forceinline__ void emit(Key top) {
        constexpr int kEach = (kWaiting + THREADS - 1) / THREADS;
        uint16_t* due = reinterpret_cast<uint16_t*>(shared.next);  // no chain is in use now
        Key keys[kEach];
#pragma unroll
        for (int i = 0; i < kEach; ++i) {
            keys[i] = tid + i * THREADS < waiting ? shared.waiting[tid + i * THREADS] : 0;
            if (keys[i] > top && keys[i] & kMine) due[atomicAdd(&shared.due, 1u)] = tid + i * THREADS;
        }
        __syncthreads();
        const int count = shared.due;
#pragma unroll 1
        for (int first = warp * (32 / LANES); first < count; first += THREADS / LANES) {
            const int which = first + lane / LANES;
            const Key key = shared.waiting[due[min(which, count - 1)]];
            int above = 0;
#pragma unroll 8
            for (int other = lane % LANES; other < waiting; other += LANES)
                above += shared.waiting[other] > key;
#pragma unroll
            for (int step = 1; step < LANES; step *= 2) above += __shfl_xor_sync(kAll, above, step);
            if (lane % LANES == 0 && which < count && done + above < job.samples) {
                job.idx[done + above] = job.first_index + order.index(rank_of(key));
            }
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < kEach; ++i) {
            if (keys[i] && keys[i] <= top) shared.waiting[atomicAdd(&shared.kept, 1u)] = keys[i];
        }
        __syncthreads();
        done += waiting - shared.kept, waiting = shared.kept;
    }

    __device__ __forceinline__ void save_distances() const {
#pragma unroll 1
        for (int local = tid; local < local_count; local += THREADS) {
            const float distance = mine[local].w;
            if (distance >= 0) job.nearest[index_at(local)] = distance;
        }
    }

    __device__ __forceinline__ void restore_distances() {
#pragma unroll 2
        for (int local = tid; local < local_count; local += THREADS) {
            if (mine[local].w >= 0) mine[local].w = job.nearest[index_at(local)];
        }
    }

    // Applies the samples in places [from, end) of the result. No distance is above `top`.
    __device__ __forceinline__ void replay(int from, int end, int top) {
#pragma unroll 1
        for (; from < end; from += SLOTS) {
            fresh = min(end - from, SLOTS);
            prepare_chains();
            prepare_cells(top);
            if (tid == 0) shared.too_wide = 0;
            __syncthreads();
#pragma unroll 1
            for (int i = tid; i < SLOTS; i += THREADS) {
                if (i < fresh) {
                    set_fresh(i, job.sample(from + i));
                } else {
                    shared.fresh[i] = make_float4(kInfinity, 0, 0, 0);
                }
            }
            __syncthreads();
            hashed = hashed && !shared.too_wide;
            update();
        }
    }

    // Fills the end of the result with the point `top`, a duplicate that is to repeat; or with the filler if
    // `top` is no point.
    __device__ __forceinline__ void fill_rest(Key top) const {
        const int index = is_point(top) ? job.first_index + order.index(rank_of(top)) : job.filler;
#pragma unroll 1
        for (int64_t place = done + member * THREADS + tid; place < job.samples; place += size * THREADS)
            job.idx[place] = index;
    }
};

}  // namespace sampling
