// libcu++ on the CPU: cuda::std is the host's standard library, with the few names that it adds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "../cuda_runtime.h"
#include "functors.h"

#define CCCL_VERSION 3000001
#define CCCL_MAJOR_VERSION 3
#define CCCL_MINOR_VERSION 0

namespace cuda {

namespace std {

using namespace ::std;
using ow::functors::equal_to, ow::functors::identity, ow::functors::less, ow::functors::plus;

template <typename To, typename From>
constexpr To bit_cast(const From& value) {
    return __builtin_bit_cast(To, value);
}

}  // namespace std

using ow::functors::maximum, ow::functors::minimum;

enum thread_scope { thread_scope_system, thread_scope_device, thread_scope_block, thread_scope_thread = 10 };

template <typename Left, typename Right>
constexpr auto ceil_div(Left a, Right b) {
    return ::std::common_type_t<Left, Right>(a / b + (a % b != 0));
}
template <typename Left, typename Right>
constexpr auto round_up(Left a, Right b) {
    return ::cuda::ceil_div(a, b) * b;
}
template <typename Left, typename Right>
constexpr auto round_down(Left a, Right b) {
    return a / b * b;
}

}  // namespace cuda
