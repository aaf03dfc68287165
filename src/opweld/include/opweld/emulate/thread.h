// A CUDA thread on the CPU: its indices, its shared memory, and the ways it waits for others.
//
// A block runs on one thread of the operating system, so what belongs to a block is thread-local.
// The variables are static and their addresses stay in the file: the compiler can then see that no
// pointer touches them, and turns the loop over a block's threads into vector code.
#pragma once

#include "opweld/device/vectors.h"
#include "opweld/emulate/library.h"
#include "opweld/emulate/primitives.h"

// In a library of several CUDA files, one may launch another's kernel.
#ifdef OW_SHARED_THREAD_STATE
#define OW_THREAD_STATE inline __thread
#else
#define OW_THREAD_STATE static __thread
#endif

OW_THREAD_STATE uint3 threadIdx, blockIdx;
OW_THREAD_STATE dim3 blockDim{0, 0, 0}, gridDim{0, 0, 0};
constexpr int warpSize = 32;

namespace ow::emulate {

OW_THREAD_STATE Block* scheduler;
// Set once the running thread has waited: from then on the runtime starts the threads after it.
OW_THREAD_STATE bool has_waited;

static OW_INLINE unsigned thread_rank() {
    if (OW_AS_WARP) return ow_warps_rank();
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

// Saves and restores threadIdx around a runtime call in which other threads of the block run.
struct Waiting {
    uint3 index;
    OW_INLINE Waiting() : index(threadIdx) {}
    OW_INLINE ~Waiting() {
        threadIdx = index;
        has_waited = true;
    }
};

static OW_UNCHECKED int barrier(bool predicate, Place place) {
    if (OW_AS_WARP) return ow_warps_barrier(predicate, place.file, place.line);
    const Waiting waiting;
    return runtime->barrier(scheduler, thread_rank(), predicate, place);
}

static OW_UNCHECKED void grid_barrier(Place place) {
    if (OW_AS_WARP) return ow_warps_grid_barrier(place.file, place.line);
    const Waiting waiting;
    runtime->grid_barrier(scheduler, thread_rank(), place);
}

static OW_UNCHECKED void yield() {
    if (OW_AS_WARP) return ow_warps_sleep();
    const Waiting waiting;
    runtime->yield(scheduler, thread_rank());
}

// The thread that last called `poll`, and how many times in a row. If the loop has a barrier or a warp
// operation, threads alternate and none polls twice in a row, so the whole block's polls are counted too.
OW_THREAD_STATE unsigned poller, polls, block_polls;

static OW_UNCHECKED void give_way_now_and_then() {
    if (OW_AS_WARP) return ow_warps_poll();
    const unsigned thread = thread_rank();
    polls = thread == poller ? polls + 1 : 1, poller = thread;
    if ((++block_polls % 4096 == 0 || polls % 128 == 0) && runtime && runtime->in_kernel()) yield();
}

// source/spins.py puts this in each loop that may be waiting for another thread.
static OW_INLINE constexpr bool poll() {
    if (!__builtin_is_constant_evaluated()) give_way_now_and_then();
    return true;
}

// For checked mode it adds this to a loop that ends when memory changes, and at no other time.
static OW_INLINE constexpr void only_waiting() {
    if (!__builtin_is_constant_evaluated()) note(Event::waiting);
}

// For checked mode, source/rewrite.py starts a kernel that has __launch_bounds__ with this.
static OW_INLINE void launch_bounds(int64_t threads, int64_t = 0, int64_t = 0, Place place = Place::here()) {
    if (threads > 0 && blockDim.x * blockDim.y * blockDim.z > threads)
        runtime->fail(thread_rank(), "the block has more threads than the kernel's __launch_bounds__ allow, ",
                      "so a GPU would not launch it. Launch smaller blocks, or raise the bound", place);
}

// What `decltype` would give for a variable that source/variables.py has made a reference.
template <typename T>
struct Referent {
    using type = T;
};
template <typename T>
struct Referent<T&> : Referent<T> {};
template <typename T>
using Referred = typename Referent<T>::type;

// What `extern __shared__ T name[]` refers to.
template <typename Array>
Array& dynamic_shared(const char* name) {
    return *static_cast<Array*>(runtime->dynamic_shared(name));
}

// g++ calls this where a function ends without its `return`. Its argument begins like a Place.
void missing_return(const Place* place) __asm__("__ubsan_handle_missing_return");
__attribute__((used, weak)) void missing_return(const Place* place) {
    runtime->fail(thread_rank(), "this function ended without returning a value; ",
                  "add a return, or make it void", *place);
}

// Declares a function that only a kernel which reaches it is refused for. clang builds every function,
// reached or not, so there the refusal comes when it runs. The warp engine leaves such a file to CXX.
#if defined(__clang__) && !defined(OW_WARPS)
#define OW_REFUSED(name, why) \
    static OW_INLINE void name(Place place = Place::here()) { runtime->fail(thread_rank(), why, "", place); }
#else
#define OW_REFUSED(name, why) __attribute__((error(why))) void name(Place = {});
#endif

// Stands in for an instruction of PTX that the CPU lacks.
static OW_INLINE void refuse(const char* why, Place place = Place::here()) {
    runtime->fail(thread_rank(), why, "", place);
}

}  // namespace ow::emulate

#define OW_HERE ow::emulate::Place place = ow::emulate::Place::here()

static OW_INLINE void __syncthreads(OW_HERE) { ow::emulate::barrier(false, place); }
static OW_INLINE int __syncthreads_count(int predicate, OW_HERE) {
    return ow::emulate::barrier(predicate, place);
}
static OW_INLINE int __syncthreads_or(int predicate, OW_HERE) {
    return ow::emulate::barrier(predicate, place) != 0;
}
static OW_INLINE int __syncthreads_and(int predicate, OW_HERE) {
    return !ow::emulate::barrier(!predicate, place);
}

// Lets every other thread of the block run, so a loop that waits for one of them ends.
static OW_INLINE void __nanosleep(unsigned) { ow::emulate::yield(); }

[[noreturn]] static OW_INLINE void __trap(OW_HERE) {
    ow::emulate::runtime->fail(ow::emulate::thread_rank(), "__trap() was called", "", place);
    __builtin_unreachable();
}

namespace ow {

// A barrier over a cooperative launch. The word counts arrivals, as on a GPU.
static OW_INLINE void grid_sync(unsigned* word, OW_HERE) {
    if (emulate::thread_rank() == 0) __atomic_fetch_add(word, 1, __ATOMIC_RELAXED);
    emulate::grid_barrier(place);
}

}  // namespace ow
