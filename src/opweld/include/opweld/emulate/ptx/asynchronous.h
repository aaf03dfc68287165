// PTX's asynchronous copies, and the barriers in shared memory that go with them.
//
// A thread yields before it copies, so that the block's other threads catch up. On a GPU a copy takes so long
// to land that kernels start one with no barrier after the last read of its target. Checked mode reports
// that, and treats the copy's bytes as in flight until the wait.
#pragma once

#include "opweld/emulate/ptx/memory.h"

namespace ow::ptx {

using emulate::Event;

OW_BUILTIN void tell([[maybe_unused]] Event event, [[maybe_unused]] const void* address = nullptr,
                     [[maybe_unused]] s64 a = 0) {
#ifdef OW_CHECKED
    emulate::tell(event, address, a, 0);
#endif
}

// g++ would make a long copy of a known size in a way that checked mode does not see.
OW_BUILTIN void copy_bytes(void* to, const void* from, size_t size) {
#ifdef OW_CHECKED
    size = emulate::untraced(size);
#endif
    __builtin_memcpy(to, from, size);
}

// Of `size` bytes, those after the first `given` become zero.
OW_BUILTIN void copy_async(void* to, const void* from, size_t size, size_t given) {
    tell(Event::copy_begins);
    if (given >= size) {
        copy_bytes(to, from, size);
    } else {
        for (size_t i = 0; i < size; ++i)
            static_cast<char*>(to)[i] = i < given ? static_cast<const char*>(from)[i] : 0;
    }
    tell(Event::copy_in_flight, to, size);
}

template <typename M>
static OW_BUILTIN void cp_async(char* to, const char* from, u32 size, u32 given, u64 /*cache policy*/ = 0) {
    require_aligned(to, size, "cp.async");
    if (given) require_aligned(from, size, "cp.async");
    emulate::yield();
    copy_async(to, from, size, given);
}
template <typename M>
static OW_BUILTIN void cp_async_whole(char* to, const char* from, u32 size, u64 /*cache policy*/ = 0) {
    cp_async<M>(to, from, size, size);
}
template <typename M>
static OW_BUILTIN void cp_async_unless(char* to, const char* from, u32 size, bool ignored,
                                       u64 /*cache policy*/ = 0) {
    cp_async<M>(to, from, size, ignored ? 0 : size);
}

template <typename M = With<>>
OW_BUILTIN void commit_group() {
    tell(Event::copies_committed);
    emulate::runtime->made_progress();
}
// In checked mode the others start their copies first, so that a finding can name the one that is read too
// soon.
template <typename M = With<>>
static OW_BUILTIN void wait_group(u32 newest_left) {
#ifdef OW_CHECKED
    emulate::yield();
#endif
    tell(Event::copies_awaited, nullptr, newest_left);
}
template <typename M = With<>>
static OW_BUILTIN void wait_all() {
    commit_group(), wait_group(0);
}

// Yields while waiting for another thread of the block. `why` is the error if the wait never ends.
static OW_UNCHECKED void wait_for_others(const char* why, Place place) {
    emulate::runtime->note_stuck(emulate::thread_rank(), why, place);
    emulate::yield();
}

// What the 64 bits of an mbarrier hold here.
struct BarrierState {
    u64 phase : 1, expected : 20;
    s64 pending : 21, bytes : 22;
};

// Adds to the counts, ends the phase if it waits for nothing more, and returns the state before. A block has
// one thread of the system, and the lanes of a warp call this one after another.
__attribute__((noinline, no_sanitize("thread"))) inline u64 count_at(const emulate::Runtime* runtime,
                                                                     void* barrier, int expected, int pending,
                                                                     int bytes) {
    const u64 before = *static_cast<u64*>(barrier);
    BarrierState state = bit_cast<BarrierState>(before);
    state.expected += expected, state.pending += pending, state.bytes += bytes;
    if (state.pending == 0 && state.bytes == 0)
        state.phase ^= 1, state.pending = state.expected, runtime->made_progress();
    *static_cast<u64*>(barrier) = bit_cast<u64>(state);
    return before;
}

// Checked mode sees a fence and an atomic.
OW_BUILTIN u64 change_barrier(void* barrier, int expected, int pending, int bytes) {
#ifdef OW_CHECKED
    __threadfence_block();
    __atomic_fetch_add(static_cast<u64*>(barrier), 0, __ATOMIC_RELAXED);
#endif
    return count_at(emulate::runtime, barrier, expected, pending, bytes);
}

template <typename M = With<>, typename = u64>
OW_BUILTIN void mbarrier_init(void* barrier, u32 count) {
    require_aligned(barrier, 8, "mbarrier.init");
    *static_cast<u64*>(barrier) = bit_cast<u64>(BarrierState{0, count, count, 0});
}

template <typename M = With<>, typename = u64>
OW_BUILTIN u64 mbarrier_arrive(void* barrier, u32 count = 1) {
    return change_barrier(barrier, has<M, mod::arrive_drop> ? -count : 0, -count, 0);
}
template <typename M = With<>, typename = u64>
OW_BUILTIN u64 mbarrier_arrive_expecting(void* barrier, u32 bytes) {
    return change_barrier(barrier, -has<M, mod::arrive_drop>, -1, bytes);
}
template <typename M = With<>, typename = u64>
OW_BUILTIN void mbarrier_expect(void* barrier, u32 bytes) {
    change_barrier(barrier, 0, 0, bytes);
}
template <typename M = With<>, typename = u64>
OW_BUILTIN void mbarrier_complete(void* barrier, u32 bytes) {
    change_barrier(barrier, 0, 0, -bytes);
}
template <typename M = With<>, typename = u64>
OW_BUILTIN u32 mbarrier_pending(u64 state) {
    return bit_cast<BarrierState>(state).pending;
}

// `phase` is a state that an arrival returned, or a parity. It yields before it returns false.
template <typename M = With<>, typename = u64>
static OW_BUILTIN bool mbarrier_test(void* barrier, u64 phase, u32 /*time limit*/ = 0,
                                     Place place = Place::here()) {
    const u64 now = __atomic_load_n(static_cast<u64*>(barrier), __ATOMIC_ACQUIRE);
    if ((now ^ phase) & 1) return tell(Event::barrier_passed, barrier), true;
    wait_for_others(
        "the phase of this mbarrier never ends. Check its count of arrivals, the bytes that it "
        "expects, and the parity that is waited for",
        place);
    return false;
}

// The barrier's phase is to end only after the thread's copies so far.
template <typename M = With<>, typename = u64>
OW_BUILTIN void cp_async_arrive(void* barrier) {
    tell(Event::copies_tied, barrier);
    change_barrier(barrier, 0, -has<M, mod::noinc>, 0);
}

// A bulk copy into shared memory counts its bytes at a barrier.
template <typename M = With<>>
OW_BUILTIN void bulk_load(void* to, const void* from, u32 size, void* barrier, u64 /*cache policy*/ = 0) {
    require_aligned(to, 16, "cp.async.bulk"), require_aligned(from, 16, "cp.async.bulk");
    copy_async(to, from, size, size);
    tell(Event::copies_tied, barrier, 1);
    mbarrier_complete(barrier, size);
}

template <typename M = With<>>
OW_BUILTIN void bulk_store(void* to, const void* from, u32 size, u64 /*cache policy*/ = 0) {
    require_aligned(to, 16, "cp.async.bulk"), require_aligned(from, 16, "cp.async.bulk");
    copy_bytes(to, from, size);
}

}  // namespace ow::ptx
