// The iterators that Thrust and CUB share, which compute their items on demand.
#pragma once

#include <iterator>
#include <type_traits>

namespace ow::libraries {

using Count = std::ptrdiff_t;

template <typename Iterator>
using ValueOf = typename std::iterator_traits<Iterator>::value_type;

template <typename Iterator, typename = void>
inline constexpr bool has_item = false;
template <typename Iterator>
inline constexpr bool has_item<Iterator, decltype(void(&Iterator::item))> = true;

// Like items[i], but a device_ptr gives the element itself, as it does to a functor on a GPU.
template <typename Iterator>
constexpr decltype(auto) item_at(Iterator items, Count i) {
    if constexpr (has_item<Iterator>)
        return (items + i).item();
    else
        return items[i];
}

// An iterator that moves by moving `position`. Self has `item()`.
template <typename Self, typename Position, typename Value, typename Reference = Value>
struct Stepper {
    using value_type = std::remove_cv_t<Value>;
    using reference = Reference;
    using pointer = void;
    using difference_type = Count;
    using iterator_category = std::random_access_iterator_tag;

    Position position;

    constexpr Position base() const { return position; }
    constexpr Reference operator*() const { return static_cast<const Self&>(*this).item(); }
    constexpr Reference operator[](Count i) const { return *(*this + i); }
    constexpr Self& operator+=(Count n) { return position += n, static_cast<Self&>(*this); }
    constexpr Self& operator-=(Count n) { return *this += -n; }
    constexpr Self& operator++() { return *this += 1; }
    constexpr Self& operator--() { return *this += -1; }
    constexpr Self operator++(int) { return ++*this - 1; }
    constexpr Self operator--(int) { return --*this + 1; }
    constexpr Self operator+(Count n) const { return Self(static_cast<const Self&>(*this)) += n; }
    constexpr Self operator-(Count n) const { return *this + -n; }
    friend constexpr Self operator+(Count n, const Self& self) { return self + n; }
    constexpr Count operator-(const Stepper& other) const {
        if constexpr (std::is_arithmetic_v<Position>)
            return Count(position) - Count(other.position);
        else
            return position - other.position;
    }
#define OW_COMPARE(sign) \
    friend constexpr bool operator sign(const Self& a, const Self& b) { return a - b sign 0; }
    OW_COMPARE(==) OW_COMPARE(!=) OW_COMPARE(<) OW_COMPARE(<=) OW_COMPARE(>) OW_COMPARE(>=)
#undef OW_COMPARE
};

// Takes any value, and keeps none.
struct Ignored {
    template <typename T>
    constexpr void operator=(const T&) const {}
};

template <typename Function, typename Iterator>
using Transformed =
    std::decay_t<std::invoke_result_t<Function&, decltype(item_at(std::declval<Iterator>(), 0))>>;

}  // namespace ow::libraries

namespace thrust {

template <typename T, typename... Unused>
struct counting_iterator : ow::libraries::Stepper<counting_iterator<T, Unused...>, T, T> {
    constexpr explicit counting_iterator(T first = T()) : counting_iterator::Stepper{first} {}
    constexpr T item() const { return this->position; }
};

template <typename T, typename... Unused>
struct constant_iterator : ow::libraries::Stepper<constant_iterator<T, Unused...>, std::ptrdiff_t, T> {
    T value;
    constexpr explicit constant_iterator(T value = T(), std::ptrdiff_t index = 0)
        : constant_iterator::Stepper{index}, value(value) {}
    constexpr T item() const { return value; }
};

template <typename... Unused>
struct discard_iterator
    : ow::libraries::Stepper<discard_iterator<Unused...>, std::ptrdiff_t, ow::libraries::Ignored> {
    constexpr explicit discard_iterator(std::ptrdiff_t index = 0) : discard_iterator::Stepper{index} {}
    constexpr ow::libraries::Ignored item() const { return {}; }
};

template <typename Function, typename Iterator,
          typename Result = ow::libraries::Transformed<Function, Iterator>, typename... Unused>
struct transform_iterator : ow::libraries::Stepper<transform_iterator<Function, Iterator, Result, Unused...>,
                                                   Iterator, std::decay_t<Result>> {
    Function function;
    constexpr transform_iterator(Iterator items, Function function = Function())
        : transform_iterator::Stepper{items}, function(function) {}
    constexpr std::decay_t<Result> item() const {
        return Function(function)(ow::libraries::item_at(this->position, 0));
    }
};

template <typename Items, typename Indices>
struct permutation_iterator
    : ow::libraries::Stepper<permutation_iterator<Items, Indices>, Indices, ow::libraries::ValueOf<Items>,
                             decltype(ow::libraries::item_at(std::declval<Items>(), 0))> {
    Items items;
    constexpr permutation_iterator(Items items, Indices indices)
        : permutation_iterator::Stepper{indices}, items(items) {}
    constexpr decltype(auto) item() const {
        return ow::libraries::item_at(items, ow::libraries::item_at(this->position, 0));
    }
};

template <typename T>
constexpr auto make_counting_iterator(T first) {
    return counting_iterator<T>(first);
}
template <typename T>
constexpr auto make_constant_iterator(T value, std::ptrdiff_t index = 0) {
    return constant_iterator<T>(value, index);
}
constexpr auto make_discard_iterator(std::ptrdiff_t index = 0) { return discard_iterator<>(index); }
template <typename Iterator, typename Function>
constexpr auto make_transform_iterator(Iterator items, Function function) {
    return transform_iterator<Function, Iterator>(items, function);
}
template <typename Items, typename Indices>
constexpr auto make_permutation_iterator(Items items, Indices indices) {
    return permutation_iterator<Items, Indices>(items, indices);
}

using std::make_reverse_iterator, std::reverse_iterator;

}  // namespace thrust
