// Thrust's vectors. Each holds a std::vector, and can be made from any other.
#pragma once

#include <vector>

#include "thrust_iterators.h"

namespace ow::libraries {

// Memory that kernels may be handed, and whose bounds checked mode knows.
template <typename T>
struct ManagedAllocator {
    using value_type = T;

    T* allocate(size_t count) {
        T* address;
        if (cudaMallocManaged(&address, count * sizeof(T))) throw std::bad_alloc();
        return address;
    }
    void deallocate(T* address, size_t) { cudaFree(address); }
    bool operator==(ManagedAllocator) const { return true; }
    bool operator!=(ManagedAllocator) const { return false; }
};

// std::vector<bool> packs its bits, and has no data().
struct Flag {
    bool value;
    constexpr Flag(bool value = false) : value(value) {}
};

template <typename T, bool OnDevice>
class Vector {
    using Stored = std::conditional_t<std::is_same_v<T, bool>, Flag, T>;
    std::vector<Stored, std::conditional_t<OnDevice, ManagedAllocator<Stored>, std::allocator<Stored>>>
        items_;

  public:
    using value_type = T;
    using size_type = size_t;
    using iterator = std::conditional_t<OnDevice, thrust::device_ptr<T>, T*>;
    using const_iterator = std::conditional_t<OnDevice, thrust::device_ptr<const T>, const T*>;
    using pointer = iterator;

    Vector() = default;
    explicit Vector(size_t count, const T& value = T()) : items_(count, value) {}
    Vector(std::initializer_list<T> items) : items_(items.begin(), items.end()) {}
    template <typename In, typename = ValueOf<In>>
    Vector(In first, In last) {
        assign(first, last);
    }
    template <typename Other, typename = typename Other::iterator>
    Vector(const Other& other) : Vector(other.begin(), other.end()) {}

    size_t size() const { return items_.size(); }
    size_t capacity() const { return items_.capacity(); }
    bool empty() const { return items_.empty(); }
    iterator data() { return iterator(reinterpret_cast<T*>(items_.data())); }
    const_iterator data() const { return const_iterator(reinterpret_cast<const T*>(items_.data())); }
    const_iterator cbegin() const { return begin(); }
    const_iterator cend() const { return end(); }
#define OW_ACCESS(qualifier)                                              \
    auto begin() qualifier { return data(); }                             \
    auto end() qualifier { return data() + size(); }                      \
    auto rbegin() qualifier { return std::make_reverse_iterator(end()); } \
    auto rend() qualifier { return std::make_reverse_iterator(begin()); } \
    decltype(auto) operator[](size_t i) qualifier { return data()[i]; }   \
    decltype(auto) front() qualifier { return data()[0]; }                \
    decltype(auto) back() qualifier { return data()[size() - 1]; }
    OW_ACCESS()
    OW_ACCESS(const)
#undef OW_ACCESS

    void resize(size_t count, const T& value = T()) { items_.resize(count, value); }
    void reserve(size_t count) { items_.reserve(count); }
    void shrink_to_fit() { items_.shrink_to_fit(); }
    void clear() { items_.clear(); }
    void push_back(const T& value) { items_.push_back(value); }
    void pop_back() { items_.pop_back(); }
    void swap(Vector& other) { items_.swap(other.items_); }
    void assign(size_t count, const T& value) { items_.assign(count, value); }
    template <typename In, typename = ValueOf<In>>
    void assign(In first, In last) {
        clear(), insert(end(), first, last);
    }
    template <typename In, typename = ValueOf<In>>
    void insert(const_iterator place, In first, In last) {
        const DeviceAccess access;
        const Count at = place - cbegin();
        std::vector<Stored> added;
        for (; first != last; ++first) added.push_back(T(ValueOf<In>(*first)));
        items_.insert(items_.begin() + at, added.begin(), added.end());
    }
    iterator erase(const_iterator first, const_iterator last) {
        const Count at = first - cbegin();
        items_.erase(items_.begin() + at, items_.begin() + at + (last - first));
        return begin() + at;
    }
    iterator erase(const_iterator place) { return erase(place, place + 1); }
};

}  // namespace ow::libraries

namespace thrust {

template <typename T, typename Allocator = void>
struct host_vector : ow::libraries::Vector<T, false> {
    using host_vector::Vector::Vector;
};

template <typename T, typename Allocator = void>
struct device_vector : ow::libraries::Vector<T, true> {
    using device_vector::Vector::Vector;
};

template <typename T, typename Allocator = void>
using universal_vector = device_vector<T>;

}  // namespace thrust
