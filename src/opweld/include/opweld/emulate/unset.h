// Checked mode gives a local variable that has no initialiser a value of the runtime's choice.
#pragma once

#include "opweld/device/base.h"
#include "opweld/emulate/library.h"

namespace ow::emulate {

// Being `const`, the call is dropped wherever the compiler can see that the variable is set before it is
// used.
__attribute__((const)) static OW_UNCHECKED uint64_t unset_bits(const char* name, const char* file,
                                                               int line) noexcept {
    return runtime ? runtime->undefined(name, no_lane, {file, line}) : 0;
}

template <typename T, typename = void>
inline constexpr bool is_half = false;
template <typename T>
inline constexpr bool is_half<T, decltype(void(typename T::Raw{0}.x))> = sizeof(T) == 2;

// Numbers, pointers and halves take any bits.
template <typename T>
inline constexpr bool takes_bits = (!__is_class(T) && !__is_union(T) && sizeof(T) <= 8) || is_half<T>;

template <typename T>
OW_BUILTIN T from_bits(uint64_t bits) {
    if constexpr (device::same<const volatile T, const volatile bool>)
        return bits;
    else if constexpr (sizeof(T) == 1)
        return device::bit_cast<T>(uint8_t(bits));
    else if constexpr (sizeof(T) == 2)
        return device::bit_cast<T>(uint16_t(bits));
    else if constexpr (sizeof(T) == 4)
        return device::bit_cast<T>(uint32_t(bits));
    else
        return device::bit_cast<T>(bits);
}

// A check of its alignment would keep a variable in memory, where every access to it is reported.
#define OW_SETTER OW_BUILTIN __attribute__((no_sanitize("alignment", "bounds")))

#define OW_MEMBER(name)                                                                                    \
    template <typename T, typename Member = decltype(T::name)>                                             \
    OW_SETTER auto set_##name(T* vector, uint64_t bits) -> decltype(void(vector->*& T::name = Member())) { \
        if constexpr (takes_bits<Member>) vector->name = from_bits<Member>(bits);                          \
    }                                                                                                      \
    template <typename T, typename... Other>                                                               \
    OW_SETTER void set_##name(T*, Other...) {}
OW_MEMBER(x)
OW_MEMBER(y)
OW_MEMBER(z)
OW_MEMBER(w)
#undef OW_MEMBER

// A struct may be stored with members that nobody reads, so only those of a vector count. The rest become
// zero.
template <typename T>
OW_SETTER void set_bits(T* variable, uint64_t bits) {
    if constexpr (__is_trivial(T) && __is_trivially_assignable(T&, T)) {
        if constexpr (takes_bits<T>) {
            *variable = from_bits<T>(bits);
        } else if constexpr (__is_trivially_constructible(T)) {
            *variable = T();
            set_x(variable, bits), set_y(variable, bits), set_z(variable, bits), set_w(variable, bits);
        }
    }
}
template <typename T, size_t Size>
OW_SETTER void set_bits(T (*array)[Size], uint64_t bits) {
    for (size_t i = 0; i < Size; ++i) set_bits(__builtin_addressof((*array)[i]), bits);
}

// source/unset.py puts this after the declaration.
template <typename T>
OW_SETTER constexpr void unset(T* variable, const char* name, const char* file = __builtin_FILE(),
                               int line = __builtin_LINE()) {
    if (!__builtin_is_constant_evaluated()) set_bits(variable, unset_bits(name, file, line));
}
// No template takes an array of variable length.
OW_SETTER constexpr void unset(const volatile void*, const char*) {}

#undef OW_SETTER

}  // namespace ow::emulate
