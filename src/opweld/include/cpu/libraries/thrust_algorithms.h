// Thrust's algorithms. They run on the calling thread, in host code or in a kernel.
#pragma once

#include "sequences.h"
#include "thrust_iterators.h"

#define OW_EACH(i)             \
    const DeviceAccess access; \
    for (ptrdiff_t i = 0, size = last - first; i < size; ++i)
// Does its work for the i-th run, [begin, end), and counts the `runs`.
#define OW_RUNS(...)                                    \
    const DeviceAccess access;                          \
    const ptrdiff_t runs = ow::libraries::for_each_run( \
        first, last - first, equal, [&](ptrdiff_t i, ptrdiff_t begin, ptrdiff_t end) { __VA_ARGS__; })
#define OW_TRANSFORMED \
    thrust::make_transform_iterator(first, function), thrust::make_transform_iterator(last, function)

namespace thrust {

using ow::libraries::DeviceAccess, ow::libraries::item_at, ow::libraries::ValueOf;

// Item by item.

template <typename In, typename Function>
In for_each(In first, In last, Function function) {
    OW_EACH(i) function(item_at(first, i));
    return last;
}

template <typename In, typename Function>
In for_each_n(In first, ptrdiff_t count, Function function) {
    return thrust::for_each(first, first + count, function);
}

template <typename In, typename Out, typename Function>
Out transform(In first, In last, Out out, Function function) {
    OW_EACH(i) item_at(out, i) = function(item_at(first, i));
    return out + (last - first);
}

template <typename In, typename Other, typename Out, typename Function>
Out transform(In first, In last, Other other, Out out, Function function) {
    OW_EACH(i) item_at(out, i) = function(item_at(first, i), item_at(other, i));
    return out + (last - first);
}

template <typename In, typename Stencil, typename Out, typename Function, typename Passes>
Out transform_if(In first, In last, Stencil stencil, Out out, Function function, Passes passes) {
    OW_EACH(i) if (passes(item_at(stencil, i))) item_at(out, i) = function(item_at(first, i));
    return out + (last - first);
}

template <typename In, typename Out, typename Function, typename Passes>
Out transform_if(In first, In last, Out out, Function function, Passes passes) {
    return thrust::transform_if(first, last, first, out, function, passes);
}

template <typename In, typename Out>
Out copy(In first, In last, Out out) {
    const DeviceAccess access;
    for (; first != last; ++first, ++out) *out = ValueOf<In>(*first);
    return out;
}

template <typename In, typename Out>
Out copy_n(In first, ptrdiff_t count, Out out) {
    return thrust::copy(first, first + count, out);
}

template <typename Out, typename Function>
void tabulate(Out first, Out last, Function function) {
    OW_EACH(i) item_at(first, i) = function(i);
}

template <typename Out, typename Function>
void generate(Out first, Out last, Function function) {
    OW_EACH(i) item_at(first, i) = function();
}

template <typename Out, typename Function>
Out generate_n(Out first, ptrdiff_t count, Function function) {
    return thrust::generate(first, first + count, function), first + count;
}
template <typename Out, typename T>
void uninitialized_fill(Out first, Out last, const T& value) {
    OW_EACH(i) new (&item_at(first, i)) ValueOf<Out>(value);
}
template <typename Out, typename T>
Out uninitialized_fill_n(Out first, ptrdiff_t count, const T& value) {
    return thrust::uninitialized_fill(first, first + count, value), first + count;
}
template <typename In, typename Out>
Out uninitialized_copy(In first, In last, Out out) {
    OW_EACH(i) new (&item_at(out, i)) ValueOf<Out>(item_at(first, i));
    return out + (last - first);
}
template <typename Out, typename T>
void fill(Out first, Out last, const T& value) {
    OW_EACH(i) item_at(first, i) = value;
}

template <typename Out, typename T>
Out fill_n(Out first, ptrdiff_t count, const T& value) {
    return thrust::fill(first, first + count, value), first + count;
}

template <typename Out, typename T = ValueOf<Out>>
void sequence(Out first, Out last, T start = 0, T step = 1) {
    OW_EACH(i) item_at(first, i) = start + step * T(i);
}

template <typename Out, typename Passes, typename T>
void replace_if(Out first, Out last, Passes passes, const T& value) {
    OW_EACH(i) if (passes(item_at(first, i))) item_at(first, i) = value;
}

template <typename Out, typename Stencil, typename Passes, typename T>
void replace_if(Out first, Out last, Stencil stencil, Passes passes, const T& value) {
    OW_EACH(i) if (passes(item_at(stencil, i))) item_at(first, i) = value;
}
template <typename In, typename Out, typename Passes, typename T>
Out replace_copy_if(In first, In last, Out out, Passes passes, const T& value) {
    OW_EACH(i) item_at(out, i) = passes(item_at(first, i)) ? value : item_at(first, i);
    return out + (last - first);
}
template <typename In, typename Out, typename T>
Out replace_copy(In first, In last, Out out, const T& old, const T& value) {
    return thrust::replace_copy_if(first, last, out, placeholders::_1 == old, value);
}
template <typename Out, typename T>
void replace(Out first, Out last, const T& old, const T& value) {
    OW_EACH(i) if (item_at(first, i) == old) item_at(first, i) = value;
}

template <typename Indices, typename In, typename Out>
Out gather(Indices first, Indices last, In in, Out out) {
    OW_EACH(i) item_at(out, i) = item_at(in, item_at(first, i));
    return out + (last - first);
}

template <typename In, typename Indices, typename Out>
void scatter(In first, In last, Indices indices, Out out) {
    OW_EACH(i) item_at(out, item_at(indices, i)) = item_at(first, i);
}

template <typename Indices, typename Stencil, typename In, typename Out, typename Passes = identity<>>
Out gather_if(Indices first, Indices last, Stencil stencil, In in, Out out, Passes passes = {}) {
    OW_EACH(i) if (passes(item_at(stencil, i))) item_at(out, i) = item_at(in, item_at(first, i));
    return out + (last - first);
}
template <typename In, typename Indices, typename Stencil, typename Out, typename Passes = identity<>>
void scatter_if(In first, In last, Indices indices, Stencil stencil, Out out, Passes passes = {}) {
    OW_EACH(i) if (passes(item_at(stencil, i))) item_at(out, item_at(indices, i)) = item_at(first, i);
}
template <typename In, typename Other>
Other swap_ranges(In first, In last, Other other) {
    OW_EACH(i) {
        const ValueOf<In> kept = item_at(first, i);
        item_at(first, i) = item_at(other, i), item_at(other, i) = kept;
    }
    return other + (last - first);
}

template <typename In>
void reverse(In first, In last) {
    thrust::swap_ranges(first, first + (last - first) / 2, std::make_reverse_iterator(last));
}

template <typename In, typename Out>
Out reverse_copy(In first, In last, Out out) {
    return thrust::copy(std::make_reverse_iterator(last), std::make_reverse_iterator(first), out);
}

template <typename In, typename Out, typename Op = minus<>>
Out adjacent_difference(In first, In last, Out out, Op op = {}) {
    const DeviceAccess access;
    for (ptrdiff_t i = last - first - 1; i > 0; --i)
        item_at(out, i) = op(item_at(first, i), item_at(first, i - 1));
    if (first != last) item_at(out, 0) = item_at(first, 0);
    return out + (last - first);
}

// Reductions and scans.

template <typename In, typename T = ValueOf<In>, typename Op = plus<T>>
T reduce(In first, In last, T start = {}, Op op = {}) {
    const DeviceAccess access;
    return ow::libraries::reduce(first, last - first, op, start);
}

template <typename In, typename Function, typename T, typename Op>
T transform_reduce(In first, In last, Function function, T start, Op op) {
    return thrust::reduce(OW_TRANSFORMED, start, op);
}

template <typename In, typename Other, typename T, typename Op = plus<T>, typename Times = multiplies<T>>
T inner_product(In first, In last, Other other, T start, Op op = {}, Times times = {}) {
    const auto product = [&](ptrdiff_t i) { return times(item_at(first, i), item_at(other, i)); };
    return thrust::transform_reduce(counting_iterator<ptrdiff_t>(0),
                                    counting_iterator<ptrdiff_t>(last - first), product, start, op);
}

template <typename In, typename Passes>
ptrdiff_t count_if(In first, In last, Passes passes) {
    ptrdiff_t found = 0;
    OW_EACH(i) found += bool(passes(item_at(first, i)));
    return found;
}

template <typename In, typename T>
ptrdiff_t count(In first, In last, const T& value) {
    return thrust::count_if(first, last, [&](const auto& item) { return item == value; });
}

template <typename In, typename Less = less<>>
In min_element(In first, In last, Less precedes = {}) {
    ptrdiff_t best = 0;
    OW_EACH(i) if (precedes(item_at(first, i), item_at(first, best))) best = i;
    return first + best;
}

template <typename In, typename Less = less<>>
In max_element(In first, In last, Less precedes = {}) {
    return thrust::min_element(first, last, [&](const auto& a, const auto& b) { return precedes(b, a); });
}

template <typename In, typename Less = less<>>
pair<In, In> minmax_element(In first, In last, Less precedes = {}) {
    return {thrust::min_element(first, last, precedes), thrust::max_element(first, last, precedes)};
}

template <typename In, typename Out, typename Op = plus<>>
Out inclusive_scan(In first, In last, Out out, Op op = {}) {
    const DeviceAccess access;
    return ow::libraries::scan<true, ValueOf<In>>(first, out, last - first, op), out + (last - first);
}

template <typename In, typename Out, typename T = ValueOf<In>, typename Op = plus<>>
Out exclusive_scan(In first, In last, Out out, T start = {}, Op op = {}) {
    const DeviceAccess access;
    return ow::libraries::scan<false, T>(first, out, last - first, op, start), out + (last - first);
}

template <typename In, typename Out, typename Function, typename Op>
Out transform_inclusive_scan(In first, In last, Out out, Function function, Op op) {
    return thrust::inclusive_scan(OW_TRANSFORMED, out, op);
}

template <typename In, typename Out, typename Function, typename T, typename Op>
Out transform_exclusive_scan(In first, In last, Out out, Function function, T start, Op op) {
    return thrust::exclusive_scan(OW_TRANSFORMED, out, start, op);
}

// Runs of equal keys.

template <typename Keys, typename In, typename Out, typename Equal = equal_to<>, typename Op = plus<>>
Out inclusive_scan_by_key(Keys first, Keys last, In in, Out out, Equal equal = {}, Op op = {}) {
    OW_RUNS(thrust::inclusive_scan(in + begin, in + end, out + begin, op));
    return out + (last - first);
}

template <typename Keys, typename In, typename Out, typename T = ValueOf<In>, typename Equal = equal_to<>,
          typename Op = plus<>>
Out exclusive_scan_by_key(Keys first, Keys last, In in, Out out, T start = {}, Equal equal = {}, Op op = {}) {
    OW_RUNS(thrust::exclusive_scan(in + begin, in + end, out + begin, start, op));
    return out + (last - first);
}

template <typename Keys, typename In, typename Unique, typename Out, typename Equal = equal_to<>,
          typename Op = plus<>>
pair<Unique, Out> reduce_by_key(Keys first, Keys last, In in, Unique unique, Out out, Equal equal = {},
                                Op op = {}) {
    OW_RUNS(item_at(unique, i) = item_at(first, begin),
            item_at(out, i) = ow::libraries::reduce_some<ValueOf<In>>(in + begin, end - begin, op));
    return {unique + runs, out + runs};
}

template <typename Keys, typename In, typename Unique, typename Out, typename Equal = equal_to<>>
pair<Unique, Out> unique_by_key_copy(Keys first, Keys last, In in, Unique unique, Out out, Equal equal = {}) {
    OW_RUNS(item_at(unique, i) = item_at(first, begin), item_at(out, i) = item_at(in, begin));
    return {unique + runs, out + runs};
}

template <typename Keys, typename In, typename Equal = equal_to<>>
pair<Keys, In> unique_by_key(Keys first, Keys last, In in, Equal equal = {}) {
    return thrust::unique_by_key_copy(first, last, in, first, in, equal);
}

template <typename In, typename Out, typename Equal = equal_to<>>
Out unique_copy(In first, In last, Out out, Equal equal = {}) {
    return thrust::unique_by_key_copy(first, last, first, out, discard_iterator<>(), equal).first;
}

template <typename In, typename Equal = equal_to<>>
In unique(In first, In last, Equal equal = {}) {
    return thrust::unique_copy(first, last, first, equal);
}
template <typename In, typename Equal = equal_to<>>
ptrdiff_t unique_count(In first, In last, Equal equal = {}) {
    OW_RUNS();
    return runs;
}

// Selection.

template <typename In, typename Stencil, typename Out, typename Passes>
Out copy_if(In first, In last, Stencil stencil, Out out, Passes passes) {
    const DeviceAccess access;
    return out + ow::libraries::select(first, out, last - first,
                                       [&](ptrdiff_t i) { return passes(item_at(stencil, i)); });
}

template <typename In, typename Out, typename Passes>
Out copy_if(In first, In last, Out out, Passes passes) {
    return thrust::copy_if(first, last, first, out, passes);
}

template <typename In, typename Out, typename Passes>
Out remove_copy_if(In first, In last, Out out, Passes passes) {
    return thrust::copy_if(first, last, out, not_fn(passes));
}

template <typename In, typename Stencil, typename Out, typename Passes>
Out remove_copy_if(In first, In last, Stencil stencil, Out out, Passes passes) {
    return thrust::copy_if(first, last, stencil, out, not_fn(passes));
}
template <typename In, typename Out, typename T>
Out remove_copy(In first, In last, Out out, const T& value) {
    return thrust::remove_copy_if(first, last, out, placeholders::_1 == value);
}
template <typename In, typename Passed, typename Failed, typename Passes>
pair<Passed, Failed> stable_partition_copy(In first, In last, Passed passed, Failed failed, Passes passes) {
    return {thrust::copy_if(first, last, passed, passes),
            thrust::remove_copy_if(first, last, failed, passes)};
}
template <typename In, typename Passed, typename Failed, typename Passes>
pair<Passed, Failed> partition_copy(In first, In last, Passed passed, Failed failed, Passes passes) {
    return thrust::stable_partition_copy(first, last, passed, failed, passes);
}
template <typename In, typename Stencil, typename Passes>
In remove_if(In first, In last, Stencil stencil, Passes passes) {
    return thrust::copy_if(first, last, stencil, first, not_fn(passes));
}

template <typename In, typename Passes>
In remove_if(In first, In last, Passes passes) {
    return thrust::remove_if(first, last, first, passes);
}

template <typename In, typename T>
In remove(In first, In last, T value) {
    return thrust::remove_if(first, last, [&](const auto& item) { return item == value; });
}

// Searches.

template <typename In, typename Passes>
In find_if(In first, In last, Passes passes) {
    OW_EACH(i) if (passes(item_at(first, i))) return first + i;
    return last;
}

template <typename In, typename Passes>
In find_if_not(In first, In last, Passes passes) {
    return thrust::find_if(first, last, not_fn(passes));
}
template <typename In, typename T>
In find(In first, In last, const T& value) {
    return thrust::find_if(first, last, [&](const auto& item) { return item == value; });
}

template <typename In, typename Passes>
bool any_of(In first, In last, Passes passes) {
    return thrust::find_if(first, last, passes) != last;
}

template <typename In, typename Passes>
bool none_of(In first, In last, Passes passes) {
    return !thrust::any_of(first, last, passes);
}

template <typename In, typename Passes>
bool all_of(In first, In last, Passes passes) {
    return !thrust::any_of(first, last, not_fn(passes));
}

template <typename In, typename Other, typename Equal = equal_to<>>
pair<In, Other> mismatch(In first, In last, Other other, Equal same = {}) {
    OW_EACH(i) if (!same(item_at(first, i), item_at(other, i))) return {first + i, other + i};
    return {last, other + (last - first)};
}
template <typename In, typename Other, typename Equal = equal_to<>>
bool equal(In first, In last, Other other, Equal same = {}) {
    return thrust::mismatch(first, last, other, same).first == last;
}

template <typename In, typename Passes>
In partition_point(In first, In last, Passes passes) {
    const DeviceAccess access;
    ptrdiff_t low = 0, high = last - first;
    while (low < high) {
        const ptrdiff_t i = low + (high - low) / 2;
        passes(item_at(first, i)) ? low = i + 1 : high = i;
    }
    return first + low;
}

template <typename In, typename T, typename Less = less<>>
In lower_bound(In first, In last, const T& value, Less precedes = {}) {
    return thrust::partition_point(first, last, [&](const auto& item) { return precedes(item, value); });
}

template <typename In, typename T, typename Less = less<>>
In upper_bound(In first, In last, const T& value, Less precedes = {}) {
    return thrust::partition_point(first, last, [&](const auto& item) { return !precedes(value, item); });
}

template <typename In, typename T, typename Less = less<>>
pair<In, In> equal_range(In first, In last, const T& value, Less precedes = {}) {
    return {thrust::lower_bound(first, last, value, precedes),
            thrust::upper_bound(first, last, value, precedes)};
}
template <typename In, typename T, typename Less = less<>>
bool binary_search(In first, In last, const T& value, Less precedes = {}) {
    return thrust::lower_bound(first, last, value, precedes) !=
           thrust::upper_bound(first, last, value, precedes);
}

template <typename In, typename Values, typename Out, typename Less = less<>>
Out lower_bound(In first, In last, Values begin, Values end, Out out, Less precedes = {}) {
    return thrust::transform(begin, end, out, [&](const auto& value) {
        return thrust::lower_bound(first, last, value, precedes) - first;
    });
}

template <typename In, typename Values, typename Out, typename Less = less<>>
Out upper_bound(In first, In last, Values begin, Values end, Out out, Less precedes = {}) {
    return thrust::transform(begin, end, out, [&](const auto& value) {
        return thrust::upper_bound(first, last, value, precedes) - first;
    });
}

template <typename In, typename Values, typename Out, typename Less = less<>>
Out binary_search(In first, In last, Values begin, Values end, Out out, Less precedes = {}) {
    return thrust::transform(begin, end, out, [&](const auto& value) {
        return thrust::binary_search(first, last, value, precedes);
    });
}

// Sorts, all stable.

template <typename In, typename Less = less<>>
void stable_sort(In first, In last, Less precedes = {}) {
    const DeviceAccess access;
    return ow::libraries::Order(first, last - first, precedes).apply(first, first);
}

template <typename Keys, typename In, typename Less = less<>>
void stable_sort_by_key(Keys first, Keys last, In values, Less precedes = {}) {
    const DeviceAccess access;
    const ow::libraries::Order order(first, last - first, precedes);
    order.apply(first, first), order.apply(values, values);
}

template <typename In, typename Less = less<>>
void sort(In first, In last, Less precedes = {}) {
    thrust::stable_sort(first, last, precedes);
}

template <typename Keys, typename In, typename Less = less<>>
void sort_by_key(Keys first, Keys last, In values, Less precedes = {}) {
    thrust::stable_sort_by_key(first, last, values, precedes);
}

template <typename In, typename Less = less<>>
bool is_sorted(In first, In last, Less precedes = {}) {
    return first == last || thrust::equal(first + 1, last, first, not_fn(precedes));
}

template <typename In, typename Passes>
In stable_partition(In first, In last, Passes passes) {
    thrust::stable_sort(first, last, [&](const auto& a, const auto& b) { return passes(a) && !passes(b); });
    return thrust::partition_point(first, last, passes);
}

template <typename In, typename Passes>
In partition(In first, In last, Passes passes) {
    return thrust::stable_partition(first, last, passes);
}

template <typename In, typename Other, typename Out, typename Less = less<>>
Out merge(In first, In last, Other begin, Other end, Out out, Less precedes = {}) {
    const Out done = thrust::copy(begin, end, thrust::copy(first, last, out));
    return thrust::stable_sort(out, done, precedes), done;
}

// Set operations on sorted ranges. Each keeps the items that are only in the first, only in the second, or in
// both.

#define OW_SET(name, keeps_first, keeps_second, keeps_common)                                        \
    template <typename In, typename Other, typename Out, typename Less = less<>>                     \
    Out name(In first, In last, Other begin, Other end, Out out, Less precedes = {}) {               \
        const DeviceAccess access;                                                                   \
        while (first != last || begin != end) {                                                      \
            if (begin == end || (first != last && precedes(item_at(first, 0), item_at(begin, 0)))) { \
                if (keeps_first) item_at(out++, 0) = item_at(first, 0);                              \
                ++first;                                                                             \
            } else if (first == last || precedes(item_at(begin, 0), item_at(first, 0))) {            \
                if constexpr (keeps_second) item_at(out++, 0) = item_at(begin, 0);                   \
                ++begin;                                                                             \
            } else {                                                                                 \
                if (keeps_common) item_at(out++, 0) = item_at(first, 0);                             \
                ++first, ++begin;                                                                    \
            }                                                                                        \
        }                                                                                            \
        return out;                                                                                  \
    }
OW_SET(set_union, true, true, true)
OW_SET(set_intersection, false, false, true)
OW_SET(set_difference, true, false, false)
OW_SET(set_symmetric_difference, true, true, false)
#undef OW_SET

#define OW_POLICY(name)                        \
    template <typename... Argument>            \
    auto name(Policy, Argument... arguments) { \
        return thrust::name(arguments...);     \
    }
// clang-format off
OW_POLICY(for_each) OW_POLICY(for_each_n) OW_POLICY(transform) OW_POLICY(transform_if) OW_POLICY(copy)
OW_POLICY(copy_n) OW_POLICY(tabulate) OW_POLICY(generate) OW_POLICY(fill) OW_POLICY(fill_n)
OW_POLICY(sequence) OW_POLICY(replace_if) OW_POLICY(replace) OW_POLICY(gather) OW_POLICY(scatter)
OW_POLICY(swap_ranges) OW_POLICY(reverse) OW_POLICY(reverse_copy) OW_POLICY(adjacent_difference)
OW_POLICY(reduce) OW_POLICY(transform_reduce) OW_POLICY(inner_product) OW_POLICY(count_if) OW_POLICY(count)
OW_POLICY(min_element) OW_POLICY(max_element) OW_POLICY(minmax_element) OW_POLICY(inclusive_scan)
OW_POLICY(exclusive_scan) OW_POLICY(transform_inclusive_scan) OW_POLICY(transform_exclusive_scan)
OW_POLICY(inclusive_scan_by_key) OW_POLICY(exclusive_scan_by_key) OW_POLICY(reduce_by_key)
OW_POLICY(unique_by_key_copy) OW_POLICY(unique_by_key) OW_POLICY(unique_copy) OW_POLICY(unique)
OW_POLICY(copy_if) OW_POLICY(remove_copy_if) OW_POLICY(remove_if) OW_POLICY(remove) OW_POLICY(find_if)
OW_POLICY(find) OW_POLICY(any_of) OW_POLICY(none_of) OW_POLICY(all_of) OW_POLICY(equal)
OW_POLICY(partition_point) OW_POLICY(lower_bound) OW_POLICY(upper_bound) OW_POLICY(binary_search)
OW_POLICY(stable_sort) OW_POLICY(stable_sort_by_key) OW_POLICY(sort) OW_POLICY(sort_by_key)
OW_POLICY(is_sorted) OW_POLICY(stable_partition) OW_POLICY(partition) OW_POLICY(merge)
OW_POLICY(generate_n) OW_POLICY(uninitialized_fill) OW_POLICY(uninitialized_fill_n) OW_POLICY(uninitialized_copy)
OW_POLICY(replace_copy_if) OW_POLICY(replace_copy) OW_POLICY(gather_if) OW_POLICY(scatter_if)
OW_POLICY(unique_count) OW_POLICY(remove_copy) OW_POLICY(stable_partition_copy) OW_POLICY(partition_copy)
OW_POLICY(find_if_not) OW_POLICY(mismatch) OW_POLICY(equal_range) OW_POLICY(set_union)
OW_POLICY(set_intersection) OW_POLICY(set_difference) OW_POLICY(set_symmetric_difference)
// clang-format on

}  // namespace thrust

#undef OW_POLICY
#undef OW_TRANSFORMED
#undef OW_RUNS
#undef OW_EACH
