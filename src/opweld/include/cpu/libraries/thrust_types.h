// Thrust's tuples, functors and execution policies.
#pragma once

#include <functional>
#include <iterator>
#include <system_error>
#include <tuple>

#include "standard.h"
#include "thrust_placeholders.h"

#define THRUST_VERSION 300001
#define THRUST_MAJOR_VERSION 3
#define THRUST_MINOR_VERSION 0

namespace thrust {

using ow::functors::equal_to, ow::functors::less, ow::functors::maximum, ow::functors::minimum,
    ow::functors::plus;
using std::advance, std::distance, std::iterator_traits, std::next, std::prev, std::swap, std::system_error;
using std::bit_and, std::bit_or, std::bit_xor, std::divides, std::minus, std::modulus, std::multiplies,
    std::negate;
using std::get, std::make_pair, std::make_tuple, std::pair, std::tie, std::tuple, std::tuple_element,
    std::tuple_size;
using std::greater, std::greater_equal, std::less_equal, std::not_equal_to;
using std::logical_and, std::logical_not, std::logical_or, std::not_fn;

template <typename T = void>
struct identity : ow::functors::identity {};

template <typename T = void>
struct square {
    template <typename Value>
    constexpr Value operator()(const Value& x) const {
        return x * x;
    }
};

template <typename Argument, typename Result>
struct unary_function {
    using argument_type = Argument;
    using result_type = Result;
};

template <typename First, typename Second, typename Result>
struct binary_function {
    using first_argument_type = First;
    using second_argument_type = Second;
    using result_type = Result;
};

template <typename T>
constexpr T min(const T& a, const T& b) {
    return b < a ? b : a;
}
template <typename T>
constexpr T max(const T& a, const T& b) {
    return a < b ? b : a;
}

// Every policy means the calling thread, so a stream or an allocator changes nothing.
struct Policy {
    constexpr Policy on(cudaStream_t) const { return {}; }
    template <typename Allocator>
    constexpr Policy operator()(Allocator&&) const {
        return {};
    }
};
inline constexpr Policy host, device, seq;

namespace cuda {
inline constexpr Policy par, par_nosync;
}

namespace system {
namespace cuda = thrust::cuda;
using std::system_error;
}  // namespace system

}  // namespace thrust
