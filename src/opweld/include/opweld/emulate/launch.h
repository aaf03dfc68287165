// Launching a kernel from C++. source/rewrite.py turns `kernel<<<grid, block>>>(x, n)` into
//
//     ow::emulate::launch("kernel", [=](auto... a) { kernel(a...); }, grid, block)(x, n)
#pragma once

#include "opweld/emulate/thread.h"
#include "opweld/emulate/warp_runtime.h"

typedef struct CUstream_st* cudaStream_t;
#define cudaStreamTailLaunch ((cudaStream_t)3)
#define cudaStreamFireAndForget ((cudaStream_t)4)

namespace ow::emulate {

// `blockIdx.x * blockDim.x + threadIdx.x` in each of the types that kernels compute it in. source/indices.py
// replaces that expression with a member of this. The members are counters of the loop in `run_threads`, so
// the compiler can split that loop at the kernel's `i < n` and vectorise it without masks, which are slow on
// some CPUs.
struct GridIndex {
    int64_t exact, as_unsigned;
    int as_int;
    int first_as_int, round;  // of the loop, in which the index neither wraps nor changes its sign
};
OW_THREAD_STATE GridIndex grid_index;

// Warns once that a kernel runs slowly on fibers. source/rewrite.py puts it around the name of a kernel that
// the warp engine would have run, had it been installed.
inline const char* taking_turns(const char* name) {
    static bool has_warned;
    if (!__atomic_exchange_n(&has_warned, true, __ATOMIC_RELAXED)) runtime->warn_of_turns(name);
    return name;
}

// source/aliases.py puts this around a kernel whose address nothing reads.
template <typename Kernel>
char unread(Kernel);

namespace {

// False once other threads have run, and where local variables hide CUDA's.
OW_INLINE bool has_grid_index(const void* block, const void* size, const void* thread) {
    return !OW_AS_WARP && block == &blockIdx && size == &blockDim && thread == &threadIdx && !has_waited;
}

// The `n` of `i < n` or `i >= n`, where `i` is the usual int and `n` is wider or unsigned. The compiler
// splits the loop only at a comparison of ints, so this counts how many of the loop's threads are below `n`.
template <typename N>
struct WideBound {
    N n;
    bool has_index;

    friend OW_INLINE bool operator<(int i, WideBound bound) {
        if (!bound.has_index) return i < bound.n;
        const int first = grid_index.first_as_int;
        const uint64_t left = (uint64_t(bound.n) - uint64_t(N(first))) * (N(first) < bound.n);
        return grid_index.round < int(left < 1024 ? left : 1024);
    }
    friend OW_INLINE bool operator>=(int i, WideBound bound) { return !(i < bound); }
};

// Only these types are wrapped.
WideBound<unsigned> wide_bound(unsigned*);
WideBound<long> wide_bound(long*);
WideBound<unsigned long> wide_bound(unsigned long*);
WideBound<long long> wide_bound(long long*);
WideBound<unsigned long long> wide_bound(unsigned long long*);

// source/indices.py writes `(BoundOfIndex{...}, n)`. For any other type that is C++'s own comma, and gives
// `n`.
struct BoundOfIndex {
    bool has_index;

    template <typename N>
    OW_INLINE decltype(wide_bound((N*)nullptr)) operator,(N n) const {
        return {n, has_index};
    }
};

OW_UNCHECKED void begin_threads(const Cursor& cursor) {
    gridDim = {cursor.grid_size.x, cursor.grid_size.y, cursor.grid_size.z};
    blockDim = {cursor.block_size.x, cursor.block_size.y, cursor.block_size.z};
    blockIdx = {cursor.block.x, cursor.block.y, cursor.block.z};
    scheduler = cursor.scheduler;
    if (!(cursor.thread.x | cursor.thread.y | cursor.thread.z)) block_polls = 0;
#ifdef OW_CHECKED
    threadIdx = {cursor.thread.x, cursor.thread.y, cursor.thread.z};
    polls = 0;  // so that a block which is run again takes the same turns
#endif
}

// The kernel is inlined here. If it never waits, this is a plain loop that the compiler can vectorise.
template <typename Body>
__attribute__((flatten)) void run_threads(const void* closure, const Cursor& cursor) {
    const Body body = *static_cast<const Body*>(closure);
    begin_threads(cursor);
#ifdef OW_CHECKED
    body();
#else
    const Triple size = cursor.block_size;
    if (size.x > 1024) __builtin_unreachable();
    has_waited = false;
    const int64_t base = int64_t(cursor.block.x) * size.x;
    // Where a 32-bit index may wrap, each thread gets a loop of its own.
    const bool may_wrap = (base & 0x7fffffff) >= 0x7fffffff - 1024;
    for (Triple at = cursor.thread; at.z < size.z;) {
        const int first = at.x & 1023, end = may_wrap ? first + 1 : size.x;
        GridIndex index{base + first, unsigned(base + first), int(base + first), int(base + first), 0};
        for (int x = first; x < end; ++x, ++index.exact, ++index.as_unsigned, ++index.as_int, ++index.round) {
            threadIdx = {unsigned(x), at.y, at.z};
            grid_index = index;
            body();
            if (has_waited) return;
        }
        if ((at.x = end) < size.x) continue;
        at.x = 0;
        if (++at.y == size.y) at.y = 0, ++at.z;
    }
#endif
}

#ifdef OW_WARPS
template <typename Body>
void run_thread(const Body& closure) {
    const Body body = closure;
    body();
}

// warps/unit.py finds a file's kernels by this section, and puts a KernelCode in each one's place.
template <typename Body>
__attribute__((section("ow_kernels"))) void* code_of[] = {(void*)run_threads<Body>, (void*)run_thread<Body>};
#endif

template <typename T>
OW_INLINE void hand_on(const T&) {}
#ifdef OW_CHECKED
template <typename T>
__attribute__((noinline)) void hand_on(T* const& pointer) {
    runtime->event(Event::handed_on, (const void*)pointer, 0, 0, __builtin_return_address(0));
}
#endif

template <typename Kernel>
struct Launcher {
    const char* name;
    Kernel kernel;
    Shape shape;
    Place place;

    template <typename... Argument>
    OW_INLINE void operator()(Argument... arguments) const {
        static float cost;
        (hand_on(arguments), ...);
        (note(Event::argument, __builtin_addressof(arguments), sizeof arguments), ...);
        const auto body = [kernel = kernel, arguments...] { kernel(arguments...); };
#ifdef OW_WARPS
        runtime->launch_code({shape, nullptr, &body, sizeof body, &cost, name, place},
                             *(KernelCode*)code_of<decltype(body)>);
#else
        runtime->launch({shape, run_threads<decltype(body)>, &body, sizeof body, &cost, name, place});
#endif
    }
};

// Work on any other stream runs at once, which keeps every stream's order.
template <typename Kernel>
OW_INLINE Launcher<Kernel> launch(const char* name, Kernel kernel, dim3 grid, dim3 block, size_t shared = 0,
                                  cudaStream_t stream = nullptr, OW_HERE) {
    const bool tail = stream == cudaStreamTailLaunch;
    return {
        name, kernel, {{grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared, false, tail}, place};
}

template <auto Function>
struct KernelCaller {
    template <typename... Argument>
    static void call(const Shape& shape, Argument&... arguments) {
        const auto kernel = [](const Argument&... values) { Function(values...); };
        Launcher<decltype(kernel)>{nullptr, kernel, shape, {}}(arguments...);
    }
};

template <auto Function>
constexpr Entry kernel_entry = entry_of<KernelCaller<Function>>(Function);

}  // namespace
}  // namespace ow::emulate
