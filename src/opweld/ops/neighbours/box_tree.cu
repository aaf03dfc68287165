// Builds box_tree.h's tree from the top down. A box's points are counting-sorted along their widest axis and
// cut into four slabs of equal count, which searches as well as a k-d tree. The sort need not be exact: boxes
// are measured afterwards, so a poor cut slows a search but never changes its result.
//
// A launch may build the trees of two batches. Where blockIdx.y is 1 it reads `others`, and all that it
// writes lies `second_at` floats further on.
#include "../warp.h"
#include "box_tree.h"
#include "chunks.h"

using namespace box_tree;
using clouds::Span;

constexpr int kThreads = 1024;
constexpr int kBlockLevel = 4;  // a box of this level fits in one block's registers
constexpr int kBins = 1 << capacity_bits(kBlockLevel), kItems = kBins / kThreads;
constexpr int kSampleBits = 5, kSamples = 1 << kSampleBits;
constexpr int kSlices = 16;  // blocks that share the cutting of a larger box

__device__ __forceinline__ float4 no_point(int index = 0x7fffffff) {
    const float nan = __uint_as_float(0x7fc00000u);
    return make_float4(nan, nan, nan, __int_as_float(index));
}

// One box of one cloud's tree.
struct TreeBox {
    Span span;
    Layout tree;
    int level, box;

    // A level's boxes are numbered through the whole batch, as in chunks.h.
    template <typename Bound>
    __device__ __forceinline__ static TreeBox numbered(int number, int level, const Bound* bounds, int size,
                                                       int count) {
        const int bits = capacity_bits(level), cloud = cloud_of_chunk(bounds, size, count, number, bits);
        const Span span = clouds::span_of(bounds, size, cloud);
        return {span, Layout(span, cloud), level, number - first_chunk_of(span, cloud, bits)};
    }

    __device__ __forceinline__ bool exists() const { return box >= 0 && box < tree.boxes(level); }
    __device__ __forceinline__ bool is_whole_cloud() const { return level > tree.top; }
    __device__ __forceinline__ int64_t start() const { return int64_t(box) << capacity_bits(level); }
};

// The points of one box. They are read from the cloud itself before the first cut, and then from the last
// cut.
struct Members {
    const float* values;
    int stride, length;

    __device__ __forceinline__ Members(const float* points, const float* cut, const TreeBox& node)
        : values(node.is_whole_cloud() ? points + 3 * node.span.begin
                                       : cut + 4 * (node.tree.first_point + node.start())),
          stride(node.is_whole_cloud() ? 3 : 4),
          length(int(min(node.span.length - node.start(), int64_t(1) << capacity_bits(node.level)))) {}

    __device__ __forceinline__ float coordinate(int i, int axis) const {
        return values[int64_t(i) * stride + axis];
    }

    __device__ __forceinline__ float4 point(int i) const {
        if (i >= length) return no_point();
        if (stride == 4) return reinterpret_cast<const float4*>(values)[i];
        const clouds::Point p = clouds::load_point(values, i);
        return clouds::is_finite(p) ? make_float4(p.x, p.y, p.z, __int_as_float(i)) : no_point(i);
    }
};

// Merges the boxes of lanes whose numbers differ only in the bits from `first` up to, but not including,
// `end`.
__device__ __forceinline__ void merge_lanes(Box& box, int first, int end) {
#pragma unroll
    for (int step = first; step < end; step *= 2) {
        Box other;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            other.low[axis] = __shfl_xor_sync(kAll, box.low[axis], step);
            other.high[axis] = __shfl_xor_sync(kAll, box.high[axis], step);
        }
        other.lowest_index = __shfl_xor_sync(kAll, box.lowest_index, step);
        box.include(other);
    }
}

// The sample of the n-th run of 2^run_bits points. It is jittered, or a LiDAR's rings would alias.
__device__ __forceinline__ int sample_position(int n, int run_bits) {
    return (n << run_bits) + int(((n + 1) * 0x9e3779b1u) >> 1 >> (31 - run_bits));
}

// How a box's points are binned.
struct Binning {
    int axis;
    float origin, scale;

    // Each lane of a team brings the box around its samples. The bins span the range that the even and the
    // odd lanes both cover, so that one outlier does not stretch them, plus a quarter on each side. The cuts
    // fall well inside that range.
    __device__ __forceinline__ static Binning over(Box box, int team, int bins) {
        merge_lanes(box, 2, team);
        Binning binning{0, 0.0f, 0.0f};
        float widest = 0.0f;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            const float low = fmaxf(box.low[axis], __shfl_xor_sync(kAll, box.low[axis], 1));
            const float width = fminf(box.high[axis], __shfl_xor_sync(kAll, box.high[axis], 1)) - low;
            if (width > widest) {
                widest = width;
                binning = {axis, low - 0.25f * width, 0.0f};
            }
        }
        binning.scale = __fdividef(bins / 1.5f, widest);
        return binning;
    }

    __device__ __forceinline__ float along(float4 p) const { return axis == 0 ? p.x : axis == 1 ? p.y : p.z; }

    // NaN goes in the last bin.
    __device__ __forceinline__ int bin(float coordinate, int bins) const {
        return int(fmaxf(fminf((coordinate - origin) * scale, bins - 1.0f), 0.0f));
    }
};

// Where each of a thread's four bins starts among its warp's. `totals` gets each warp's count.
__device__ __forceinline__ int4 starts_in_warp(int4 counts, int* totals) {
    const int own = counts.x + counts.y + counts.z + counts.w, end = warp_scan(own), start = end - own;
    if (lane_id() == 31) totals[threadIdx.x / 32] = end;
    return make_int4(start, start + counts.x, start + counts.x + counts.y, end - counts.w);
}

// Lane w gets where warp w's bins start.
__device__ __forceinline__ int start_of_warps(const int* totals) {
    return warp_scan(totals[lane_id()]) - totals[lane_id()];
}

// Stores a box, if the tree has it. The last box of a level also sets the rest of its family to empty.
__device__ __forceinline__ void store(float* nodes, const Layout& tree, int level, int b, const Box& box) {
    if (level > tree.top || b >= tree.boxes(level)) return;
    Box* own = reinterpret_cast<Box*>(nodes) + tree.slot(level, b);
    *own = box;
    if (b + 1 < tree.boxes(level)) return;
#pragma unroll 1
    while (++b % 4) *++own = Box::empty();
}

// Stores the box around all of a block's members.
__device__ __forceinline__ void measure(const Members& members, const TreeBox& node, float* nodes) {
    __shared__ Box warp_boxes[32];
    const int t = threadIdx.x;
    Box box = Box::empty();
#pragma unroll 4
    for (int i = t; i < members.length; i += kThreads) box.include(members.point(i));
    merge_lanes(box, 1, 32);
    if (t % 32 == 0) warp_boxes[t / 32] = box;
    __syncthreads();
    if (t >= 32) return;
    box = warp_boxes[t];
    merge_lanes(box, 1, 32);
    if (t == 0) store(nodes, node.tree, node.level, node.box, box);
}

// Moves one slice of the members to where a counting sort of them all puts it.
__device__ __forceinline__ void sort_slice(const Members& members, int slice, float4* target) {
    __shared__ int4 counters[kThreads];
    __shared__ int totals[32];
    __shared__ Binning shared_binning;
    const int t = threadIdx.x;
    const int share = (members.length + kSlices - 1) / kSlices;
    const int begin = min(slice * share, members.length), end = min(begin + share, members.length);
    float4 p = members.point(begin + t);
    if (t < 32) {
        Box box = Box::empty();
        box.include(members.point(int(uint64_t((t + 1) * 0x9e3779b1u) * members.length >> 32)));
        const Binning binning = Binning::over(box, 32, kBins);
        if (t == 0) shared_binning = binning;
    }
    counters[t] = make_int4(0, 0, 0, 0);
    __syncthreads();

    const Binning binning = shared_binning;
    const auto claim = [&](float coordinate) {
        return atomicAdd(reinterpret_cast<int*>(counters) + binning.bin(coordinate, kBins), 1);
    };
    const auto count = [&](int from, int to) {
        constexpr int kInFlight = 8;
        for (int i = from + t; i < to; i += kInFlight * kThreads) {
            float coordinates[kInFlight];
#pragma unroll
            for (int u = 0; u < kInFlight; ++u) {
                if (i + u * kThreads < to)
                    coordinates[u] = members.coordinate(i + u * kThreads, binning.axis);
            }
#pragma unroll
            for (int u = 0; u < kInFlight; ++u) {
                if (i + u * kThreads < to) claim(coordinates[u]);
            }
        }
        __syncthreads();
        return counters[t];
    };
    const int4 earlier = count(0, begin);
    __syncthreads();
    const int4 starts = starts_in_warp(count(begin, members.length), totals);
    __syncthreads();
    const int base = __shfl_sync(kAll, start_of_warps(totals), t / 32);
    counters[t] = make_int4(base + starts.x + earlier.x, base + starts.y + earlier.y,
                            base + starts.z + earlier.z, base + starts.w + earlier.w);
    __syncthreads();

    for (int i = begin + t; i < end; i += kThreads) {
        const float4 next = i + kThreads < end ? members.point(i + kThreads) : p;
        target[claim(members.coordinate(i, binning.axis))] = p;
        p = next;
    }
}

// Cuts each box of one level above kBlockLevel, from `cut` into `recut`. kSlices blocks share a box and do
// not communicate: each counts all of it, which reads only one coordinate, and moves only its own slice. One
// more block measures it.
template <typename Bound>
__global__ void __launch_bounds__(kThreads)
    cut_large(const float* points, const Bound* bounds, int size, const float* others,
              const Bound* other_bounds, int other_size, int count, int numbers, int level, const float* cut,
              float* recut, float* trees, int64_t nodes_at, int64_t second_at) {
    if (blockIdx.y) {
        points = others, bounds = other_bounds, size = other_size;
        cut += second_at, recut += second_at, trees += second_at;
    }
    const int slice = blockIdx.x % (kSlices + 1);
    for (int number = blockIdx.x / (kSlices + 1); number < numbers; number += gridDim.x / (kSlices + 1)) {
        const TreeBox node = TreeBox::numbered(number, level, bounds, size, count);
        if (!node.exists() || level > node.tree.top + 1) continue;
        const Members members(points, cut, node);
        if (slice < kSlices) {
            sort_slice(members, slice,
                       reinterpret_cast<float4*>(recut) + node.tree.first_point + node.start());
        } else if (!node.is_whole_cloud()) {
            measure(members, node, trees + nodes_at);
        }
        __syncthreads();
    }
}

// A block owns a box of kBlockLevel and builds the whole tree below it, in place in `cut`. Points stay in
// registers. Each round only gives them new positions, by one counting sort over all the boxes of a level,
// with as many bins as positions.
template <typename Bound>
__global__ void __launch_bounds__(kThreads)
    cut_small(const float* points, const Bound* bounds, int size, const float* others,
              const Bound* other_bounds, int other_size, int count, float* cut, int64_t nodes_at,
              int64_t second_at) {
    constexpr int kMostBoxes = kBins >> capacity_bits(1), kTeam = 8;
    __shared__ int4 counters[kThreads];
    __shared__ int totals[32];
    __shared__ float samples[3][kMostBoxes * kSamples];
    __shared__ Binning binnings[kMostBoxes];
    __shared__ Box warp_boxes[32];
    int* bins = reinterpret_cast<int*>(counters);
    const int t = threadIdx.x;
    if (blockIdx.y) points = others, bounds = other_bounds, size = other_size, cut += second_at;
    const TreeBox node = TreeBox::numbered(blockIdx.x, kBlockLevel, bounds, size, count);
    if (!node.exists()) return;
    const Members members(points, cut, node);
    float4 p[kItems];
    int position[kItems];
#pragma unroll
    for (int j = 0; j < kItems; ++j) {
        position[j] = t + j * kThreads;
        p[j] = members.point(position[j]);
    }
    const auto for_each_held = [&](const auto& body) {
#pragma unroll
        for (int j = 0; j < kItems; ++j) {
            if (t + j * kThreads < members.length) body(j);
        }
    };

    for (int level = min(node.tree.top + 1, kBlockLevel); level > 0; --level) {
        const int bits = capacity_bits(level), run_bits = bits - kSampleBits;
        for_each_held([&](int j) {
            const int n = position[j] >> run_bits;
            if (position[j] != sample_position(n, run_bits)) return;
            samples[0][n] = p[j].x;
            samples[1][n] = p[j].y;
            samples[2][n] = p[j].z;
        });
        __syncthreads();

        if (t < max(kTeam * kBins >> bits, 32)) {
            Box box = Box::empty();
#pragma unroll
            for (int turn = 0; turn < kSamples / kTeam; ++turn) {
                const int n = t / kTeam * kSamples + (turn + t / kTeam) * kTeam % kSamples + t % kTeam;
                if (sample_position(n, run_bits) < members.length) {
                    box.include(make_float4(samples[0][n], samples[1][n], samples[2][n], 0.0f));
                }
            }
            const Binning binning = Binning::over(box, kTeam, 1 << bits);
            if (t % kTeam == 0) binnings[t / kTeam] = binning;
        }
        counters[t] = make_int4(0, 0, 0, 0);
        __syncthreads();

        int bin[kItems] = {};
        for_each_held([&](int j) {
            const Binning binning = binnings[position[j] >> bits];
            bin[j] = (position[j] >> bits << bits) + binning.bin(binning.along(p[j]), 1 << bits);
            position[j] = atomicAdd(bins + bin[j], 1);
        });
        __syncthreads();
        counters[t] = starts_in_warp(counters[t], totals);
        __syncthreads();
        const int bases = start_of_warps(totals);
#pragma unroll
        for (int j = 0; j < kItems; ++j) {
            position[j] += bins[bin[j]] + __shfl_sync(kAll, bases, bin[j] / (kBins / 32));
        }
    }

    float4* sorted = reinterpret_cast<float4*>(cut) + node.tree.first_point + node.start();
    for_each_held([&](int j) { sorted[position[j]] = p[j]; });
    if (t < (-members.length & (kLeaf - 1))) sorted[members.length + t] = no_point();
    __syncthreads();

    // Four lanes measure a leaf, and shuffles carry the boxes up.
    Box box = Box::empty();
#pragma unroll
    for (int j = 0; j < kItems; ++j) {
        const int i = t / 4 * kLeaf + 4 * j + t % 4;
        if (i < members.length) box.include(sorted[i]);
    }
    const auto merge_and_store = [&](int level, int first, int lanes) {
        merge_lanes(box, first, lanes);
        if (t % lanes == 0)
            store(cut + nodes_at, node.tree, level, (node.box << 2 * (kBlockLevel - level)) + t / lanes, box);
    };
    merge_and_store(0, 1, 4);
    merge_and_store(1, 4, 16);
    merge_lanes(box, 16, 32);
    if (t % 32 == 0) warp_boxes[t / 32] = box;
    __syncthreads();
    if (t < 32) {
        box = warp_boxes[t];
        merge_and_store(2, 1, 2);
        merge_and_store(3, 2, 8);
        merge_and_store(4, 8, 32);
    }
}
