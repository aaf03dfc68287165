// Tries CUB's device algorithms on `x`, and writes a row of `out` for each. A row has room for a count after
// it.
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/cub.cuh>

struct Positive {
    __host__ __device__ bool operator()(int x) const { return x > 0; }
};
struct Square {
    __host__ __device__ int operator()(int x) const { return x * x; }
};
struct Larger {
    __host__ __device__ int operator()(int a, int b) const { return a > b ? a : b; }
};
struct BySize {
    __host__ __device__ bool operator()(int a, int b) const { return a * a < b * b; }
};

__global__ void count_up(int* out) { out[blockIdx.x] = blockIdx.x; }

#define RUN(algorithm, ...)                                   \
    {                                                         \
        void* storage = nullptr;                              \
        size_t bytes = 0;                                     \
        assert(!cub::algorithm(storage, bytes, __VA_ARGS__)); \
        cudaMalloc(&storage, bytes);                          \
        assert(!cub::algorithm(storage, bytes, __VA_ARGS__)); \
        cudaFree(storage);                                    \
    }

void algorithms(const int* x, const float* reals, const long* wide, int n, const int* offsets, int segments,
                int* out) {
    const auto row = [=](int i) { return out + i * (n + 1); };
    int *indices, *spare;
    long* wide_keys;
    cudaMalloc(&indices, n * sizeof(int)), cudaMalloc(&spare, n * sizeof(int)),
        cudaMalloc(&wide_keys, n * sizeof(long));
    count_up<<<n, 1>>>(indices);

    RUN(DeviceReduce::Sum, thrust::make_transform_iterator(x, Square()), row(0), n);
    RUN(DeviceReduce::Min, x, row(0) + 1, n);
    RUN(DeviceReduce::ArgMax, x, (cub::KeyValuePair<int, int>*)row(0) + 1, n);
    RUN(DeviceReduce::Reduce, x, row(0) + 4, 0, Larger(), 77);
    RUN(DeviceScan::InclusiveSum, x, row(1), n);
    cudaMemcpy(row(2), x, n * sizeof(int), cudaMemcpyDeviceToDevice);
    RUN(DeviceScan::ExclusiveSum, row(2), row(2), n);
    RUN(DeviceScan::ExclusiveScan, x, row(3), Larger(), -2, n);
    RUN(DeviceSelect::If, x, row(4), row(4) + n, n, Positive());
    RUN(DeviceSelect::Flagged, thrust::make_counting_iterator(0), x, row(5), row(5) + n, n);
    RUN(DeviceSelect::Unique, x, row(6), row(6) + n, n);
    RUN(DevicePartition::If, x, row(7), row(7) + n, n, Positive());
    RUN(DeviceRunLengthEncode::Encode, x, spare, row(8), row(8) + n, n);
    RUN(DeviceScan::InclusiveSumByKey, x, indices, row(9), n);
    RUN(DeviceSegmentedReduce::Max, x, row(10), segments, offsets, offsets + 1);
    RUN(DeviceHistogram::HistogramEven, x, row(11), 4, -3, 3, n);

    RUN(DeviceRadixSort::SortPairsDescending, reals, (float*)spare, indices, row(12), n);
    RUN(DeviceRadixSort::SortPairs, wide, wide_keys, indices, row(13), n, 3, 45);
    RUN(DeviceSegmentedRadixSort::SortKeys, x, row(14), n, segments, offsets, offsets + 1);
    cudaMemcpy(row(15), x, n * sizeof(int), cudaMemcpyDeviceToDevice);
    RUN(DeviceMergeSort::StableSortKeys, row(15), n, BySize());
    cudaMemcpy(indices, x, n * sizeof(int), cudaMemcpyDeviceToDevice);
    cub::DoubleBuffer<int> keys(indices, spare);
    RUN(DeviceRadixSort::SortKeys, keys, n);
    cudaMemcpy(row(16), keys.Current(), n * sizeof(int), cudaMemcpyDeviceToDevice);
    cudaFree(indices), cudaFree(spare), cudaFree(wide_keys);
}

void float_sums(const float* x, int n, float* out) {
    RUN(DeviceScan::InclusiveSum, x, out, n);
    RUN(DeviceReduce::Sum, x, out, n);
}
