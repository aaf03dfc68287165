// The less common forms of CUB and Thrust. Each line compares one with what it must give.
#include <thrust/binary_search.h>
#include <thrust/device_free.h>
#include <thrust/device_malloc.h>
#include <thrust/device_vector.h>
#include <thrust/equal.h>
#include <thrust/extrema.h>
#include <thrust/find.h>
#include <thrust/host_vector.h>
#include <thrust/iterator/transform_output_iterator.h>
#include <thrust/logical.h>
#include <thrust/replace.h>
#include <thrust/reverse.h>
#include <thrust/scatter.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>
#include <thrust/transform_scan.h>
#include <thrust/unique.h>
#include <thrust/zip_function.h>

#include <cub/cub.cuh>
#include <vector>

using Ints = thrust::device_vector<int>;

struct Odd {
    __host__ __device__ bool operator()(int x) const { return x % 2; }
};

bool starts(const Ints& found, std::vector<int> expected) {
    const thrust::host_vector<int> copy = found;
    return thrust::equal(expected.begin(), expected.end(), copy.begin());
}

__global__ void small_warp(int* out) {
    using Load = cub::WarpLoad<int, 2, cub::WARP_LOAD_TRANSPOSE, 4>;
    using Sort = cub::WarpMergeSort<int, 2, 4, int>;
    using Exchange = cub::WarpExchange<int, 2, 4>;
    using Store = cub::WarpStore<int, 2, cub::WARP_STORE_STRIPED, 4>;
    __shared__ Load::TempStorage load;
    __shared__ Sort::TempStorage sort;
    __shared__ Exchange::TempStorage exchange;
    __shared__ Store::TempStorage store;
    int keys[2], values[2] = {int(2 * threadIdx.x), int(2 * threadIdx.x + 1)};
    Load(load).Load(out, keys);
    Sort(sort).StableSort(keys, values, thrust::less<int>());
    Exchange(exchange).BlockedToStriped(values, values);
    Store(store).Store(out, values);
}

#define RUN(algorithm, ...) \
    (bytes = storage.size(), assert(!cub::algorithm(storage.data().get(), bytes, __VA_ARGS__)))

// The argument only chooses the device.
void rare_forms(float*) {
    const Ints given{3, 3, 8, 1, 1, 1, 6, 5}, bounds{0, 3, 8};
    Ints first(8), second(8), third(8);
    thrust::device_vector<char> storage(1 << 20);
    size_t bytes;
    const int *x = given.data().get(), *offsets = bounds.data().get();
    int *a = first.data().get(), *b = second.data().get(), *c = third.data().get();
    const thrust::plus<int> plus;
    const thrust::negate<int> negate;

    RUN(DeviceReduce::ArgMin, x, a, a + 1, 8), assert(starts(first, {1, 3}));
    RUN(DeviceReduce::TransformReduce, x, a, 8, plus, negate, 100), assert(starts(first, {72}));
    RUN(DeviceSegmentedReduce::ArgMax, x, (cub::KeyValuePair<int, int>*)a, 2, offsets, offsets + 1),
        assert(starts(first, {2, 8, 3, 6}));
    RUN(DeviceScan::InclusiveScanInit, x, a, plus, 10, 8), assert(starts(first, {13, 16, 24}));
    RUN(DeviceScan::ExclusiveSumByKey, x, x, a, 8), assert(starts(first, {0, 3, 0, 0, 1, 2, 0, 0}));
    RUN(DeviceScan::InclusiveSum, a, 8), assert(starts(first, {0, 3, 3, 3, 4, 6, 6, 6}));
    RUN(DeviceSelect::If, a, b, 8, Odd()), assert(starts(first, {3, 3, 3}) && second[0] == 3);
    RUN(DeviceRunLengthEncode::NonTrivialRuns, x, a, b, c, 8),
        assert(starts(first, {0, 3}) && starts(second, {2, 3}) && third[0] == 2);
    RUN(DeviceSegmentedSort::StableSortKeysDescending, x, a, 8, 2, offsets, offsets + 1),
        assert(starts(first, {8, 3, 3, 6, 5, 1, 1, 1}));
    second = given;
    RUN(DeviceMergeSort::SortPairs, a, b, 5, thrust::greater<int>()), assert(starts(second, {3, 1, 1}));
    first = given;
    small_warp<<<1, 4>>>(a), assert(starts(first, {3, 4, 5, 0, 1, 7, 6, 2}));

    thrust::scatter(given.begin(), given.end(), first.begin(), second.begin()),
        assert(starts(second, {1, 1, 5, 3, 3, 8, 6, 1}));
    thrust::tabulate(first.begin(), first.end(), negate), assert(starts(first, {0, -1, -2}));
    thrust::replace_if(first.begin(), first.end(), Odd(), 9), assert(starts(first, {0, 9, -2}));
    thrust::transform_if(given.begin(), given.end(), first.begin(), negate, Odd()),
        assert(starts(first, {-3, -3, -2}));
    thrust::transform_inclusive_scan(given.begin(), given.end(), first.begin(), negate, plus),
        assert(starts(first, {-3, -6, -14}));
    thrust::reverse_copy(given.begin(), given.end(),
                         thrust::make_transform_output_iterator(first.begin(), negate)),
        assert(starts(first, {-5, -6, -1}));
    const auto pairs = thrust::make_zip_iterator(given.begin(), first.begin());
    thrust::transform(pairs, pairs + 8, second.begin(), thrust::make_zip_function(plus)),
        assert(starts(second, {-2, -3, 7}));
    first = given;
    assert(thrust::unique_by_key(first.begin(), first.end(), second.begin()).first - first.begin() == 5 &&
           starts(second, {-2, 7}));
    thrust::upper_bound(bounds.begin(), bounds.end(), given.begin(), given.end(), first.begin()),
        assert(starts(first, {2, 2, 3, 1}));
    assert(thrust::binary_search(bounds.begin(), bounds.end(), 3) &&
           !thrust::binary_search(bounds.begin(), bounds.end(), 4));
    assert(thrust::is_sorted(bounds.begin(), bounds.end()) && !thrust::is_sorted(given.begin(), given.end()));
    assert(thrust::any_of(given.begin(), given.end(), Odd()) &&
           !thrust::all_of(given.begin(), given.end(), Odd()));
    assert(thrust::find(given.begin(), given.end(), 6) - given.begin() == 6);
    assert(*thrust::minmax_element(given.begin(), given.end()).second == 8);
    first = given;
    thrust::sort(first.rbegin(), first.rend()), assert(starts(first, {8, 6, 5}));

    const thrust::device_ptr<int> owned = thrust::device_malloc<int>(2);
    thrust::fill_n(owned, 2, 4), owned[1] += 1, assert(starts(Ints(owned, owned + 2), {4, 5}));
    thrust::device_free(owned);
    thrust::device_vector<bool> flags(8);
    thrust::transform(given.begin(), given.end(), flags.begin(), Odd()), assert(flags[0] && !flags[2]);
}
