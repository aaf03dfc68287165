// Makes a C++ function callable with Python objects.
#pragma once

#include "opweld/light/aten.h"

namespace ow::extension {

// Holds an argument for the length of a call.
template <typename T, typename = void>
struct Slot {
    T value = blank<T>();
    static constexpr const char* name = Caster<T>::name;
    bool load(Object* object, bool convert) { return Caster<T>::load(object, convert, value); }
    template <typename P>
    decltype(auto) pass() {
        if constexpr (std::is_lvalue_reference_v<P>)
            return (value);
        else
            return std::move(value);
    }
};
template <typename T>
struct Slot<c10::ArrayRef<T>> : Slot<std::vector<T>> {};
template <typename T>
struct Slot<std::optional<c10::ArrayRef<T>>> : Slot<std::optional<std::vector<T>>> {
    template <typename>
    std::optional<c10::ArrayRef<T>> pass() {
        return this->value ? std::optional<c10::ArrayRef<T>>(*this->value) : std::nullopt;
    }
};
template <>
struct Slot<c10::OptionalIntArrayRef> : Slot<std::optional<c10::IntArrayRef>> {};
// As in pybind11, a pointer to a number points at a copy of it.
template <typename T>
struct Slot<T*, std::enable_if_t<std::is_arithmetic_v<T> && !std::is_same_v<T, const char>>>
    : Slot<std::remove_const_t<T>> {
    template <typename>
    T* pass() {
        return &this->value;
    }
};

// `owner` is null unless the result may refer to the memory of that object.
template <typename T, typename = void>
struct Returned {
    static Object* cast(const T& value, Object*) { return to_object(value); }
};

template <size_t Index, typename P>
struct Numbered : Slot<std::decay_t<P>> {};

template <typename Callable, bool ReleasesGil, typename Result, typename Indices, typename... P>
struct Bound;

template <typename Callable, bool ReleasesGil, typename Result, size_t... Index, typename... P>
struct Bound<Callable, ReleasesGil, Result, std::index_sequence<Index...>, P...> : Function {
    using Type = Result(P...);
    struct Slots : Numbered<Index, P>... {};
    // The number of parameters other than py::args and py::kwargs.
    static constexpr size_t nameable = ((Slot<std::decay_t<P>>::name[0] != '*') + ... + 0);

    explicit Bound(Callable callable) : Function{"", "", sizeof...(P), own, run}, callable(callable) {}

    Result apply([[maybe_unused]] Slots& slots) const {
        [[maybe_unused]] const std::conditional_t<ReleasesGil, Gil<false>, int> released{};
        return callable(static_cast<Numbered<Index, P>&>(slots).template pass<P>()...);
    }

    static Object* run(const Function& function, [[maybe_unused]] Object* const* arguments,
                       [[maybe_unused]] bool convert, [[maybe_unused]] int* mismatch) {
        const Bound& self = static_cast<const Bound&>(function);
        try {
            Slots slots;
            if (!((*mismatch = Index,
                   static_cast<Numbered<Index, P>&>(slots).load(arguments[Index], convert)) &&
                  ...))
                return nullptr;
            if constexpr (std::is_void_v<Result>)
                return self.apply(slots), none();
            else
                return Returned<std::decay_t<Result>>::cast(self.apply(slots), !self.refers   ? nullptr
                                                                               : sizeof...(P) ? arguments[0]
                                                                                              : definitions);
        } catch (const c10::Error& error) {
            return host->raise(error.fault, error.what()), nullptr;
        }
    }

    mutable Callable callable;
    bool refers = false;
    Parameter own[sizeof...(P) + 1] = {{Slot<std::decay_t<P>>::name}...};
};

template <typename Callable, bool ReleasesGil, typename Result, typename... P>
Bound<Callable, ReleasesGil, Result, std::index_sequence_for<P...>, P...> bound_type(Result (*)(P...));
template <typename Callable, bool ReleasesGil, typename Result, typename Lambda, typename... P>
Bound<Callable, ReleasesGil, Result, std::index_sequence_for<P...>, P...> bound_type(Result (Lambda::*)(P...)
                                                                                         const);
template <typename Callable, bool ReleasesGil, typename Result, typename Lambda, typename... P>
Bound<Callable, ReleasesGil, Result, std::index_sequence_for<P...>, P...> bound_type(
    Result (Lambda::*)(P...));

template <typename Result, typename... P>
auto signature_of(Result (*function)(P...)) -> decltype(function);
template <typename Lambda>
auto signature_of(Lambda) -> decltype(&Lambda::operator());

// Threads that the extension starts may use tensors, and for that they need the GIL.
#ifdef OW_STARTS_THREADS
constexpr bool always_releases_gil = true;
#else
constexpr bool always_releases_gil = false;
#endif

template <bool ReleasesGil = false, typename Callable>
auto* bound(Callable callable) {
    constexpr bool releases = ReleasesGil || always_releases_gil;
    return new decltype(bound_type<Callable, releases>(decltype(signature_of(callable))()))(callable);
}

inline const char* lasting(const std::string& text) { return (new std::string(text))->c_str(); }

// A function that is in no module, and that Python looks up by name: an op's kernel, or a backward.
struct Named : Definition {
    Named(Function* function, const std::string& name) : function(function) {
        function->name = lasting(name);
    }
    void define() const override { host->define(definitions, function); }

    Function* function;
};

}  // namespace ow::extension
