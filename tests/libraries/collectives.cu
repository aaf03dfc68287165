// One block tries each of CUB's collectives on `x`, and writes a row of `out` for each.
#include <cub/cub.cuh>

constexpr int items = 3;

// x -> scale * x + shift. The order of composing these matters.
struct Line {
    unsigned scale, shift, count;
};
struct Compose {
    __device__ Line operator()(Line a, Line b) const {
        return {a.scale * b.scale, a.shift * b.scale + b.shift, a.count + b.count};
    }
};
struct Larger {
    __device__ int operator()(int a, int b) const { return a > b ? a : b; }
};
struct Differs {
    __device__ bool operator()(int a, int b) const { return a != b; }
};
struct Minus {
    __device__ int operator()(int a, int b) const { return a - b; }
};
struct ByTens {
    __device__ bool operator()(int a, int b) const { return (a + 100) / 10 < (b + 100) / 10; }
};
struct Running {
    int total;
    __device__ int operator()(int more) { return (total += more) - more; }
};

struct Rows {
    int* next;
    int rank, threads;

    __device__ void put(const int (&values)[items]) {
        cub::StoreDirectBlocked(rank, next, const_cast<int (&)[items]>(values));
        next += threads * items;
    }
    __device__ void put(int a, int b, int c) { put({a, b, c}); }
};

template <int Width, int Height>
__global__ void sums(const int* x, int valid, int* out) {
    using Reduce = cub::BlockReduce<int, Width, cub::BLOCK_REDUCE_WARP_REDUCTIONS, Height>;
    using Scan = cub::BlockScan<int, Width, cub::BLOCK_SCAN_RAKING, Height>;
    using Best = cub::BlockReduce<cub::KeyValuePair<int, int>, Width, cub::BLOCK_REDUCE_RAKING, Height>;
    using Lines = cub::BlockScan<Line, Width, cub::BLOCK_SCAN_RAKING_MEMOIZE, Height>;
    __shared__ union {
        typename Reduce::TempStorage reduce;
        typename Scan::TempStorage scan;
        typename Best::TempStorage best;
    } room;
    const int rank = threadIdx.y * Width + threadIdx.x;
    Rows rows{out, rank, Width * Height};
    int own[items], result[items], total, some;
    cub::LoadDirectBlocked(rank, x, own);

    total = Reduce(room.reduce).Sum(own);
    __syncthreads();
    if (rank < valid) some = own[0];
    some = Reduce(room.reduce).Reduce(some, Larger(), valid);
    __syncthreads();
    const int best = Best(room.best).Reduce({rank, own[1]}, cub::ArgMax()).key;
    __syncthreads();
    rows.put(rank ? 0 : total, rank ? 0 : some, rank ? 0 : best);

    Scan(room.scan).InclusiveSum(own, result);
    __syncthreads();
    rows.put(result);
    Scan(room.scan).ExclusiveScan(own, result, -7, Larger());
    __syncthreads();
    rows.put(result);
    Running running{1000};
    for (int round = 0; round < 2; ++round) {
        Scan(room.scan).ExclusiveSum(own, result, running);
        __syncthreads();
    }
    rows.put(result);
    Scan(room.scan).ExclusiveSum(own[0], some, total);
    Line line{unsigned(2 * own[0] + 1), unsigned(own[1]), 1};
    Lines().InclusiveScan(line, line, Compose());
    rows.put(some, total, line.shift + line.count);
}

template <int Size>
__global__ void warps(const int* x, int* out) {
    using Reduce = cub::WarpReduce<int, Size>;
    using Scan = cub::WarpScan<int, Size>;
    __shared__ typename Reduce::TempStorage reduce[64 / Size];
    __shared__ typename Scan::TempStorage scan[64 / Size];
    const int warp = threadIdx.x / Size, lane = threadIdx.x % Size, value = x[threadIdx.x];
    Rows rows{out, int(threadIdx.x), int(blockDim.x)};

    const int sum = Reduce(reduce[warp]).Sum(value);
    __syncthreads();
    const int some = Reduce(reduce[warp]).Sum(value, 5);
    __syncthreads();
    const int segment = Reduce(reduce[warp]).HeadSegmentedSum(value, lane % 3 == 0);
    rows.put(lane ? 0 : sum, lane ? 0 : some, lane % 3 ? 0 : segment);

    int before, total, largest;
    Scan(scan[warp]).ExclusiveSum(value, before, total);
    __syncthreads();
    Scan(scan[warp]).InclusiveScan(value, largest, Larger());
    rows.put(before, total, largest);
}

__global__ void moves(const int* x, int valid, int* out) {
    using Load = cub::BlockLoad<int, 64, items, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Striped = cub::BlockLoad<int, 64, items, cub::BLOCK_LOAD_STRIPED>;
    using Store = cub::BlockStore<int, 64, items, cub::BLOCK_STORE_TRANSPOSE>;
    using Exchange = cub::BlockExchange<int, 64, items>;
    using Radix = cub::BlockRadixSort<float, 64, items, int>;
    using Rank = cub::BlockRadixRank<64, 3, true>;
    using Match = cub::BlockRadixRankMatch<64, 3, false, cub::BLOCK_SCAN_WARP_SCANS>;
    using Merge = cub::BlockMergeSort<int, 64, items>;
    using Edges = cub::BlockDiscontinuity<int, 64>;
    using Steps = cub::BlockAdjacentDifference<int, 64>;
    __shared__ union {
        Load::TempStorage load;
        Striped::TempStorage striped;
        Store::TempStorage store;
        Exchange::TempStorage exchange;
        Radix::TempStorage radix;
        Rank::TempStorage rank;
        Match::TempStorage match;
        Merge::TempStorage merge;
        Edges::TempStorage edges;
        Steps::TempStorage steps;
    } room;
    const int rank = threadIdx.x;
    Rows rows{out + 64 * items, rank, 64};
    int own[items], result[items], places[items];
    const auto put = [&] { rows.put(result), __syncthreads(); };

    Load(room.load).Load(x, result, valid);
    __syncthreads();
    Store(room.store).Store(out, result, valid);
    __syncthreads();
    Load(room.load).Load(x, result, valid, -1), put();
    Striped(room.striped).Load(x, result), put();
    cub::LoadDirectBlocked(rank, x, own);
    Exchange(room.exchange).BlockedToWarpStriped(own, result), put();
    Exchange(room.exchange).StripedToBlocked(own, result), put();
    for (int i = 0; i < items; ++i) places[i] = 64 * items - 1 - (rank * items + i);
    Exchange(room.exchange).ScatterToBlocked(own, result, places), put();

    float keys[items];
    for (int i = 0; i < items; ++i) keys[i] = own[i] / 4.f, result[i] = rank * items + i;
    Radix(room.radix).SortDescending(keys, result), put();
    for (int i = 0; i < items; ++i) result[i] = own[i];
    Merge(room.merge).StableSort(result, ByTens()), put();
    unsigned bits[items];
    const cub::BFEDigitExtractor<unsigned> digit(1, 3);
    cub::LoadDirectBlocked(rank, x, bits);
    Rank(room.rank).RankKeys(bits, result, digit), put();
    cub::LoadDirectWarpStriped(rank, x, bits);
    Match(room.match).RankKeys(bits, result, digit), put();
    Steps(room.steps).SubtractLeft(own, result, Minus()), put();
    for (int i = 0; i < items; ++i) own[i] = own[i] > 0;
    Edges(room.edges).FlagHeads(result, own, Differs()), put();
    Edges(room.edges).FlagTails(result, own, Differs(), 1), put();
}
