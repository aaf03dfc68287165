// Greedy suppression without an N x N mask. `place` sorts the boxes by score, `decide` keeps or suppresses
// each, and `collect` lists the kept ones.
//
// In `decide` a warp owns a box. It finds the earlier boxes whose discs meet its own, skips those that are
// suppressed or that a cheap bound rules out, and stops at the first kept one that overlaps it enough. If
// such a box is still undecided, the warp waits. Blocks draw tickets to take the boxes in order, so the box
// that is waited for is always running. Boxes that are far apart never wait for each other.
#include "../warp.h"
#include "areas.h"
#include "grid.h"

using namespace boxes;

constexpr int kKept = 1, kSuppressed = 2;  // a box's state, which is 0 while it is undecided
constexpr int kResident = 768;  // threads on a multiprocessor; more would leave too few registers for an area

// `progress` holds a state for each box, then the next block's ticket, then a `Tally` for each cloud.
struct Tally {
    int kept;
    int last_ticket;  // once enough are kept, later tickets are not needed; 0 until then
};

// How many of a cloud's scores come before this one: NaNs, higher ones, and equal ones of lower index.
template <typename S>
__device__ int rank_by_counting(const S* scores, int length, int index, int lane) {
    const S own = scores[index];
    int before = 0;
    if (own != own) {
#pragma unroll 1
        for (int i = lane; i < index; i += 32) before += scores[i] != scores[i];
    } else {
#pragma unroll 8
        for (int i = lane; i < index; i += 32) before += !(scores[i] < own);
#pragma unroll 8
        for (int i = index + lane; i < length; i += 32) before += !(scores[i] <= own);
    }
    return warp_sum(before);
}

// Writes each box's footprint, disc and source index at its rank. With `scores`, a warp finds one box's rank
// by counting. Otherwise a thread fills one rank, from the row that `order` names or else from the same row.
// It also clears `progress`.
template <typename T, typename S, int Rule>
__global__ void place(const T* rows, int columns, const int64_t* offsets, int size, int count, int total,
                      const S* scores, const int64_t* order, double threshold, double* footprints,
                      float* discs, int* sources, int* progress) {
    const int64_t thread = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (thread < total + 1 + 2 * count) progress[thread] = 0;
    if ((scores ? thread / 32 : thread) >= total) return;
    int row = scores ? thread / 32 : order ? order[thread] : thread, to = thread;
    const clouds::Span span = clouds::span_of(offsets, size, clouds::cloud_of(offsets, size, count, row));
    if (scores) {
        to = span.begin + rank_by_counting(scores + span.begin, span.length, row - span.begin, thread % 32);
        if (thread % 32) return;
    }
    const Footprint box = footprint_of<Rule>(rows + int64_t(row) * columns);
    reinterpret_cast<Footprint*>(footprints)[to] = box;
    reinterpret_cast<Disc*>(discs)[to] = disc_of<Rule>(box, least_share_for(threshold), to);
    sources[to] = row - span.begin;
}

// A warp's walk through the earlier discs of its cloud: several lists at once, each in the boxes' order.
class Walk {
  public:
    static constexpr int kLists = Grid::kAround,
                         kRoom = 256;  // the queue holds one step's hits and 31 left over

    // Starts as a walk through all earlier discs, read as kLists interleaved lists.
    __device__ Walk(const Disc* discs, Disc own, int first, int* queue)
        : discs_(discs), own_(own), first_(first), queue_(queue) {
#pragma unroll
        for (int k = 0; k < kLists; ++k) at_[k] = first + 32 * k + lane_, end_[k] = own.index;
    }

    // Restricts the walk to the grid's lists around the disc.
    __device__ void narrow(const Grid& grid, const Disc* listed, const int2* spans) {
        if (grid.is_oversized(own_)) return;
        int lists[kLists];
        grid.lists_around(own_, lists);
        discs_ = listed, step_ = 32;
#pragma unroll
        for (int k = 0; k < kLists; ++k) {
            const int2 span = lists[k] < 0 ? make_int2(0, 0) : spans[lists[k]];
            at_[k] = span.x + lane_, end_[k] = span.y;
        }
    }

    // Gives each lane another box whose disc meets this one's. Only the last call gives -1 to some lanes.
    __device__ int next() {
        while (has_more_ && found_ - taken_ < 32) step();
        __syncwarp();
        const int other = taken_ + lane_ < found_ ? queue_[(taken_ + lane_) % kRoom] : -1;
        __syncwarp();
        taken_ += 32;
        return other;
    }

    __device__ bool is_over() const { return !has_more_ && taken_ >= found_; }

  private:
    __device__ void step() {
        Disc seen[kLists];
#pragma unroll
        for (int k = 0; k < kLists; ++k) seen[k] = at_[k] < end_[k] ? discs_[at_[k]] : own_;
        bool hits[kLists], any_hit = false, more = false;
#pragma unroll
        for (int k = 0; k < kLists; ++k) {
            const bool is_earlier = seen[k].index < own_.index;
            any_hit |= hits[k] = is_earlier & (seen[k].index >= first_) & meet(seen[k], own_);
            at_[k] = is_earlier ? at_[k] + step_ : end_[k];
            more |= at_[k] < end_[k];
        }
        has_more_ = __any_sync(kAll, more);
        if (!__any_sync(kAll, any_hit)) return;
#pragma unroll
        for (int k = 0; k < kLists; ++k) {
            const unsigned finders = __ballot_sync(kAll, hits[k]);
            if (hits[k]) queue_[(found_ + __popc(finders & ((1u << lane_) - 1))) % kRoom] = seen[k].index;
            found_ += __popc(finders);
        }
    }

    const Disc* discs_;
    const Disc own_;
    const int first_;
    int* const queue_;
    const unsigned lane_ = threadIdx.x % 32;
    int at_[kLists], end_[kLists], step_ = 32 * kLists;
    unsigned found_ = 0, taken_ = 0;
    bool has_more_ = true;
};

// Whether any lane's `other` is kept and suppresses box `own`. An area is normally computed only once the
// other box is known to be kept. A warp that has waited long computes it in advance, so that in a chain of
// overlapping boxes the areas are not computed one after another.
template <typename T, int Rule>
__device__ bool is_suppressed(const Footprint* footprints, const volatile int* states, int own, int other,
                              double threshold, double share) {
    constexpr int kLongWait = 32;  // polls of a state
    int state = other < 0 ? kSuppressed : states[other];
    if (__all_sync(kAll, state == kSuppressed)) return false;
    const BoxPair<Rule, T> pair(footprints[state == kSuppressed ? own : other], footprints[own]);
    bool may_suppress = state != kSuppressed && pair.may_share(share), is_measured = false;
    for (unsigned looks = 0; __any_sync(kAll, may_suppress); ++looks) {
        if (may_suppress && !is_measured && (state == kKept || looks >= kLongWait))
            may_suppress = pair.exceed(threshold), is_measured = true;
        if (__any_sync(kAll, may_suppress && state == kKept)) return true;
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 700
        __nanosleep(20);
#endif
        if (may_suppress) state = states[other];
        may_suppress = may_suppress && state != kSuppressed;
    }
    return false;
}

template <typename T, int Rule, int Threads>
__global__ __launch_bounds__(Threads, kResident / Threads) void decide(
    const double* footprints, const float* discs, const int64_t* offsets, int size, int count, int total,
    double threshold, int most, const float* listed, const int* spans, const float* usual_radius, int buckets,
    int* progress) {
    __shared__ int queues[Threads / 32][Walk::kRoom];
    __shared__ int ticket;
    int* const next_ticket = progress + total;
    if (threadIdx.x == 0) ticket = atomicAdd(next_ticket, 1);
    __syncthreads();
    const int own = ticket * (Threads / 32) + threadIdx.x / 32;
    if (own >= total) return;

    const int cloud = clouds::cloud_of(offsets, size, count, own);
    const clouds::Span span = clouds::span_of(offsets, size, cloud);
    Tally* const tally = reinterpret_cast<Tally*>(next_ticket + 1) + cloud;
    const bool is_limited = most < span.length;
    const int last_ticket = is_limited ? *static_cast<volatile int*>(&tally->last_ticket) : 0;
    bool is_dropped = __any_sync(kAll, last_ticket && ticket > last_ticket);

    volatile int* const states = progress;
    if (const Disc disc = reinterpret_cast<const Disc*>(discs)[own]; !is_dropped && !disc.is_empty()) {
        Walk walk(reinterpret_cast<const Disc*>(discs), disc, span.begin, queues[threadIdx.x / 32]);
        if (listed)
            walk.narrow(Grid(*usual_radius, buckets, cloud), reinterpret_cast<const Disc*>(listed),
                        reinterpret_cast<const int2*>(spans));
        const double share = least_share_for(threshold);
        while (!is_dropped && !walk.is_over())
            is_dropped = is_suppressed<T, Rule>(reinterpret_cast<const Footprint*>(footprints), states, own,
                                                walk.next(), threshold, share);
    }
    if (threadIdx.x % 32) return;
    states[own] = is_dropped ? kSuppressed : kKept;
    if (is_dropped || !is_limited) return;
    __threadfence();  // so that the ticket read below is later than that of every box which was counted
    if (atomicAdd(&tally->kept, 1) + 1 != most) return;
    __threadfence();
    atomicExch(&tally->last_ticket, atomicAdd(next_ticket, 0));
}

// A block owns a cloud, and each warp a part of it. The cloud's kept indices go to a row of `keep`, and the
// rest of the row gets -1. With `is_padded` a row is `most` long. Otherwise it has the same span as the
// cloud's boxes.
__global__ void collect(const int* states, const int* sources, const int64_t* offsets, int size, int most,
                        bool is_padded, int64_t* keep, int64_t* counts) {
    __shared__ int kept_by[32];
    const clouds::Span span = clouds::span_of(offsets, size, blockIdx.x);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
    const int stretch = (span.length + blockDim.x - 1) / blockDim.x * 32;
    const int begin = warp * stretch, end = min(begin + stretch, span.length);
    states += span.begin, sources += span.begin;
    keep += is_padded ? int64_t(blockIdx.x) * most : span.begin;

    int kept = 0;
#pragma unroll 8
    for (int i = begin + lane; i < end; i += 32) kept += states[i] == kKept;
    kept = warp_sum(kept);
    if (lane == 0) kept_by[warp] = kept;
    __syncthreads();
    int at = warp_sum(lane < warp ? kept_by[lane] : 0);
    const int total = min(warp_sum(lane < warps ? kept_by[lane] : 0), most);

    constexpr int kInFlight = 8;
    for (int first = begin; first < end && at < most; first += 32 * kInFlight) {
        int state[kInFlight], source[kInFlight];
#pragma unroll
        for (int k = 0; k < kInFlight; ++k) {
            const int i = first + 32 * k + lane;
            state[k] = i < end ? states[i] : kSuppressed, source[k] = i < end ? sources[i] : 0;
        }
#pragma unroll
        for (int k = 0; k < kInFlight; ++k) {
            const unsigned keepers = __ballot_sync(kAll, state[k] == kKept);
            const int to = at + __popc(keepers & ((1u << lane) - 1));
            if (state[k] == kKept && to < most) keep[to] = source[k];
            at += __popc(keepers);
        }
    }
    for (int i = total + threadIdx.x; i < (is_padded ? most : span.length); i += blockDim.x) keep[i] = -1;
    if (threadIdx.x == 0) counts[blockIdx.x] = total;
}
