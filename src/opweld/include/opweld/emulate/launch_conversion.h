// Converts a launch's arguments to the types of the kernel's parameters once, on the host, as CUDA does.
//
// `launch` alone copies the arguments, and each thread converts them when it calls the kernel. That is wrong
// for an object of another class, such as a buffer that owns its memory and has an `operator float*`. So
// source/rewrite.py wraps the launch in `converting`, with a probe whose return type lists the kernel's
// parameters. There is no such list for an overloaded kernel, or for a template whose arguments are deduced.
#pragma once

#include "opweld/emulate/launch.h"

namespace ow::emulate {

template <typename... T>
struct Types {};

// The second parameter only defers the check, so that an overloaded kernel is not an error.
template <typename... P, typename Dependent>
Types<P...> parameters_of(void (*kernel)(P...), Dependent);

namespace conversion {

template <typename T>
T value_of();

template <typename T>
struct Bare {
    using Type = T;
};
template <typename T>
struct Bare<T&> : Bare<T> {};
template <typename T>
struct Bare<const T> : Bare<T> {};

template <typename A>
inline constexpr bool is_object = __is_class(typename Bare<A>::Type);
template <typename P, typename A>
inline constexpr bool is_other_class = is_object<A> && !device::same<P, typename Bare<A>::Type>;

// An int or a long may be a literal 0 or NULL, which suits a pointer.
template <typename P, typename A, typename = void>
inline constexpr bool suits = device::same<A, int&> || device::same<A, long&>;
template <typename P, typename A>
inline constexpr bool suits<P, A, decltype(value_of<void (*)(P)>()(value_of<A&&>()))> = true;

template <typename Probe>
auto probed(int) -> decltype(value_of<Probe>()(0));
template <typename Probe>
Types<> probed(...);

template <typename... P, typename... A>
constexpr bool must_convert(Types<P...>, Types<A...>) {
    if constexpr (sizeof...(P) == sizeof...(A))
        return (is_other_class<P, A> || ...) && (suits<P, A> && ...);
    else
        return false;
}

template <typename Probe, typename... A>
constexpr bool is_needed() {
    if constexpr ((is_object<A> || ...))
        return must_convert(decltype(probed<Probe>(0))(), Types<A...>());
    else
        return false;
}

template <typename P, typename A>
OW_INLINE auto converted(A&& argument) {
    if constexpr (is_other_class<P, A>) {
        const P value = static_cast<A&&>(argument);
        return value;
    } else {
        return argument;
    }
}

}  // namespace conversion

namespace {

template <typename Probe, typename Kernel>
struct ConvertingLauncher {
    Launcher<Kernel> launcher;

    // By value, so that bit-fields and constants with no definition can be arguments.
    template <typename... A>
    OW_INLINE auto operator()(A... arguments) const ->
        typename device::Enable<!conversion::is_needed<Probe, A&...>(), void>::type {
        launcher(arguments...);
    }
    template <typename... A>
    OW_INLINE auto operator()(A&&... arguments) const ->
        typename device::Enable<conversion::is_needed<Probe, typename conversion::Bare<A>::Type&...>(),
                                void>::type {
        convert(decltype(conversion::probed<Probe>(0))(), static_cast<A&&>(arguments)...);
    }

  private:
    template <typename... P, typename... A>
    OW_INLINE void convert(Types<P...>, A&&... arguments) const {
        launcher(conversion::converted<P>(static_cast<A&&>(arguments))...);
    }
};

template <typename Probe, typename Kernel>
OW_INLINE ConvertingLauncher<Probe, Kernel> converting(Probe, const Launcher<Kernel>& launcher) {
    return {launcher};
}

}  // namespace
}  // namespace ow::emulate
