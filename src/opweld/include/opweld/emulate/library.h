// What every library built for the CPU holds: its link to the runtime, `assert`, and the entry's glue.
#pragma once

#include "opweld/abi.h"
#include "opweld/emulate/runtime.h"

// These expand after the user's macros, so they use reserved spellings.
#if __has_attribute(externally_visible)
#define OW_EXPORT extern "C" __attribute__((__visibility__("default"), __used__, __externally_visible__))
#else
#define OW_EXPORT extern "C" __attribute__((__visibility__("default"), __used__))
#endif

// A profiled build is a checked one that also reports each basic block. Older compilers cannot exempt any.
#if defined(OW_PROFILED) && defined(__clang__)
#define OW_UNPROFILED __attribute__((__no_sanitize__("coverage")))
#elif defined(OW_PROFILED) && __has_attribute(no_sanitize_coverage)
#define OW_UNPROFILED __attribute__((__no_sanitize_coverage__))
#else
#define OW_UNPROFILED
#endif

// For functions that touch only opweld's own state. In checked mode each of their accesses would cost a call.
#ifdef OW_CHECKED
#define OW_UNCHECKED \
    inline __attribute__((noinline, __no_sanitize__("thread", "alignment", "bounds"))) OW_UNPROFILED
#else
#define OW_UNCHECKED OW_INLINE
#endif

namespace ow::emulate {

inline const Runtime* runtime;

// Tells checked mode of an event that needs no place.
OW_UNCHECKED void note([[maybe_unused]] Event event, [[maybe_unused]] const void* address = nullptr,
                       [[maybe_unused]] int64_t a = 0) {
#ifdef OW_CHECKED
    if (runtime) runtime->event(event, address, a, 0, nullptr);
#endif
}

template <typename T>
struct Stored {
    using type = T;
};
template <typename T>
struct Stored<const T&> : Stored<T> {};

template <int... Index>
struct Indices {};
template <int Count, int... Index>
struct CountTo : CountTo<Count - 1, Count - 1, Index...> {};
template <int... Index>
struct CountTo<0, Index...> : Indices<Index...> {};

// Calls `Caller::call(shape, arguments...)` with the parameters that the runtime packed.
template <typename Caller, typename... P>
struct Unpack {
    template <int... Index>
    static void spread([[maybe_unused]] void** parameters, const Shape& shape, Indices<Index...>) {
        Caller::call(shape, *static_cast<typename Stored<P>::type*>(parameters[Index])...);
    }
    static void call(void** parameters, const Shape& shape) {
        spread(parameters, shape, CountTo<sizeof...(P)>());
    }
};

template <typename Caller, typename Result, typename... P>
constexpr Entry entry_of(Result (*)(P...)) {
    return {abi::CodesOf<P...>::count, abi::Table<abi::CodesOf<P...>>::codes, Unpack<Caller, P...>::call};
}

template <auto Function>
struct HostCaller {
    template <typename... Argument>
    static void call(const Shape&, Argument&... arguments) {
        Function(arguments...);
    }
};

template <auto Function>
constexpr Entry host_entry = entry_of<HostCaller<Function>>(Function);

static unsigned thread_rank();

}  // namespace ow::emulate

// Weak, as each file of a library defines it. Returns the version that the library was built for.
OW_EXPORT __attribute__((weak)) int ow_attach(const ow::emulate::Runtime* runtime) {
    ow::emulate::runtime = runtime;
    return ow::emulate::version;
}

// The C library's own `assert` calls this too, so including <cassert> changes nothing.
extern "C" inline __attribute__((noreturn, always_inline, visibility("hidden"))) void __assert_fail(
    const char* condition, const char* file, unsigned line, const char*) noexcept {
    ow::emulate::runtime->fail(ow::emulate::thread_rank(), "assertion failed: ", condition,
                               {file, int(line)});
    __builtin_unreachable();
}

#ifdef NDEBUG
#define assert(...) void(0)
#else
#define assert(...) ((__VA_ARGS__) ? void(0) : __assert_fail(#__VA_ARGS__, __FILE__, __LINE__, ""))
#endif
