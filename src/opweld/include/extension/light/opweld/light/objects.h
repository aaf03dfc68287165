// C++ values to Python objects and back.
#pragma once

#include <tuple>
#include <utility>

#include "opweld/light/types.h"

namespace ow::extension {

// An owned reference.
class Owned {
  public:
    explicit Owned(Object* object = nullptr) : object_(object) {}
    Owned(Owned&& other) noexcept : object_(other.release()) {}
    Owned(const Owned& other) : object_(other.object_ ? host->keep(other.object_) : nullptr) {}
    Owned& operator=(Owned other) noexcept { return std::swap(object_, other.object_), *this; }
    ~Owned() {
        if (object_) host->drop(object_);
    }
    Object* get() const { return object_; }
    Object* release() { return std::exchange(object_, nullptr); }

  private:
    Object* object_;
};

// `name` is the type as Python knows it, `load` is false for an object that does not fit, and `cast` gives a
// new reference. Any type with no Caster of its own is taken for a bound class: see classes.h.
template <typename T>
struct Bindable;
template <typename T, typename = void>
struct Caster : Bindable<T> {};

template <typename T>
Object* to_object(const T& value) {
    return Caster<std::decay_t<const T>>::cast(value);
}

// A value for `load` to replace.
template <typename T>
T blank() {
    if constexpr (std::is_same_v<T, c10::Device>)
        return c10::kCPU;
    else
        return T{};
}

// Empty for an object that does not fit.
template <typename T>
std::optional<T> loaded(Object* object, bool convert) {
    if constexpr (std::is_default_constructible_v<T> || std::is_same_v<T, c10::Device>) {
        T value = blank<T>();
        if (!Caster<T>::load(object, convert, value)) return std::nullopt;
        return std::optional<T>(std::in_place, std::move(value));
    } else {
        return Caster<T>::copy(object);
    }
}

// Converts a result of one of torch's functions.
template <typename T>
T from_object(const Owned& object) {
    T value = blank<T>();
    TORCH_CHECK(Caster<T>::load(object.get(), true, value), "torch did not return ", Caster<T>::name);
    return value;
}

inline Object* none() { return host->constant(Constant::none, 0); }

template <>
struct Caster<bool> {
    static constexpr const char* name = "bool";
    static bool load(Object* object, bool convert, bool& value) {
        return host->to_boolean(object, convert, &value);
    }
    static Object* cast(bool value) { return host->constant(Constant::boolean, value); }
};

template <typename T>
struct Caster<T, std::enable_if_t<std::is_integral_v<T>>> {
    static constexpr bool is_unsigned = std::is_unsigned_v<T>;
    static constexpr const char* names[2][4] = {
        {"int (int8)", "int (int16)", "int (int32)", "int (int64)"},
        {"int (uint8)", "int (uint16)", "int (uint32)", "int (uint64)"}};
    static constexpr const char* name = names[is_unsigned][__builtin_ctz(sizeof(T))];
    static bool load(Object* object, bool convert, T& value) {
        int64_t wide;
        return host->to_integer(object, convert, is_unsigned, &wide) && int64_t(value = T(wide)) == wide;
    }
    static Object* cast(T value) { return host->from_integer(value, is_unsigned); }
};

template <typename T>
struct Caster<T, std::enable_if_t<std::is_floating_point_v<T>>> {
    static constexpr const char* name = "float";
    static bool load(Object* object, bool convert, T& value) {
        double wide;
        return host->to_real(object, convert, &wide) && (value = wide, true);
    }
    static Object* cast(T value) { return host->from_real(value); }
};

template <>
struct Caster<const char*> {
    static constexpr const char* name = "str";
    static bool load(Object* object, bool, const char*& value) {
        size_t size;
        return (value = host->to_text(object, &size));
    }
    static Object* cast(const char* value) {
        return value ? host->from_text(value, __builtin_strlen(value)) : none();
    }
};

template <>
struct Caster<std::string> {
    static constexpr const char* name = "str";
    static bool load(Object* object, bool, std::string& value) {
        size_t size;
        const char* text = host->to_text(object, &size);
        return text && (value.assign(text, size), true);
    }
    static Object* cast(const std::string& value) { return host->from_text(value.data(), value.size()); }
};

template <>
struct Caster<std::string_view> {
    static constexpr const char* name = "str";
    static bool load(Object* object, bool, std::string_view& value) {
        size_t size;
        const char* text = host->to_text(object, &size);
        return text && (value = {text, size}, true);
    }
    static Object* cast(std::string_view value) { return host->from_text(value.data(), value.size()); }
};

template <>
struct Caster<std::nullopt_t> {
    static Object* cast(std::nullopt_t) { return none(); }
};

template <>
struct Caster<std::nullptr_t> {
    static Object* cast(std::nullptr_t) { return none(); }
};

template <>
struct Caster<c10::SymInt> : Caster<int64_t> {
    static bool load(Object* object, bool convert, c10::SymInt& value) {
        return Caster<int64_t>::load(object, convert, value.value);
    }
};

template <typename T>
struct Caster<std::optional<T>> {
    static constexpr const char* name = Caster<std::remove_const_t<T>>::name;
    static bool load(Object* object, bool convert, std::optional<T>& value) {
        if (host->is_none(object)) return true;
        auto held = loaded<std::remove_const_t<T>>(object, convert);
        return held && (value.emplace(std::move(*held)), true);
    }
    static Object* cast(const std::optional<T>& value) { return value ? to_object(*value) : none(); }
};

template <typename Items>
Object* to_sequence(const Items& items, bool is_tuple) {
    Owned sequence(host->sequence(items.size(), is_tuple));
    size_t i = 0;
    for (const auto& item : items)
        host->put(sequence.get(), i++, to_object<typename Items::value_type>(item));
    return sequence.release();
}

template <typename T>
struct Caster<std::vector<T>> {
    static constexpr const char* name = "a list";
    static bool load(Object* object, bool convert, std::vector<T>& value) {
        size_t size;
        if (!host->to_size(object, &size)) return false;
        for (size_t i = 0; i < size; ++i) {
            std::optional<T> item = loaded<T>(Owned(host->item(object, i)).get(), convert);
            if (!item) return false;
            value.push_back(std::move(*item));
        }
        return true;
    }
    static Object* cast(const std::vector<T>& value) { return to_sequence(value, false); }
};

template <typename T>
struct Caster<c10::ArrayRef<T>> {
    static Object* cast(c10::ArrayRef<T> value) { return to_sequence(value, true); }
};

template <>
struct Caster<c10::OptionalIntArrayRef> {
    static Object* cast(c10::OptionalIntArrayRef value) { return value ? to_object(*value) : none(); }
};

template <typename T, typename = void>
constexpr bool is_std_array = false;
template <typename T>
constexpr bool is_std_array<T, std::void_t<typename T::value_type>> = true;

// std::tuple, std::pair and std::array, which comes back as a list.
template <typename T>
struct Caster<T, decltype(void(std::tuple_size<T>::value))> {
    static constexpr const char* name = "a tuple";
    static constexpr size_t count = std::tuple_size<T>::value;

    template <typename Item>
    static bool load_item(Object* object, size_t i, bool convert, Item& item) {
        return Caster<Item>::load(Owned(host->item(object, i)).get(), convert, item);
    }
    static bool load(Object* object, bool convert, T& value) {
        size_t size, i = 0;
        return host->to_size(object, &size) && size == count &&
               std::apply([&](auto&... item) { return (load_item(object, i++, convert, item) && ...); },
                          value);
    }
    static Object* cast(const T& value) {
        Owned tuple(host->sequence(count, !is_std_array<T>));
        size_t i = 0;
        std::apply([&](const auto&... item) { (host->put(tuple.get(), i++, to_object(item)), ...); }, value);
        return tuple.release();
    }
};

template <>
struct Caster<c10::Device> {
    static constexpr const char* name = "torch.device";
    static bool load(Object* object, bool, c10::Device& value) {
        int code;
        return host->to_constant(object, Constant::device, &code) && (value = c10::Device::of(code), true);
    }
    static Object* cast(c10::Device value) { return host->constant(Constant::device, value.code()); }
};

template <>
struct Caster<c10::MemoryFormat> {
    static constexpr const char* name = "torch.memory_format";
    static bool load(Object* object, bool, c10::MemoryFormat& value) {
        int code;
        return host->to_constant(object, Constant::memory_format, &code) &&
               (value = c10::MemoryFormat(code), true);
    }
    static Object* cast(c10::MemoryFormat value) {
        return host->constant(Constant::memory_format, int(value));
    }
};

template <>
struct Caster<c10::Scalar> {
    static constexpr const char* name = "a number";
    static bool load(Object* object, bool convert, c10::Scalar& value) {
        bool boolean;
        int64_t integer;
        double real;
        if (host->to_boolean(object, false, &boolean)) return value = boolean, true;
        if (host->to_integer(object, false, false, &integer)) return value = integer, true;
        if (host->to_real(object, false, &real)) return value = real, true;
        const Argument given{object};
        const Owned parts(host->invoke("complex_parts", &given, 1, nullptr));
        if (host->is_none(parts.get())) return host->to_real(object, convert, &real) && (value = real, true);
        const auto part = [&](size_t i) { return from_object<double>(Owned(host->item(parts.get(), i))); };
        return value = c10::Scalar::of_parts(part(0), part(1)), true;
    }
    static Object* cast(const c10::Scalar& value) {
        if (value.isComplex()) {
            const Owned real(to_object(value.parts().first)), imaginary(to_object(value.parts().second));
            const Argument parts[] = {{real.get()}, {imaginary.get()}};
            return host->invoke("complex_number", parts, 2, nullptr);
        }
        if (value.isFloatingPoint()) return to_object(value.toDouble());
        return value.isBoolean() ? to_object(value.toBool()) : to_object(value.toLong());
    }
};

template <>
struct Caster<c10::ScalarType> {
    static constexpr const char* name = "torch.dtype";
    static bool load(Object* object, bool, c10::ScalarType& value) {
        int code;
        return host->to_constant(object, Constant::dtype, &code) && (value = c10::ScalarType(code), true);
    }
    static Object* cast(c10::ScalarType value) { return host->constant(Constant::dtype, int(value)); }
};

// An argument for `invoke`.
struct Value : Argument {
    template <typename T>
    Value(const T& value, const char* keyword = nullptr) : Argument{to_object(value), keyword} {}
    Value(const Value&) = delete;
    ~Value() { host->drop(object); }
};

inline Owned invoke(const char* name, std::initializer_list<Value> arguments,
                    const Options* options = nullptr) {
    return Owned(host->invoke(name, arguments.begin(), arguments.size(), options));
}

// Maps, sets and variants are detected by their members, as their headers are slow to parse.
template <typename T, typename = void>
struct Keyed {
    using Item = typename T::key_type;
    static constexpr const char* name = "set";
    static void add(T& whole, Item& item) { whole.insert(std::move(item)); }
    static Item of(const Item& item) { return item; }
};
template <typename T>
struct Keyed<T, std::void_t<typename T::mapped_type>> {
    using Item = std::pair<typename T::key_type, typename T::mapped_type>;
    static constexpr const char* name = "dict";
    static void add(T& whole, Item& item) { whole.emplace(std::move(item.first), std::move(item.second)); }
    template <typename Pair>
    static Item of(const Pair& item) {
        return {item.first, item.second};
    }
};

template <typename T>
struct Caster<T, std::void_t<typename T::key_type>> : Keyed<T> {
    using Items = std::vector<typename Keyed<T>::Item>;
    static bool load(Object* object, bool convert, T& value) {
        const Value kind(Keyed<T>::name);
        const Argument given[] = {{object}, kind};
        Items items;
        if (!Caster<Items>::load(Owned(host->invoke("entries_of", given, 2, nullptr)).get(), convert, items))
            return false;
        for (auto& item : items) Keyed<T>::add(value, item);
        return true;
    }
    static Object* cast(const T& value) {
        Items items;
        for (const auto& item : value) items.push_back(Keyed<T>::of(item));
        return invoke("make_kind", {Keyed<T>::name, items}).release();
    }
};

template <template <typename...> class Variant, typename... T>
struct Caster<Variant<T...>, decltype(void(std::declval<Variant<T...>>().valueless_by_exception()))> {
    static constexpr const char* name = "one of the variant's types";
    template <typename Each>
    static bool load_as(Object* object, bool convert, Variant<T...>& value) {
        std::optional<Each> held = loaded<Each>(object, convert);
        return held && (value = std::move(*held), true);
    }
    static bool load(Object* object, bool convert, Variant<T...>& value) {
        return (load_as<T>(object, false, value) || ...) ||
               (convert && (load_as<T>(object, true, value) || ...));
    }
    static Object* cast(const Variant<T...>& value) {
        return visit([](const auto& held) { return to_object(held); }, value);
    }
};

}  // namespace ow::extension
