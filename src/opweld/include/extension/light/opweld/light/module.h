// Stands in for pybind11: PYBIND11_MODULE, m.def, m.doc() and m.attr().
#pragma once

#include "opweld/light/aten.h"

namespace ow::extension {

// Holds an argument for the length of a call.
template <typename T>
struct Slot {
    T value = blank<T>();
    static constexpr const char* name = Caster<T>::name;
    bool load(Object* object, bool convert) { return Caster<T>::load(object, convert, value); }
};
template <typename T>
struct Slot<c10::ArrayRef<T>> : Slot<std::vector<T>> {};

template <size_t Index, typename P>
struct Numbered : Slot<std::decay_t<P>> {
    decltype(auto) pass() {
        if constexpr (std::is_lvalue_reference_v<P>)
            return (this->value);
        else
            return std::move(this->value);
    }
};

template <typename Callable, bool ReleasesGil, typename Result, typename Indices, typename... P>
struct Bound;

template <typename Callable, bool ReleasesGil, typename Result, size_t... Index, typename... P>
struct Bound<Callable, ReleasesGil, Result, std::index_sequence<Index...>, P...> : Function {
    struct Slots : Numbered<Index, P>... {};

    explicit Bound(Callable callable) : Function{"", "", sizeof...(P), own, run}, callable(callable) {}

    Result apply([[maybe_unused]] Slots& slots) const {
        [[maybe_unused]] const std::conditional_t<ReleasesGil, Gil<false>, int> released{};
        return callable(static_cast<Numbered<Index, P>&>(slots).pass()...);
    }

    static Object* run(const Function& function, [[maybe_unused]] Object* const* arguments,
                       [[maybe_unused]] bool convert, [[maybe_unused]] int* misfit) {
        try {
            Slots slots;
            if (!((*misfit = Index,
                   static_cast<Numbered<Index, P>&>(slots).load(arguments[Index], convert)) &&
                  ...))
                return nullptr;
            if constexpr (std::is_void_v<Result>)
                return static_cast<const Bound&>(function).apply(slots), none();
            else
                return to_object(static_cast<const Bound&>(function).apply(slots));
        } catch (const c10::Error& error) {
            return host->raise(error.fault, error.what()), nullptr;
        }
    }

    mutable Callable callable;
    Parameter own[sizeof...(P) + 1] = {{Slot<std::decay_t<P>>::name}...};
};

template <typename Callable, bool ReleasesGil, typename Result, typename... P>
Bound<Callable, ReleasesGil, Result, std::index_sequence_for<P...>, P...> bound_type(Result (*)(P...));
template <typename Callable, bool ReleasesGil, typename Result, typename Lambda, typename... P>
Bound<Callable, ReleasesGil, Result, std::index_sequence_for<P...>, P...> bound_type(Result (Lambda::*)(P...)
                                                                                         const);

template <typename Result, typename... P>
auto signature_of(Result (*function)(P...)) -> decltype(function);
template <typename Lambda>
auto signature_of(Lambda) -> decltype(&Lambda::operator());

}  // namespace ow::extension

namespace pybind11 {

using gil_scoped_release = ow::extension::Gil<false>;

template <typename Guard>
struct call_guard {
    static_assert(std::is_same_v<Guard, gil_scoped_release>,
                  "pybind11::call_guard takes only gil_scoped_release");
};

constexpr std::nullopt_t none() { return std::nullopt; }

struct arg {
    explicit arg(const char* name) : name(name) {}
    template <typename T>
    arg& operator=(const T& value) {
        fallback = ow::extension::to_object(value);
        return *this;
    }

    const char* name;
    ow::extension::Object* fallback = nullptr;
};

namespace literals {
inline arg operator""_a(const char* name, size_t) { return arg(name); }
}  // namespace literals

template <typename... P>
struct OverloadCast {
    template <typename Result>
    constexpr auto operator()(Result (*function)(P...)) const {
        return function;
    }
};
template <typename... P>
constexpr OverloadCast<P...> overload_cast{};

class module_ {
  public:
    explicit module_(ow::extension::Object* object) : object_(object) {}

    template <typename Callable, typename... Extra>
    module_& def(const char* name, Callable callable, const Extra&... extra) {
        // Threads that the extension starts may use tensors, and for that they need the GIL.
#ifdef OW_STARTS_THREADS
        constexpr bool releases = true;
#else
        constexpr bool releases = (std::is_same_v<Extra, call_guard<gil_scoped_release>> || ...);
#endif
        using Bound = decltype(ow::extension::bound_type<Callable, releases>(
            decltype(ow::extension::signature_of(callable))()));
        Bound* bound = new Bound(callable);
        constexpr size_t names = (std::is_same_v<Extra, arg> + ... + 0);
        static_assert(!names || names + 1 == std::extent_v<decltype(bound->own)>,
                      "name every parameter, or none");
        [[maybe_unused]] ow::extension::Parameter* next = bound->own;
        (note(*bound, next, extra), ...);
        bound->name = name;
        ow::extension::host->define(object_, bound);
        return *this;
    }

    struct Attribute {
        ow::extension::Object* module;
        const char* name;

        template <typename T>
        void operator=(const T& value) const {
            const ow::extension::Owned key(ow::extension::to_object(name)),
                given(ow::extension::to_object(value));
            const ow::extension::Argument arguments[] = {{module}, {key.get()}, {given.get()}};
            ow::extension::Owned(ow::extension::host->invoke("set_attribute", arguments, 3, nullptr));
        }
    };
    Attribute attr(const char* name) const { return {object_, name}; }
    Attribute doc() const { return attr("__doc__"); }

  private:
    using Next = ow::extension::Parameter*&;
    static void note(ow::extension::Function& function, Next, const char* doc) { function.doc = doc; }
    static void note(ow::extension::Function&, Next, call_guard<gil_scoped_release>) {}
    static void note(ow::extension::Function&, Next next, const arg& named) {
        next->name = named.name, next->fallback = named.fallback, ++next;
    }

    ow::extension::Object* object_;
};
using module = module_;

}  // namespace pybind11

namespace py = pybind11;

#define OW_VISIBLE extern "C" __attribute__((visibility("default")))
#define PYBIND11_MODULE(name, variable, ...)                               \
    static void ow_define_module(pybind11::module_&);                      \
    OW_VISIBLE const int ow_extension_version = ::ow::extension::version;  \
    OW_VISIBLE void ow_extension_define(::ow::extension::Object* object) { \
        pybind11::module_ module(object);                                  \
        ow_define_module(module);                                          \
    }                                                                      \
    void ow_define_module(pybind11::module_& variable)
