// Replaces pybind11's wrappers of Python's own types and functions.
#pragma once

#include "opweld/light/module.h"

namespace pybind11 {

// Made from another object, each converts it as Python's type of that name does.
#define OW_PYTHON_TYPE(Name, python)                                                         \
    static constexpr const char* kind = python;                                              \
    Name() : object(ow::extension::invoke("make_kind", {kind})) {}                           \
    Name(const handle& other) : object(ow::extension::invoke("make_kind", {kind, other})) {} \
    template <bool IsAttribute>                                                              \
    Name(const Accessor<IsAttribute>& other) : Name(other.get()) {}
#define OW_SIZED                                       \
    size_t size() const { return ask<size_t>("len"); } \
    bool empty() const { return !size(); }
#define OW_NUMBER(Name, python, condition)                          \
    struct Name : object {                                          \
        OW_PYTHON_TYPE(Name, python)                                \
        template <typename T, std::enable_if_t<condition, int> = 0> \
        Name(T value) : object(pybind11::cast(value)) {}            \
        template <typename T, std::enable_if_t<condition, int> = 0> \
        operator T() const {                                        \
            return cast<T>();                                       \
        }                                                           \
    };

OW_NUMBER(int_, "int", std::is_integral_v<T>)
OW_NUMBER(float_, "float", std::is_floating_point_v<T>)
struct bool_ : object {
    OW_PYTHON_TYPE(bool_, "bool")
    bool_(bool value) : object(pybind11::cast(value)) {}
    operator bool() const { return cast<bool>(); }
};

struct str : object {
    OW_PYTHON_TYPE(str, "str")
    str(const std::string& text) : object(pybind11::cast(text)) {}
    str(const char* text) : object(pybind11::cast(text)) {}
    operator std::string() const { return cast<std::string>(); }
    template <typename... T>
    str format(const T&... parts) const {
        return attr("format")(parts...);
    }
};

struct bytes : object {
    OW_PYTHON_TYPE(bytes, "bytes")
    bytes(const char* data, size_t size)
        : object(ow::extension::invoke("bytes_at", {uintptr_t(data), size})) {}
    bytes(const std::string& data) : bytes(data.data(), data.size()) {}
    bytes(const char* text) : bytes(text, __builtin_strlen(text)) {}
    operator std::string() const { return cast<std::string>(); }
};

struct list : object {
    OW_PYTHON_TYPE(list, "list")
    OW_SIZED
    template <typename T, typename = std::enable_if_t<std::is_integral_v<T>>>
    explicit list(T size) : list() {
        while (size-- > 0) append(none());
    }
    template <typename T>
    void append(T&& item) const {
        attr("append")(pybind11::cast(std::forward<T>(item)));
    }
};

struct tuple : object {
    OW_PYTHON_TYPE(tuple, "tuple")
    OW_SIZED
    template <typename T, typename = std::enable_if_t<std::is_integral_v<T>>>
    explicit tuple(T size) : tuple(list(size)) {}

    // C++ fills a new tuple item by item, which Python does not allow. So each write makes another tuple.
    struct Item : Accessor<false> {
        tuple& whole;
        template <typename T>
        void operator=(T&& value) const {
            const list items(static_cast<const handle&>(whole));
            items[key] = std::forward<T>(value);
            whole = items;
        }
    };
    Item operator[](size_t index) { return {handle::operator[](index), *this}; }
    Accessor<false> operator[](size_t index) const { return handle::operator[](index); }
};

struct set : object {
    OW_PYTHON_TYPE(set, "set")
    OW_SIZED
    template <typename T>
    void add(const T& item) const {
        attr("add")(item);
    }
};

struct dict : object {
    OW_PYTHON_TYPE(dict, "dict")
    OW_SIZED
    template <typename... More>
    explicit dict(const arg& first, const More&... more)
        : object(ow::extension::invoke("make_kind", {kind, passed(first), passed(more)...})) {}
    void clear() const { attr("clear")(); }

    struct Pairs : Iterator {
        std::pair<handle, handle> operator*() const {
            return Iterator::operator*().cast<std::pair<handle, handle>>();
        }
    };
    Pairs begin() const { return {attr("items")().begin()}; }
};

// As a parameter, each collects the arguments that no other parameter takes.
struct args : tuple {
    using tuple::tuple;
    static constexpr const char* kind = "*args";
};
struct kwargs : dict {
    using dict::dict;
    static constexpr const char* kind = "**kwargs";
};

#define OW_PROTOCOL(Name)                            \
    struct Name : object {                           \
        static constexpr const char* kind = #Name;   \
        Name() = default;                            \
        Name(const handle& other) : object(other) {} \
        OW_SIZED                                     \
    };
OW_PROTOCOL(function)
OW_PROTOCOL(sequence)
OW_PROTOCOL(iterable)
#undef OW_PROTOCOL
#undef OW_NUMBER
#undef OW_SIZED
#undef OW_PYTHON_TYPE

template <typename... T>
tuple make_tuple(T&&... items) {
    return pybind11::cast(std::vector<handle>{pybind11::cast(std::forward<T>(items))...});
}
inline size_t len(const handle& x) { return x.ask<size_t>("len"); }
inline str repr(const handle& x) { return x.ask<handle>("repr"); }
inline bool hasattr(const handle& x, const char* name) { return x.ask<bool>("hasattr", name); }
inline object getattr(const handle& x, const char* name) { return x.attr(name).get(); }
inline object getattr(const handle& x, const char* name, const handle& otherwise) {
    return x.ask<object>("getattr", name, otherwise);
}
inline void setattr(const handle& x, const char* name, const handle& value) { x.attr(name) = value; }
template <typename... T>
void print(const T&... parts) {
    module_::import("builtins").attr("print")(parts...);
}
template <typename T>
bool isinstance(const handle& x) {
    return ow::extension::Slot<T>().load(x.ptr(), false);
}
inline bool isinstance(const handle& x, const handle& type) { return x.ask<bool>("isinstance", type); }
template <typename T>
T reinterpret_borrow(const handle& x) {
    return x;
}

template <typename Char, typename Traits>
std::basic_ostream<Char, Traits>& operator<<(std::basic_ostream<Char, Traits>& stream, const handle& x) {
    return stream << std::string(str(x));
}

}  // namespace pybind11

template <>
struct ow::extension::Caster<py::tuple::Item> : Caster<py::Accessor<false>> {};
