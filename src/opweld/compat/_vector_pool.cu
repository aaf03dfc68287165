// PV-RCNN++'s vector pooling. A team of `Lanes` threads owns a centre and visits its neighbours in index
// order, so sums have the same order on every device. On a GPU the team is a warp, which tests 32 points at a
// time and splits the channels among its lanes. On a CPU it is one thread.
#include "../ops/clouds.h"

constexpr int kTeams = 4;  // in a block
constexpr int kLongestList = 1000;

// A ball, or a cube, around a centre; its surface belongs to it.
struct Neighbourhood {
    const float* points;
    clouds::Span cloud;
    clouds::Point centre;
    float reach;
    bool is_ball;

    __device__ clouds::Point offset(int point) const {
        const clouds::Point p = clouds::load_point(points, cloud.begin + point);
        return {p.x - centre.x, p.y - centre.y, p.z - centre.z};
    }

    __device__ bool holds(int point) const {
        const clouds::Point d = offset(point);
        if (is_ball) return clouds::squared_length(d.x, d.y, d.z) <= reach * reach;
        return (fabsf(d.x) <= reach) & (fabsf(d.y) <= reach) & (fabsf(d.z) <= reach);
    }

    // A bit for each of the 32 points from `first` on.
    template <int Lanes>
    __device__ unsigned hits(int first) const {
        if constexpr (Lanes == 32) {
            const int point = first + threadIdx.x % 32;
            return __ballot_sync(~0u, holds(min(point, cloud.length - 1)) & (point < cloud.length));
        } else {
            unsigned mask = 0;
            for (int i = 0; i < min(32, cloud.length - first); ++i) mask |= unsigned(holds(first + i)) << i;
            return mask;
        }
    }

    // The whole team calls visit(point) for each neighbour, until that returns false.
    template <int Lanes, typename Visit>
    __device__ void for_each(Visit visit) const {
        for (int first = 0; first < cloud.length; first += 128) {
            unsigned masks[4];  // four steps' loads are in flight together
#pragma unroll
            for (int step = 0; step < 4; ++step) masks[step] = hits<Lanes>(first + 32 * step);
#pragma unroll
            for (int step = 0; step < 4; ++step) {
                for (unsigned mask = masks[step]; mask; mask &= mask - 1) {
                    if (!visit(first + 32 * step + __ffs(mask) - 1)) return;
                }
            }
        }
    }
};

template <int Lanes>
__device__ int from_first_lane(int value) {
    if constexpr (Lanes == 1) {
        return value;
    } else {
        return __shfl_sync(~0u, value, 0);
    }
}

// Reserves `count` entries of a list that all teams share. `used` may grow past the list's end, which tells
// the caller how large the list must be.
template <int Lanes>
__device__ int reserve(int* used, int count) {
    return from_first_lane<Lanes>(threadIdx.x % Lanes == 0 ? atomicAdd(used, count) : 0);
}

template <int Lanes>
__global__ void list_neighbours(const float* points, const int* point_counts, int N, const float* centres,
                                const int* centre_counts, int M, int B, float reach, bool is_ball, int limit,
                                int* lists, unsigned capacity, int* start_len, int* used) {
    __shared__ int found[kTeams][kLongestList];
    const int team = threadIdx.x / Lanes, lane = threadIdx.x % Lanes;
    const int64_t query = blockIdx.x * int64_t(kTeams) + team;
    if (query >= M) return;
    const auto cloud = clouds::span_of(point_counts, N, clouds::cloud_of(centre_counts, M, B, query));
    const Neighbourhood around{points, cloud, clouds::load_point(centres, query), reach, is_ball};
    int count = 0;
    around.for_each<Lanes>([&](int point) {
        if (lane == count % Lanes) found[team][count] = cloud.begin + point;
        return ++count != limit && count != kLongestList;
    });
    const unsigned start = reserve<Lanes>(used, count);
    if (lane == 0) start_len[2 * query] = start, start_len[2 * query + 1] = count;
    for (int i = lane; i < count && int64_t(start) + i < capacity; i += Lanes)
        lists[start + i] = found[team][i];
}

// A thread owns one cell of one centre; the threads of a centre read its list together.
__global__ void nearest_in_lists(const float* points, int N, const float* cell_centres, const int* lists,
                                 int capacity, const int* start_len, int cells, int64_t count, int* idx,
                                 float* dist2) {
    const int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (i >= count) return;
    const int start = start_len[i / cells * 2], length = start_len[i / cells * 2 + 1];
    const bool list_fits = length == 0 || (start >= 0 && length > 0 && length <= capacity - start);
    assert(list_fits && "start_len reaches outside stack_neighbor_idxs");
    const clouds::Point centre = clouds::load_point(cell_centres, i);
    float best[3] = {INFINITY, INFINITY, INFINITY};
    int nearest[3] = {-1, -1, -1};
    bool all_in_range = true;
    for (int at = 0; list_fits && at < length; ++at) {
        const int point = lists[start + at];
        if (point < 0 || point >= N) {
            all_in_range = false;
            continue;
        }
        const float d = clouds::squared_distance(centre, clouds::load_point(points, point));
#pragma unroll
        for (int rank = 2; rank >= 0; --rank) {
            if (!(d < best[rank])) break;
            if (rank < 2) best[rank + 1] = best[rank], nearest[rank + 1] = nearest[rank];
            best[rank] = d, nearest[rank] = point;
        }
    }
    assert(all_in_range && "index out of range in stack_neighbor_idxs");
#pragma unroll
    for (int rank = 0; rank < 3; ++rank) {
        idx[3 * i + rank] = nearest[rank] < 0 ? nearest[0] : nearest[rank];
        dist2[3 * i + rank] = nearest[rank] < 0 ? best[0] : best[rank];
    }
}

// Sums each neighbour into its cell, or with `first_only` keeps each cell's first. Channel c of C goes to the
// cell's channel c % width. Each neighbour taken is also listed in `members` as (point, centre, cell), for
// the gradient.
template <int Lanes>
__global__ void pool_cells(const float* points, const int* point_counts, int N, const float* centres,
                           const int* centre_counts, int M, int B, float reach, bool is_ball, int limit,
                           const float* features, int C, int width, int cells_x, int cells_y, int cells_z,
                           bool first_only, float* pooled, float* offsets, int* populations, int* members,
                           unsigned capacity, int* used) {
    const int lane = threadIdx.x % Lanes, cells = cells_x * cells_y * cells_z;
    const int64_t query = blockIdx.x * int64_t(kTeams) + threadIdx.x / Lanes;
    if (query >= M) return;
    const auto cloud = clouds::span_of(point_counts, N, clouds::cloud_of(centre_counts, M, B, query));
    const Neighbourhood around{points, cloud, clouds::load_point(centres, query), reach, is_ball};
    const auto step = [=](float offset, int steps) {
        return int(floorf((offset + reach) / (reach * 2 / steps)));
    };

    // Each lane buffers one member, so that a team reserves list entries only once for every `Lanes` members.
    int taken = 0, my_point = 0, my_cell = 0;
    const auto list_members = [&](int count) {
        const int64_t place = int64_t(unsigned(reserve<Lanes>(used, count))) + lane;
        if (lane >= count || place >= capacity) return;
        members[3 * place] = my_point, members[3 * place + 1] = query, members[3 * place + 2] = my_cell;
    };
    around.for_each<Lanes>([&](int point) {
        // Only the flat number is clamped: a point on a far face falls into the next row of cells.
        const clouds::Point d = around.offset(point);
        const int flat = (step(d.x, cells_x) * cells_y + step(d.y, cells_y)) * cells_z + step(d.z, cells_z);
        const int cell = min(max(flat, 0), cells - 1);
        const int64_t at = query * cells + cell;
        if (first_only && from_first_lane<Lanes>(lane == 0 ? populations[at] : 0)) return true;

        const auto take = [=](float old, float value) { return first_only ? value : old + value; };
        const float* row = features + (cloud.begin + point) * C;
        for (int folded = lane; folded < width; folded += Lanes) {
            float value = pooled[at * width + folded];
            for (int channel = folded; channel < C; channel += width) value = take(value, row[channel]);
            pooled[at * width + folded] = value;
        }
        if (lane == 0) ++populations[at];
        for (int axis = lane; offsets && axis < 3; axis += Lanes) {
            offsets[3 * at + axis] = take(offsets[3 * at + axis], axis == 0 ? d.x : axis == 1 ? d.y : d.z);
        }
        if (lane == taken % Lanes) my_point = cloud.begin + point, my_cell = cell;
        if (++taken % Lanes == 0) list_members(Lanes);
        return taken != limit && !(first_only && taken == cells);
    });
    if (taken % Lanes) list_members(taken % Lanes);
}

// A thread owns one channel of one member.
__global__ void unpool_cells(const float* grad, const int* populations, const int* members, int N, int M,
                             int cells, int C, int width, int64_t count, float* into) {
    const int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (i >= count) return;
    const int* member = members + i / C * 3;
    const unsigned point = member[0], query = member[1], cell = member[2], channel = i % C;
    const bool in_range = point < unsigned(N) && query < unsigned(M) && cell < unsigned(cells);
    assert(in_range && "index out of range in grouped_idxs");
    if (!in_range) return;
    const int64_t at = int64_t(query) * cells + cell;
    atomicAdd(into + int64_t(point) * C + channel,
              grad[at * width + channel % width] * (1.0f / max(populations[at], 1)));
}
