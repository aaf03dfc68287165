// Replaces pybind11's handle and object: any Python object, its attributes and items, and calls of it.
#pragma once

#include "opweld/light/binding.h"

namespace pybind11 {

class object;
struct arg;
template <bool IsAttribute>
struct Accessor;
struct Iterator;
struct Starred;
using ssize_t = ptrdiff_t;
using std::size_t;

// Python's errors pass through C++ as std::exception.
using error_already_set = std::exception;
#define OW_ERROR(Name, fault)                                                                           \
    struct Name : c10::Error {                                                                          \
        explicit Name(const std::string& message = "") : Error(ow::extension::Fault::fault, message) {} \
    };
// clang-format off
OW_ERROR(cast_error, runtime) OW_ERROR(value_error, value) OW_ERROR(type_error, type)
OW_ERROR(index_error, index) OW_ERROR(key_error, key) OW_ERROR(stop_iteration, stop_iteration)
OW_ERROR(attribute_error, attribute)
#undef OW_ERROR

// Unlike pybind11's, it owns a reference.
class handle {
    // clang-format on
  public:
    handle() = default;
    handle(ow::extension::Owned owned) : object_(owned.release()) {}
    handle(const handle& other)
        : object_(other.object_ ? ow::extension::host->keep(other.object_) : nullptr) {}
    ~handle() {
        if (object_) ow::extension::host->drop(object_);
    }
    handle& operator=(handle other) { return std::swap(object_, other.object_), *this; }

    ow::extension::Object* ptr() const { return object_; }
    explicit operator bool() const { return object_; }
    bool is_none() const { return ow::extension::host->is_none(object_); }
    bool is(const handle& other) const { return object_ == other.object_; }
    bool equal(const handle& other) const { return ask<bool>("equal", other); }
    const handle& release() const { return *this; }

    template <typename T>
    T cast() const {
        if constexpr (!std::is_void_v<T>) {
            ow::extension::Slot<std::decay_t<T>> slot;
            if (!object_ || !slot.load(object_, true))
                throw cast_error(c10::str("expected ", slot.name, ", got ", ask<std::string>("type_name")));
            return slot.template pass<T>();
        }
    }

    Accessor<true> attr(const handle& name) const;
    Accessor<true> attr(const char* name) const;
    Accessor<true> doc() const;
    template <typename Key>
    Accessor<false> operator[](const Key& key) const;
    template <typename Key>
    bool contains(const Key& key) const {
        return ask<bool>("contains", key);
    }
    template <typename... T>
    object operator()(const T&... arguments) const;
    Starred operator*() const;
    Iterator begin() const;
    Iterator end() const;

    // Calls a function of frontends/extension/objects.py on this object.
    template <typename Result, typename... T>
    Result ask(const char* name, const T&... arguments) const {
        return ow::extension::call<Result>(name, {*this, arguments...});
    }

  private:
    ow::extension::Object* object_ = nullptr;
};

class object : public handle {
  public:
    using handle::handle;
    object(const handle& other) : handle(other) {}

    // The Python type that a subclass accepts: see `_as_kind` in frontends/extension/objects.py.
    static constexpr const char* kind = "object";
};

template <typename T, typename... Policy>
object cast(T&& value, Policy...) {
    return ow::extension::Owned(
        ow::extension::Returned<std::decay_t<T>>::cast(std::forward<T>(value), nullptr));
}
template <typename T, typename Given, typename = std::enable_if_t<std::is_convertible_v<Given, handle>>>
T cast(const Given& given) {
    return handle(given).cast<T>();
}

}  // namespace pybind11

namespace py = pybind11;

namespace ow::extension {

template <typename T>
struct Caster<T, std::enable_if_t<std::is_base_of_v<py::handle, T>>> {
    using Checked = std::conditional_t<std::is_same_v<T, py::handle>, py::object, T>;
    static constexpr const char* name = Checked::kind;
    static bool load(Object* object, bool convert, T& value) {
        const py::handle given = Owned(host->keep(object));
        const bool is_any = std::is_same_v<Checked, py::object>;
        const py::handle made = is_any ? given : given.ask<py::handle>("as_kind", name, convert);
        return (is_any || made.is_none() == (name == std::string_view("None"))) &&
               (static_cast<py::handle&>(value) = made, true);
    }
    static Object* cast(const py::handle& value) { return value ? host->keep(value.ptr()) : none(); }
};

template <bool IsAttribute>
struct Caster<py::Accessor<IsAttribute>> {
    static Object* cast(const py::Accessor<IsAttribute>& value) { return to_object(value.get()); }
};

}  // namespace ow::extension

namespace pybind11 {

// `x.attr("name")` or `x[key]`, which is read only when it is used.
template <bool IsAttribute>
struct Accessor {
    handle owner, key;

    object get() const { return owner.ask<object>(IsAttribute ? "getattr" : "getitem", key); }
    template <typename T, typename = std::enable_if_t<std::is_base_of_v<handle, T>>>
    operator T() const {
        return T(get());
    }
    template <typename T>
    void operator=(T&& value) const {
        owner.ask<object>(IsAttribute ? "setattr" : "setitem", key, pybind11::cast(std::forward<T>(value)));
    }
    void operator=(const Accessor& other) const { *this = other.get(); }

    template <typename T>
    T cast() const {
        return get().template cast<T>();
    }
    bool is_none() const { return get().is_none(); }
    Accessor<true> attr(const char* name) const { return get().attr(name); }
    template <typename Key>
    Accessor<false> operator[](const Key& inner) const {
        return get()[inner];
    }
    template <typename... T>
    object operator()(const T&... arguments) const {
        return get()(arguments...);
    }
    auto begin() const { return get().begin(); }
    auto end() const { return get().end(); }
};

struct Iterator {
    handle items;  // a list
    size_t index;

    handle operator*() const { return ow::extension::Owned(ow::extension::host->item(items.ptr(), index)); }
    Iterator& operator++() { return ++index, *this; }
    bool operator!=(const Iterator&) const {
        size_t size;
        return ow::extension::host->to_size(items.ptr(), &size) && index < size;
    }
    bool operator==(const Iterator& end) const { return !(*this != end); }
};

struct arg {
    explicit arg(const char* name = nullptr) : name(name) {}
    template <typename T>
    arg& operator=(const T& value) {
        return fallback = ow::extension::to_object(value), *this;
    }
    arg& noconvert(bool = true) { return *this; }
    arg& none(bool = true) { return *this; }

    const char* name;
    ow::extension::Object* fallback = nullptr;
};
template <typename T>
arg arg_v(const char* name, const T& value, const char* = nullptr) {
    return arg(name) = value;
}

inline namespace literals {
inline arg operator""_a(const char* name, size_t) { return arg(name); }
}  // namespace literals

struct none : object {
    none() : object(ow::extension::Owned(ow::extension::none())) {}
    static constexpr const char* kind = "None";
};

inline Accessor<true> handle::attr(const handle& name) const { return {*this, name}; }
inline Accessor<true> handle::attr(const char* name) const { return attr(pybind11::cast(name)); }
inline Accessor<true> handle::doc() const { return attr("__doc__"); }
template <typename Key>
Accessor<false> handle::operator[](const Key& key) const {
    return {*this, pybind11::cast(key)};
}
inline Iterator handle::begin() const { return {ask<handle>("items_of"), 0}; }
inline Iterator handle::end() const { return {}; }

// `*items` and `**keywords` among the arguments of a call.
struct DoubleStarred {
    handle keywords;
};
struct Starred {
    handle items;
    DoubleStarred operator*() const { return {items}; }
};
inline Starred handle::operator*() const { return {*this}; }

template <typename T>
ow::extension::Value passed(const T& value) {
    if constexpr (std::is_same_v<T, arg>)
        return {handle(ow::extension::Owned(ow::extension::host->keep(value.fallback))), value.name};
    else if constexpr (std::is_same_v<T, Starred>)
        return {value.items.template ask<handle>("starred")};
    else if constexpr (std::is_same_v<T, DoubleStarred>)
        return {value.keywords, "**"};
    else
        return {value};
}
template <typename... T>
object handle::operator()(const T&... arguments) const {
    static_assert((std::is_same_v<T, DoubleStarred> + ... + 0) <= 1,
                  "a call of a pybind11::object takes one ** here");
    return ow::extension::invoke("call", {*this, passed(arguments)...});
}

}  // namespace pybind11

// A std::function, which calls a Python function.
template <template <typename> class Callable, typename Result, typename... P>
struct ow::extension::Caster<Callable<Result(P...)>> {
    static constexpr const char* name = "a function";
    static bool load(Object* object, bool, Callable<Result(P...)>& value) {
        const py::handle given = Owned(host->keep(object));
        if (given.is_none()) return true;
        value = [given](P... arguments) { return given(arguments...).template cast<Result>(); };
        return !given.ask<py::handle>("as_kind", "function", false).is_none();
    }
};
