// Tries Thrust on `x`, and writes a row of `out` for each algorithm.
#include <thrust/adjacent_difference.h>
#include <thrust/binary_search.h>
#include <thrust/complex.h>
#include <thrust/count.h>
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/extrema.h>
#include <thrust/find.h>
#include <thrust/functional.h>
#include <thrust/gather.h>
#include <thrust/generate.h>
#include <thrust/host_vector.h>
#include <thrust/inner_product.h>
#include <thrust/iterator/constant_iterator.h>
#include <thrust/iterator/discard_iterator.h>
#include <thrust/iterator/permutation_iterator.h>
#include <thrust/iterator/zip_iterator.h>
#include <thrust/merge.h>
#include <thrust/mismatch.h>
#include <thrust/partition.h>
#include <thrust/random.h>
#include <thrust/remove.h>
#include <thrust/replace.h>
#include <thrust/reverse.h>
#include <thrust/scan.h>
#include <thrust/scatter.h>
#include <thrust/sequence.h>
#include <thrust/set_operations.h>
#include <thrust/sort.h>
#include <thrust/transform_reduce.h>
#include <thrust/uninitialized_copy.h>
#include <thrust/uninitialized_fill.h>
#include <thrust/unique.h>

struct Positive {
    __host__ __device__ bool operator()(int x) const { return x > 0; }
};
struct Multiply {
    template <typename Tuple>
    __host__ __device__ void operator()(Tuple items) const {
        thrust::get<2>(items) = thrust::get<0>(items) * thrust::get<1>(items);
    }
};

__global__ void sort_fours(int* x) { thrust::sort(thrust::seq, x + 4 * blockIdx.x, x + 4 * blockIdx.x + 4); }

void algorithms(const int* data, int n, int* out) {
    const auto row = [=](int i) { return thrust::device_pointer_cast(out + i * n); };
    const thrust::device_ptr<const int> x(data);
    thrust::device_vector<int> sorted(x, x + n), order(n);
    thrust::sequence(order.begin(), order.end());
    thrust::stable_sort_by_key(sorted.begin(), sorted.end(), order.begin());
    const thrust::host_vector<int> on_host = sorted;

    row(0)[0] = thrust::reduce(thrust::device, data, data + n);
    row(0)[1] = thrust::max_element(x, x + n) - x;
    row(0)[2] = thrust::count_if(thrust::cuda::par.on(0), data, data + n, Positive());
    row(0)[3] = thrust::inner_product(x, x + n, sorted.begin(), 0);
    row(0)[4] = thrust::transform_reduce(x, x + n, thrust::negate<int>(), -99, thrust::maximum<int>());
    row(0)[5] = on_host.back() + x[1];
    row(0)[6] = thrust::norm(thrust::complex<float>(3, 4) * 2.f);
    row(0)[7] = (thrust::conj(thrust::complex<float>(3, 4)) * thrust::complex<double>(0, 2) - 1).real();
    thrust::default_random_engine engine(7);
    engine.discard(1000000);
    row(0)[8] = engine();
    row(0)[9] = thrust::uniform_int_distribution<int>(10, 1009)(engine);
    thrust::copy(order.begin(), order.end(), row(1));
    thrust::gather(order.begin(), order.end(), x, row(2));
    thrust::exclusive_scan(x, x + n, row(3), 5);
    thrust::reduce_by_key(sorted.begin(), sorted.end(), thrust::make_constant_iterator(1),
                          thrust::make_discard_iterator(), row(4));
    thrust::lower_bound(sorted.begin(), sorted.end(), x, x + n, row(5));
    const auto zipped = thrust::make_zip_iterator(thrust::make_tuple(x, order.begin(), row(6)));
    thrust::for_each(zipped, zipped + n, Multiply());
    thrust::adjacent_difference(x, x + n, row(7));
    thrust::copy_if(x, x + n, row(8), Positive());
    thrust::transform(x, x + n, thrust::make_permutation_iterator(x, order.begin()), row(9),
                      thrust::minus<int>());
    thrust::inclusive_scan_by_key(sorted.begin(), sorted.end(), sorted.begin(), row(10));
    thrust::merge(sorted.begin(), sorted.begin() + n / 2, sorted.begin(), sorted.begin() + n / 2, row(11));

    for (int i = 12; i < 16; ++i) thrust::copy_n(x, n, row(i));
    thrust::stable_partition(row(12), row(13), Positive());
    thrust::reverse(row(13), row(14));
    sort_fours<<<n / 4, 1>>>(thrust::raw_pointer_cast(row(14)));
    const auto pairs = thrust::make_zip_iterator(row(15), order.begin());
    thrust::sort(pairs, pairs + n, thrust::greater<thrust::tuple<int, int>>());
    thrust::copy(order.begin(), order.end(), row(15));
    sorted.erase(thrust::unique(sorted.begin(), sorted.end()), sorted.end());
    thrust::copy(sorted.begin(), thrust::remove(sorted.begin(), sorted.end(), 0), row(16));
}

struct Seven {
    __host__ __device__ int operator()() const { return 7; }
};

// `data` holds two sorted halves.
void sets_and_placeholders(const int* data, int n, int* out) {
    using namespace thrust::placeholders;
    const auto row = [=](int i) { return thrust::device_pointer_cast(out + i * n); };
    const thrust::device_ptr<const int> x(data), half = x + n / 2, end = x + n;
    const auto backwards = thrust::make_reverse_iterator(thrust::make_counting_iterator(n));
    row(0)[0] = thrust::unique_count(x, half);
    row(0)[1] = thrust::find_if_not(x, end, _1 < 3) - x;
    row(0)[2] = thrust::mismatch(x, half, half).first - x;
    row(0)[3] = thrust::equal_range(x, half, 1).second - x;
    thrust::set_union(x, half, half, end, row(1));
    thrust::set_intersection(thrust::device, x, half, half, end, row(2));
    thrust::set_difference(x, half, half, end, row(3));
    thrust::set_symmetric_difference(x, half, half, end, row(4));
    thrust::transform(x, half, half, row(5), -_1 + 2 * _2);
    thrust::uninitialized_copy(x, end, row(6));
    thrust::for_each(row(6), row(7), _1 *= 3);
    thrust::replace_if(row(6), row(7), x, _1 > 1 && _1 != 5, -1);
    thrust::replace_copy(x, end, row(7), 1, 9);
    thrust::remove_copy(x, end, row(8), 1);
    thrust::stable_partition_copy(x, end, row(9), row(10), _1 % 2 == 0);
    thrust::gather_if(backwards, backwards + n, x, x, row(11), _1 > 2);
    thrust::scatter_if(x, end, backwards, x, row(12), _1 > 2);
    thrust::uninitialized_fill_n(thrust::generate_n(row(13), 2, Seven()), 1, 8);
}
