// Thrust's device_ptr, and the iterators that CUB does not have.
#pragma once

#include "device_access.h"
#include "iterators.h"
#include "thrust_types.h"

namespace thrust {

template <typename T>
struct device_ptr;

// An element of the device's memory that host code may read and write.
template <typename T>
struct device_reference {
    using value_type = std::remove_const_t<T>;
    T* address;

    operator value_type() const {
        const ow::libraries::DeviceAccess access;
        return *address;
    }
    const device_reference& operator=(const value_type& value) const {
        const ow::libraries::DeviceAccess access;
        return *address = value, *this;
    }
    const device_reference& operator=(const device_reference& other) const {
        return *this = value_type(other);
    }
    device_ptr<T> operator&() const { return device_ptr<T>(address); }
#define OW_UPDATE(sign)                                                         \
    const device_reference& operator sign## = (const value_type& value) const { \
        return *this = value_type(*this) sign value;                            \
    }
    OW_UPDATE(+) OW_UPDATE(-) OW_UPDATE(*) OW_UPDATE(/)
#undef OW_UPDATE
};

template <typename T>
struct device_ptr : ow::libraries::Stepper<device_ptr<T>, T*, T, device_reference<T>> {
    constexpr device_ptr(std::nullptr_t = nullptr) : device_ptr::Stepper{nullptr} {}
    template <typename Other>
    constexpr explicit device_ptr(Other* address) : device_ptr::Stepper{static_cast<T*>(address)} {}
    template <typename Other, typename = std::enable_if_t<std::is_convertible_v<Other*, T*>>>
    constexpr device_ptr(const device_ptr<Other>& other) : device_ptr(other.get()) {}
    template <typename Void, std::enable_if_t<std::is_void_v<Void>, int> = 0>
    constexpr explicit device_ptr(const device_ptr<Void>& other) : device_ptr(other.get()) {}

    constexpr T* get() const { return this->position; }
    constexpr T& item() const { return *get(); }
    constexpr device_reference<T> operator*() const { return {get()}; }
    constexpr device_reference<T> operator[](std::ptrdiff_t i) const { return {get() + i}; }
    constexpr explicit operator bool() const { return get(); }
};

template <>
struct device_ptr<void> {
    void* address;
    constexpr void* get() const { return address; }
};

template <typename T>
constexpr device_ptr<T> device_pointer_cast(T* address) {
    return device_ptr<T>(address);
}
template <typename T>
constexpr T* raw_pointer_cast(const device_ptr<T>& pointer) {
    return pointer.get();
}
template <typename T>
constexpr T* raw_pointer_cast(T* address) {
    return address;
}

template <typename T>
device_ptr<T> device_malloc(size_t count) {
    T* address;
    if (cudaMalloc(&address, count * sizeof(T))) throw std::bad_alloc();
    return device_ptr<T>(address);
}
template <typename T>
void device_free(device_ptr<T> pointer) {
    cudaFree(pointer.get());
}
inline device_ptr<void> device_malloc(size_t bytes) { return {device_malloc<char>(bytes).get()}; }

}  // namespace thrust

namespace ow::libraries {

// Iterators that move together.
template <typename... Iterator>
struct Zipped {
    std::tuple<Iterator...> all;

    constexpr void operator+=(Count n) {
        std::apply([n](auto&... each) { ((each += n), ...); }, all);
    }
    constexpr Count operator-(const Zipped& other) const { return std::get<0>(all) - std::get<0>(other.all); }
};

template <typename Function, typename Iterator>
struct TransformedOutput {
    Function function;
    Iterator out;

    template <typename T>
    constexpr void operator=(const T& value) {
        item_at(out, 0) = function(value);
    }
};

}  // namespace ow::libraries

namespace thrust {

template <typename Tuple>
struct zip_iterator;

template <typename... Iterator>
struct zip_iterator<tuple<Iterator...>>
    : ow::libraries::Stepper<zip_iterator<tuple<Iterator...>>, ow::libraries::Zipped<Iterator...>,
                             tuple<ow::libraries::ValueOf<Iterator>...>,
                             tuple<decltype(ow::libraries::item_at(std::declval<Iterator>(), 0))...>> {
    constexpr zip_iterator(tuple<Iterator...> all = {}) : zip_iterator::Stepper{{all}} {}
    constexpr const tuple<Iterator...>& get_iterator_tuple() const { return this->position.all; }
    constexpr auto item() const {
        const auto items = [](auto... each) {
            return typename zip_iterator::reference(ow::libraries::item_at(each, 0)...);
        };
        return std::apply(items, this->position.all);
    }
};

template <typename... Iterator>
constexpr auto make_zip_iterator(tuple<Iterator...> all) {
    return zip_iterator<tuple<Iterator...>>(all);
}
template <typename... Iterator>
constexpr auto make_zip_iterator(Iterator... each) {
    return zip_iterator<tuple<Iterator...>>({each...});
}

template <typename Function>
constexpr auto make_zip_function(Function function) {
    return [function](auto&& items) { return std::apply(Function(function), items); };
}

template <typename Function, typename Iterator>
struct transform_output_iterator
    : ow::libraries::Stepper<transform_output_iterator<Function, Iterator>, Iterator, void,
                             ow::libraries::TransformedOutput<Function, Iterator>> {
    Function function;
    constexpr transform_output_iterator(Iterator out, Function function)
        : transform_output_iterator::Stepper{out}, function(function) {}
    constexpr ow::libraries::TransformedOutput<Function, Iterator> item() const {
        return {function, this->position};
    }
};

template <typename Iterator, typename Function>
constexpr auto make_transform_output_iterator(Iterator out, Function function) {
    return transform_output_iterator<Function, Iterator>(out, function);
}

}  // namespace thrust
