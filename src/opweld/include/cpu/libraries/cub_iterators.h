// CUB's iterators. All but the last are Thrust's under other names.
#pragma once

#include "cub_types.h"
#include "iterators.h"

namespace cub {

template <typename T, typename Offset = ptrdiff_t>
using CountingInputIterator = thrust::counting_iterator<T>;
template <typename T, typename Offset = ptrdiff_t>
using ConstantInputIterator = thrust::constant_iterator<T>;
template <typename Offset = ptrdiff_t>
using DiscardOutputIterator = thrust::discard_iterator<>;
template <typename T, typename Function, typename Iterator, typename Offset = ptrdiff_t>
using TransformInputIterator = thrust::transform_iterator<Function, Iterator, T>;
template <CacheLoadModifier Cache, typename T, typename Offset = ptrdiff_t>
using CacheModifiedInputIterator = const T*;
template <CacheStoreModifier Cache, typename T, typename Offset = ptrdiff_t>
using CacheModifiedOutputIterator = T*;

template <typename Iterator, typename Offset = ptrdiff_t, typename T = ow::libraries::ValueOf<Iterator>>
struct ArgIndexInputIterator
    : ow::libraries::Stepper<ArgIndexInputIterator<Iterator, Offset, T>, Offset, KeyValuePair<Offset, T>> {
    Iterator items;
    constexpr ArgIndexInputIterator(Iterator items, Offset index = 0)
        : ArgIndexInputIterator::Stepper{index}, items(items) {}
    constexpr KeyValuePair<Offset, T> item() const {
        return {this->position, ow::libraries::item_at(items, this->position)};
    }
};

}  // namespace cub
