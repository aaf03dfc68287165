// Replaces pybind11's classes and enums. Python knows a type by its C++ name, so an object that one
// build of an extension made can be handed to another.
#pragma once

#include <memory>
#include <typeinfo>

#include "opweld/light/builtins.h"

namespace ow::extension {

template <typename T>
const char* type_key() {
    return typeid(std::remove_const_t<T>*).name();
}

// What a Python object holds: see frontends/extension/classes.py.
using Holder = std::shared_ptr<void>;
inline void release_holder(Holder* holder) { delete holder; }

// With no `target` it makes a new object. With an `owner` it keeps that alive.
template <typename T>
Object* hold(std::shared_ptr<T> pointer, const py::handle& target = {}, Object* owner = nullptr) {
    if (!pointer) return none();
    const uintptr_t address = uintptr_t(pointer.get());
    const Holder* holder = new Holder(std::const_pointer_cast<std::remove_const_t<T>>(std::move(pointer)));
    const py::handle kept = Owned(owner ? host->keep(owner) : nullptr);
    return invoke("hold", {py::handle(own_definitions()), type_key<T>(), address, uintptr_t(holder),
                           uintptr_t(release_holder), target, kept})
        .release();
}

// Null for an object of another type.
template <typename T>
std::shared_ptr<T> held(Object* object) {
    const auto [address, holder] = py::handle(own_definitions())
                                       .ask<std::pair<uintptr_t, uintptr_t>>(
                                           "held", py::handle(Owned(host->keep(object))), type_key<T>());
    if (!address) return nullptr;
    return {*reinterpret_cast<Holder*>(holder), reinterpret_cast<T*>(address)};
}

template <typename T>
struct Bindable {
    using is_instance = std::bool_constant<!std::is_enum_v<T>>;
    static constexpr const char* name = std::is_enum_v<T> ? "a member of its enum" : "an object of its class";

    static bool load(Object* object, bool, T& value) {
        if constexpr (std::is_enum_v<T>) {
            const auto number =
                py::handle(own_definitions())
                    .ask<py::handle>("enum_number", py::handle(Owned(host->keep(object))), type_key<T>());
            return !number.is_none() && (value = T(number.template cast<int64_t>()), true);
        } else {
            const std::shared_ptr<T> found = held<T>(object);
            return found && (value = *found, true);
        }
    }
    static std::optional<T> copy(Object* object) {
        const std::shared_ptr<T> found = held<T>(object);
        return found ? std::optional<T>(*found) : std::nullopt;
    }
    static Object* cast(const T& value) {
        if constexpr (std::is_enum_v<T>)
            return invoke("enum_member", {py::handle(own_definitions()), type_key<T>(), int64_t(value)})
                .release();
        else
            return hold(std::make_shared<T>(value));
    }
};

template <typename T>
std::shared_ptr<T> unowned(T* pointer) {
    return {pointer, [](T*) {}};
}

template <typename T>
struct Bindable<T*> {
    static constexpr const char* name = "an object of its class, or None";
    static bool load(Object* object, bool, T*& value) {
        return host->is_none(object) || (value = held<T>(object).get());
    }
    static Object* cast(T* value) { return value ? hold(unowned(value)) : none(); }
};

template <typename T>
struct Bindable<std::shared_ptr<T>> {
    static constexpr const char* name = Bindable<T*>::name;
    static bool load(Object* object, bool, std::shared_ptr<T>& value) {
        return host->is_none(object) || (value = held<T>(object));
    }
    static Object* cast(const std::shared_ptr<T>& value) { return hold(value); }
};

template <typename T>
struct Slot<T, std::enable_if_t<Caster<T>::is_instance::value>> {
    std::shared_ptr<T> found;
    static constexpr const char* name = Caster<T>::name;
    bool load(Object* object, bool) { return bool(found = held<T>(object)); }
    template <typename P>
    std::conditional_t<std::is_rvalue_reference_v<P>, T&&, T&> pass() {
        return static_cast<std::conditional_t<std::is_rvalue_reference_v<P>, T&&, T&>>(*found);
    }
};

template <typename T>
struct Returned<T, std::enable_if_t<Caster<T>::is_instance::value>> {
    static Object* cast(T&& value, Object*) { return hold(std::make_shared<T>(std::move(value))); }
    static Object* cast(const T& value, Object* owner) {
        if constexpr (std::is_copy_constructible_v<T>)
            if (!owner) return to_object(value);
        return hold(unowned(&value), {}, owner);
    }
};
template <typename T>
struct Returned<T*, std::enable_if_t<std::is_class_v<T>>> {
    static Object* cast(T* value, Object* owner) {
        return !value ? none() : hold(owner ? unowned(value) : std::shared_ptr<T>(value), {}, owner);
    }
};
template <typename T>
struct Bindable<std::unique_ptr<T>> {};
template <typename T>
struct Returned<std::unique_ptr<T>> {
    static Object* cast(std::unique_ptr<T> value, Object*) {
        return hold(std::shared_ptr<T>(std::move(value)));
    }
};

// A member function as a function of the object.
template <typename T, typename Result, typename Class, typename... P>
auto unbound(Result (Class::*method)(P...)) {
    return
        [method](T& self, P... arguments) -> Result { return (self.*method)(std::forward<P>(arguments)...); };
}
template <typename T, typename Result, typename Class, typename... P>
auto unbound(Result (Class::*method)(P...) const) {
    return
        [method](T& self, P... arguments) -> Result { return (self.*method)(std::forward<P>(arguments)...); };
}
template <typename T, typename Callable,
          typename = std::enable_if_t<!std::is_member_function_pointer_v<Callable>>>
Callable unbound(Callable callable) {
    return callable;
}

// `factory` as an __init__. It gives a T, or a pointer of any kind to one.
template <typename T, typename Factory, typename Result, typename... P>
auto initialiser(Factory factory, Result (*)(P...)) {
    return [factory](py::handle self, P... arguments) {
        if constexpr (std::is_same_v<Result, T>)
            Owned(hold(std::shared_ptr<T>(new T(factory(std::forward<P>(arguments)...))), self));
        else
            Owned(hold(std::shared_ptr<T>(factory(std::forward<P>(arguments)...)), self));
    };
}
template <typename T, typename Factory>
auto initialiser(Factory factory) {
    return initialiser<T>(
        factory, static_cast<typename std::remove_pointer_t<decltype(bound(factory))>::Type*>(nullptr));
}

}  // namespace ow::extension

namespace pybind11 {

template <typename... P>
struct Constructor {};
template <typename Make>
struct Factory {
    Make make;
};
template <typename Get, typename Set>
struct Pickling {
    Get get;
    Set set;
};

template <typename... P>
Constructor<P...> init() {
    return {};
}
template <typename Make>
Factory<Make> init(Make make) {
    return {make};
}
template <typename Get, typename Set>
Pickling<Get, Set> pickle(Get get, Set set) {
    return {get, set};
}

// `Option` is a base class, or a holder, which changes nothing here.
template <typename T, typename... Option>
class class_ : public Scope {
  public:
    template <typename... Extra>
    class_(const handle& scope, const char* name, const Extra&... extra) {
        const char* doc = nullptr;
        dict bases;
        (note_base<Option>(bases), ...), (note(bases, doc, extra), ...);
        const handle all = ow::extension::own_definitions();
        handle::operator=(
            all.ask<handle>("make_class", scope, name, doc, ow::extension::type_key<T>(), bases));
    }

    template <typename Callable, typename... Extra>
    class_& def(const char* name, Callable callable, const Extra&... extra) {
        return define<true>("method", name, ow::extension::unbound<T>(callable), extra...), *this;
    }
    template <typename... P, typename... Extra>
    class_& def(Constructor<P...>, const Extra&... extra) {
        const auto make = [](P... arguments) {
            if constexpr (std::is_constructible_v<T, P...>)
                return new T(std::forward<P>(arguments)...);
            else
                return new T{std::forward<P>(arguments)...};
        };
        return def(init(make), extra...);
    }
    template <typename Make, typename... Extra>
    class_& def(Factory<Make> factory, const Extra&... extra) {
        return def("__init__", ow::extension::initialiser<T>(factory.make), extra...);
    }
    template <typename Get, typename Set>
    class_& def(Pickling<Get, Set> pickling) {
        return def("__getstate__", pickling.get)
            .def("__setstate__", ow::extension::initialiser<T>(pickling.set));
    }
    template <typename Callable, typename... Extra>
    class_& def_static(const char* name, Callable callable, const Extra&... extra) {
        return define<false>("static", name, callable, extra...), *this;
    }

    template <typename Get, typename... Extra>
    class_& def_property_readonly(const char* name, Get get, const Extra&... extra) {
        constexpr auto policy = return_value_policy::reference_internal;
        return define<true>("getter", name, ow::extension::unbound<T>(get), policy, extra...), *this;
    }
    template <typename Get, typename Set, typename... Extra>
    class_& def_property(const char* name, Get get, Set set, const Extra&... extra) {
        def_property_readonly(name, get, extra...);
        if constexpr (!std::is_null_pointer_v<Set>)
            define<true>("setter", name, ow::extension::unbound<T>(set));
        return *this;
    }
    template <typename Member, typename Class, typename... Extra>
    class_& def_readonly(const char* name, Member Class::* member, const Extra&... extra) {
        return def_property_readonly(
            name, [member](T& self) -> const Member& { return self.*member; }, extra...);
    }
    template <typename Member, typename Class, typename... Extra>
    class_& def_readwrite(const char* name, Member Class::* member, const Extra&... extra) {
        def_readonly(name, member, extra...);
        return define<true>("setter", name, [member](T& self, const Member& value) { self.*member = value; }),
               *this;
    }
    template <typename Member, typename... Extra>
    class_& def_readonly_static(const char* name, const Member* member, const Extra&...) {
        return attr(name) = *member, *this;
    }

  private:
    // Python is told how to turn an address into the base's.
    template <typename Base>
    static void note_base(const dict& bases) {
        if constexpr (std::is_base_of_v<Base, T>)
            bases[ow::extension::type_key<Base>()] = uintptr_t(+[](T* self) -> Base* { return self; });
        else
            static_assert(!std::is_base_of_v<T, Base>, "pybind11::class_ cannot override in Python here");
    }
    template <typename Base, typename... Other>
    static void note(const dict& bases, const char*&, const class_<Base, Other...>&) {
        note_base<Base>(bases);
    }
    static void note(const dict&, const char*& doc, const char* given) { doc = given; }
    static void note(const dict&, const char*&, const IgnoredAnnotation&) {}
};

template <typename T>
class enum_ : public Scope {
  public:
    template <typename... Extra>
    enum_(const handle& scope, const char* name, const Extra&...) : scope_(scope) {
        const handle all = ow::extension::own_definitions();
        handle::operator=(all.ask<handle>("make_enum", scope, name, ow::extension::type_key<T>()));
    }
    enum_& value(const char* name, T value, const char* = nullptr) {
        return ask<handle>("add_member", name, int64_t(value)), *this;
    }
    enum_& export_values() {
        for (const auto& [name, member] : dict(attr("__members__"))) scope_.attr(name) = member;
        return *this;
    }

  private:
    handle scope_;
};

}  // namespace pybind11
