// PTX's special registers, barriers and warp operations.
#pragma once

#include "opweld/emulate/ptx/asynchronous.h"
#include "opweld/emulate/warp.h"

namespace ow::ptx {

static OW_INLINE u32 block_threads() { return blockDim.x * blockDim.y * blockDim.z; }

OW_BUILTIN u64 nanoseconds() {
    struct {
        long seconds, rest;
    } now;
    int monotonic_time(int, void*) __asm__("clock_gettime");
    monotonic_time(1, &now);
    return now.seconds * 1'000'000'000 + now.rest;
}

template <typename M>
static OW_BUILTIN void bar_sync(u32 /*barrier*/, Place place = Place::here()) {
    __syncthreads(place);
}

template <typename M, typename T>
static OW_BUILTIN T bar_red(u32 /*barrier*/, bool vote, Place place = Place::here()) {
    if constexpr (has<M, mod::popc>) return __syncthreads_count(vote, place);
    return has<M, mod::and_> ? __syncthreads_and(vote, place) : __syncthreads_or(vote, place);
}

// At a barrier for `count` of the block's threads. Returns the round that the thread came to.
static OW_BUILTIN u32 arrive(u32 barrier, u32 count) {
    __threadfence_block();
    return emulate::runtime->arrive(barrier, count);
}

static OW_BUILTIN void meet(u32 barrier, u32 count, const char* why, Place place) {
    const u32 round = arrive(barrier, count);
    while (!emulate::runtime->has_opened(barrier, round)) wait_for_others(why, place);
    tell(Event::acquired);
}

template <typename M>
static OW_BUILTIN void bar_arrive(u32 barrier, u32 count) {
    arrive(barrier % 16, count);
}

template <typename M>
static OW_BUILTIN void bar_sync_some(u32 barrier, u32 count, Place place = Place::here()) {
    meet(barrier % 16, count, "this barrier waits for more threads than come to it", place);
}

template <typename M>
static OW_BUILTIN void bar_warp(u32 mask, Place place = Place::here()) {
    __syncwarp(mask, place);
}

template <typename M, int, typename T>
static OW_BUILTIN Several<u32, 2> shfl(u32 value, u32 step, u32 limits, u32 mask,
                                       Place place = Place::here()) {
    const int lane = emulate::lane(), by = step & 31, segment = limits >> 8 & 31;
    const int first = lane & segment, bound = first | (limits & 31 & ~segment);
    const int from = has<M, mod::up>     ? lane - by
                     : has<M, mod::down> ? lane + by
                     : has<M, mod::bfly> ? lane ^ by
                                         : first | (by & ~segment);
    const bool is_inside = has<M, mod::up> ? from >= bound : from <= bound;
    constexpr const char* name = has<M, mod::up>     ? "__shfl_up_sync"
                                 : has<M, mod::down> ? "__shfl_down_sync"
                                 : has<M, mod::bfly> ? "__shfl_xor_sync"
                                                     : "__shfl_sync";
    return {emulate::shuffle(name, mask, value, is_inside ? from : lane, place), is_inside};
}

template <typename M, typename T>
static OW_BUILTIN T vote(bool holds, u32 mask, Place place = Place::here()) {
    if constexpr (has<M, mod::all>) return __all_sync(mask, holds, place);
    if constexpr (has<M, mod::any>) return __any_sync(mask, holds, place);
    return has<M, mod::uni> ? __uni_sync(mask, holds, place) : __ballot_sync(mask, holds, place);
}

template <typename M, int, typename T>
static OW_BUILTIN Several<u32, 2> match(T value, u32 mask, Place place = Place::here()) {
    int are_same = 0;
    const u32 lanes = has<M, mod::any> ? __match_any_sync(mask, value, place)
                                       : __match_all_sync(mask, value, &are_same, place);
    return {lanes, u32(are_same)};
}

template <typename M, typename T>
static OW_BUILTIN T redux(T value, u32 mask, Place place = Place::here()) {
    return emulate::reduce("redux", mask, value, place, [](T a, T b) { return updated<M>(a, b); });
}

template <typename M, int>
static OW_BUILTIN Several<u32, 2> elect(u32 mask, Place place = Place::here()) {
    const u32 leader = __builtin_ctz(__ballot_sync(mask, true, place));
    return {leader, leader == emulate::lane()};
}

// source/lanes.py knows this name.
template <typename M, typename T>
static OW_BUILTIN u32 __activemask(Place place = Place::here()) {
    return ::__activemask(place);
}

template <typename M, typename T>
static OW_BUILTIN void nanosleep(T) {
    emulate::yield();
}

template <typename M>
static OW_BUILTIN void trap(Place place = Place::here()) {
    __trap(place);
}

}  // namespace ow::ptx
