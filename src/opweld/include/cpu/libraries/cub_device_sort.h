// CUB's device sorts. All are stable.
#pragma once

#include "cub_device.h"

namespace ow::libraries {

// What a radix sort reads and writes. Without values, Value is cub::NullType.
template <typename Key, typename Value = cub::NullType>
struct Sorting {
    const Key* keys;
    Key* sorted_keys;
    const Value* values = nullptr;
    Value* sorted_values = nullptr;

    template <typename Begins, typename Ends>
    cudaError_t run(void* storage, size_t& bytes, bool descending, Count segments, Begins begins, Ends ends,
                    int begin_bit, int end_bit) const {
        if (begin_bit < 0 || end_bit < begin_bit || end_bit > int(8 * sizeof(Key)))
            return cudaErrorInvalidValue;
        return with_storage(storage, bytes, [&] {
            for (Count i = 0; i < segments; ++i) {
                const Count begin = item_at(begins, i), count = item_at(ends, i) - begin;
                if (count <= 0) continue;
                const Order order(keys + begin, count, descending, begin_bit, end_bit);
                order.apply(keys + begin, sorted_keys + begin);
                if constexpr (!std::is_same_v<Value, cub::NullType>)
                    order.apply(values + begin, sorted_values + begin);
            }
        });
    }
};

// A sort may leave its result in either buffer. This one picks the second, so code that forgets to call
// Current() fails here too.
template <typename... Buffer>
cudaError_t flip(cudaError_t error, bool has_sorted, Buffer&... buffers) {
    if (has_sorted && !error) ((buffers.selector ^= 1), ...);
    return error;
}

}  // namespace ow::libraries

// The four forms of one sort. OW_TEMPLATE, OW_PARAMETERS and OW_ARGUMENTS hold what the three classes differ
// in.
#define OW_SORTS(Prefix, Suffix, descending)                                                                 \
    OW_TEMPLATE(typename Key)                                                                                \
    static cudaError_t Prefix##Keys##Suffix(void* storage, size_t& bytes, const Key* keys, Key* sorted,      \
                                            ptrdiff_t count, OW_PARAMETERS) {                                \
        return ow::libraries::Sorting<Key>{keys, sorted}.run(storage, bytes, descending, OW_ARGUMENTS);      \
    }                                                                                                        \
    OW_TEMPLATE(typename Key, typename Value)                                                                \
    static cudaError_t Prefix##Pairs##Suffix(void* storage, size_t& bytes, const Key* keys, Key* sorted,     \
                                             const Value* values, Value* moved, ptrdiff_t count,             \
                                             OW_PARAMETERS) {                                                \
        return ow::libraries::Sorting<Key, Value>{keys, sorted, values, moved}.run(                          \
            storage, bytes, descending, OW_ARGUMENTS);                                                       \
    }                                                                                                        \
    OW_TEMPLATE(typename Key)                                                                                \
    static cudaError_t Prefix##Keys##Suffix(void* storage, size_t& bytes, DoubleBuffer<Key>& keys,           \
                                            ptrdiff_t count, OW_PARAMETERS) {                                \
        const ow::libraries::Sorting<Key> sorting{keys.Current(), keys.Alternate()};                         \
        return ow::libraries::flip(sorting.run(storage, bytes, descending, OW_ARGUMENTS), storage, keys);    \
    }                                                                                                        \
    OW_TEMPLATE(typename Key, typename Value)                                                                \
    static cudaError_t Prefix##Pairs##Suffix(void* storage, size_t& bytes, DoubleBuffer<Key>& keys,          \
                                             DoubleBuffer<Value>& values, ptrdiff_t count, OW_PARAMETERS) {  \
        const ow::libraries::Sorting<Key, Value> sorting{keys.Current(), keys.Alternate(), values.Current(), \
                                                         values.Alternate()};                                \
        return ow::libraries::flip(sorting.run(storage, bytes, descending, OW_ARGUMENTS), storage, keys,     \
                                   values);                                                                  \
    }
#define OW_BOTH_WAYS(Prefix) OW_SORTS(Prefix, , false) OW_SORTS(Prefix, Descending, true)
#define OW_STREAM cudaStream_t = nullptr, bool = false
#define OW_BITS int begin_bit = 0, int end_bit = 8 * sizeof(Key)

namespace cub {

struct DeviceRadixSort {
#define OW_TEMPLATE(...) template <__VA_ARGS__, typename Size = void>
#define OW_PARAMETERS OW_BITS, OW_STREAM
#define OW_ARGUMENTS 1, thrust::constant_iterator<int>(0), &count, begin_bit, end_bit
    OW_BOTH_WAYS(Sort)
#undef OW_ARGUMENTS
#undef OW_PARAMETERS
#undef OW_TEMPLATE
};

#define OW_TEMPLATE(...) template <__VA_ARGS__, typename Begins, typename Ends>

struct DeviceSegmentedRadixSort {
#define OW_PARAMETERS ptrdiff_t segments, Begins begins, Ends ends, OW_BITS, OW_STREAM
#define OW_ARGUMENTS segments, begins, ends, begin_bit, end_bit
    OW_BOTH_WAYS(Sort)
#undef OW_ARGUMENTS
#undef OW_PARAMETERS
};

struct DeviceSegmentedSort {
#define OW_PARAMETERS ptrdiff_t segments, Begins begins, Ends ends, OW_STREAM
#define OW_ARGUMENTS segments, begins, ends, 0, 8 * sizeof(Key)
    OW_BOTH_WAYS(Sort)
    OW_BOTH_WAYS(StableSort)
#undef OW_ARGUMENTS
#undef OW_PARAMETERS
};

struct DeviceMergeSort {
    template <typename Keys, typename Values, typename Sorted, typename Moved, typename Less>
    static cudaError_t SortPairsCopy(void* storage, size_t& bytes, Keys keys, Values values, Sorted sorted,
                                     Moved moved, ptrdiff_t count, Less less, OW_STREAM) {
        return ow::libraries::with_storage(storage, bytes, [&] {
            const ow::libraries::Order order(keys, count, less);
            order.apply(keys, sorted), order.apply(values, moved);
        });
    }
#define OW_MERGE_SORTS(Prefix)                                                                           \
    template <typename Keys, typename Values, typename Less>                                             \
    static cudaError_t Prefix##Pairs(void* storage, size_t& bytes, Keys keys, Values values,             \
                                     ptrdiff_t count, Less less, OW_STREAM) {                            \
        return SortPairsCopy(storage, bytes, keys, values, keys, values, count, less);                   \
    }                                                                                                    \
    template <typename Keys, typename Sorted, typename Less>                                             \
    static cudaError_t Prefix##KeysCopy(void* storage, size_t& bytes, Keys keys, Sorted sorted,          \
                                        ptrdiff_t count, Less less, OW_STREAM) {                         \
        return ow::libraries::with_storage(                                                              \
            storage, bytes, [&] { ow::libraries::Order(keys, count, less).apply(keys, sorted); });       \
    }                                                                                                    \
    template <typename Keys, typename Less>                                                              \
    static cudaError_t Prefix##Keys(void* storage, size_t& bytes, Keys keys, ptrdiff_t count, Less less, \
                                    OW_STREAM) {                                                         \
        return SortKeysCopy(storage, bytes, keys, keys, count, less);                                    \
    }
    OW_MERGE_SORTS(Sort)
    OW_MERGE_SORTS(StableSort)
#undef OW_MERGE_SORTS
};

}  // namespace cub

#undef OW_TEMPLATE
#undef OW_BITS
#undef OW_STREAM
#undef OW_BOTH_WAYS
#undef OW_SORTS
