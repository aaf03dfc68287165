// Warp operations. Each is one exchange: every lane of a mask contributes a value, and then sees all the
// values.
#pragma once

#include "opweld/emulate/thread.h"

namespace ow::emulate {

// One lane's view of an exchange. It holds until the lane next waits.
struct Met {
    const Exchange& all;
    unsigned lane;

    OW_INLINE unsigned members() const { return all.members[lane]; }
    OW_INLINE unsigned ballot() const { return all.nonzero & members(); }
};

static OW_UNCHECKED Met exchange(const char* name, unsigned mask, uint64_t value, Place place) {
    note(Event::warp_operation, name);
    const unsigned thread = thread_rank();
    if (OW_AS_WARP) return {*ow_warps_exchange(mask, value, place.file, place.line), thread % 32};
    const Waiting waiting;
    return {*runtime->exchange(scheduler, thread, mask, value, place), thread % 32};
}

static OW_INLINE unsigned ballot(const char* name, unsigned mask, bool predicate, Place place) {
    if (OW_AS_WARP) return ow_warps_ballot(mask, predicate, place.file, place.line) & mask;
    return exchange(name, mask, predicate, place).ballot();
}

template <typename T>
OW_INLINE uint64_t to_bits(T value) {
    static_assert(sizeof(T) <= 8, "a warp operation takes a number of at most 8 bytes");
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof(T));
    return bits;
}

// Reading an absent lane gives zero. On a GPU the value is undefined, and checked mode tracks its use.
static OW_INLINE uint64_t from_absent([[maybe_unused]] const char* name, [[maybe_unused]] unsigned lane,
                                      [[maybe_unused]] Place place) {
#ifdef OW_CHECKED
    return runtime->undefined(name, lane, place);
#else
    return 0;
#endif
}

template <typename T>
static OW_UNCHECKED T shuffle(const char* name, unsigned mask, T value, unsigned from, Place place) {
    uint64_t bits = to_bits(value);
    if (OW_AS_WARP) {
        bits = sizeof(T) > 4 ? ow_warps_shuffle64(mask, bits, from, place.file, place.line)
                             : ow_warps_shuffle32(mask, bits, from, place.file, place.line);
        if (mask != ~0u && !(mask >> from & 1)) bits = 0;
    } else {
        const Met met = exchange(name, mask, bits, place);
        bits = met.members() >> from & 1 ? met.all.values[from] : from_absent(name, from, place);
    }
    __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof(T));
    return value;
}

// CUDA overloads its shuffles on int and wider types, so narrower integers come back as int.
template <typename T, bool = __is_class(T)>
struct Shuffled : Stored<T> {};
template <typename T>
struct Shuffled<T, false> : Stored<decltype(+T())> {};

static OW_UNCHECKED unsigned lane() { return thread_rank() % 32; }

template <typename T, typename Combine>
static OW_INLINE T reduce(const char* name, unsigned mask, T value, Place place, Combine combine) {
    const Met met = exchange(name, mask, unsigned(value), place);
    for (unsigned others = met.members() & ~(1u << met.lane); others; others &= others - 1)
        value = combine(value, T(met.all.values[__builtin_ctz(others)]));
    return value;
}

static OW_UNCHECKED constexpr unsigned step(unsigned level, unsigned site) {
    return __builtin_is_constant_evaluated() || OW_AS_WARP || !scheduler
               ? 0
               : runtime->step(scheduler, thread_rank(), level, site);
}

// source/lanes.py puts these, and ow_leave_function, on the way to __activemask().
static OW_INLINE constexpr unsigned enter_function() { return step(~0u, 0); }
static OW_INLINE constexpr bool come_to(const unsigned& function, unsigned loops, unsigned site,
                                        bool may_be_last = false) {
    if (!__builtin_is_constant_evaluated() && OW_AS_WARP && may_be_last) ow_warps_last_round();
    if (!__builtin_is_constant_evaluated()) step(function + loops, site);
    return false;
}

}  // namespace ow::emulate

static OW_INLINE constexpr void ow_leave_function(const unsigned* level) { ow::emulate::step(*level, 0); }

#define OW_SHUFFLE(name, Operand, source)                                                           \
    template <typename T, typename Value = typename ow::emulate::Shuffled<T>::type>                 \
    static OW_INLINE Value name(unsigned mask, T value, Operand operand, int width = 32, OW_HERE) { \
        const unsigned lane = ow::emulate::lane(), step = operand & 31;                             \
        const unsigned first = lane & -width, last = first + width - 1;                             \
        return ow::emulate::shuffle<Value>(#name, mask, value, (source) & 31, place);               \
    }
OW_SHUFFLE(__shfl_sync, int, first | (step & (last - first)))
OW_SHUFFLE(__shfl_up_sync, unsigned, lane >= first + step ? lane - step : lane)
OW_SHUFFLE(__shfl_down_sync, unsigned, lane + step <= last ? lane + step : lane)
OW_SHUFFLE(__shfl_xor_sync, int, (lane ^ step) <= last ? lane ^ step : lane)
#undef OW_SHUFFLE

static OW_INLINE void __syncwarp(unsigned mask = ~0u, OW_HERE) {
    ow::emulate::ballot("__syncwarp", mask, false, place);
}
static OW_INLINE unsigned __activemask(OW_HERE) {
    return OW_AS_WARP ? ow_warps_active() : ow::emulate::exchange("__activemask", 0, 0, place).members();
}

static OW_INLINE unsigned __ballot_sync(unsigned mask, int predicate, OW_HERE) {
    return ow::emulate::ballot("__ballot_sync", mask, predicate, place);
}
static OW_INLINE int __any_sync(unsigned mask, int predicate, OW_HERE) {
    return ow::emulate::ballot("__any_sync", mask, predicate, place) != 0;
}
static OW_INLINE int __all_sync(unsigned mask, int predicate, OW_HERE) {
    return ow::emulate::ballot("__all_sync", mask, !predicate, place) == 0;
}
static OW_INLINE int __uni_sync(unsigned mask, int predicate, OW_HERE) {
    const ow::emulate::Met met = ow::emulate::exchange("__uni_sync", mask, predicate != 0, place);
    return met.ballot() == 0 || met.ballot() == met.members();
}

template <typename T>
static OW_INLINE unsigned __match_any_sync(unsigned mask, T value, OW_HERE) {
    const uint64_t bits = ow::emulate::to_bits(value);
    const ow::emulate::Met met = ow::emulate::exchange("__match_any_sync", mask, bits, place);
    unsigned same = 0;
    for (unsigned lane = 0; lane < 32; ++lane) same |= unsigned(met.all.values[lane] == bits) << lane;
    return same & met.members();
}

template <typename T>
static OW_INLINE unsigned __match_all_sync(unsigned mask, T value, int* predicate, OW_HERE) {
    const uint64_t bits = ow::emulate::to_bits(value);
    const ow::emulate::Met met = ow::emulate::exchange("__match_all_sync", mask, bits, place);
    bool same = true;
    for (unsigned others = met.members(); others; others &= others - 1)
        same &= met.all.values[__builtin_ctz(others)] == bits;
    *predicate = same;
    return same ? met.members() : 0;
}

#define OW_REDUCE(name, T, result)                                                \
    static OW_INLINE T __reduce_##name##_sync(unsigned mask, T value, OW_HERE) {  \
        return ow::emulate::reduce("__reduce_" #name "_sync", mask, value, place, \
                                   [](T a, T b) { return T(result); });           \
    }
OW_REDUCE(add, unsigned, a + b)
OW_REDUCE(add, int, unsigned(a) + unsigned(b))
OW_REDUCE(min, unsigned, a < b ? a : b)
OW_REDUCE(min, int, a < b ? a : b)
OW_REDUCE(max, unsigned, a > b ? a : b)
OW_REDUCE(max, int, a > b ? a : b)
OW_REDUCE(and, unsigned, a& b)
OW_REDUCE(or, unsigned, a | b)
OW_REDUCE(xor, unsigned, a ^ b)
#undef OW_REDUCE
