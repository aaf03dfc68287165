// The text in which jit_prepare names the defines of a build. frontends/jittor/jit_key.py reads it.
#pragma once

#include "list.h"

#define _CS(text) text

namespace jittor {

struct JitKey : ow::jittor::Text {
    struct Hex {
        const char* format;
        uint64 data;
    };
    struct Digits : Hex {};
#define OW_FORMAT(name, Base, format, value)                     \
    struct name : Base {                                         \
        explicit name(uint64 data) : Base{Hex{format, value}} {} \
    };
    OW_FORMAT(hex, Hex, "%llx", data)
    OW_FORMAT(hex1, Hex, "%llx", data % 16)
    OW_FORMAT(hex2, Hex, "%02llx", data % 256)
    OW_FORMAT(Oxhex, Digits, "0x%llx", data)
    OW_FORMAT(dec1, Digits, "%llu", data % 10)
    OW_FORMAT(dec2, Digits, "%llu", data)
    OW_FORMAT(dec3, Digits, "%llu", data)
#undef OW_FORMAT

    static constexpr const char* key = "«";
    static constexpr char val = ':', hex_val = '=';

    JitKey& operator<<(const char* text) { return add(text), *this; }
    JitKey& operator<<(char letter) { return push_back(letter), *this; }
    JitKey& operator<<(const NanoString& name) { return *this << name.to_cstring(); }
    JitKey& operator<<(const Hex& number) { return add(number.format, number.data), *this; }
    JitKey& operator<<(double real) {
        long long bits;
        memcpy(&bits, &real, sizeof bits);
        return add("itof(0x%llx)", bits), *this;
    }
    // Jittor writes integers in hexadecimal, even after a ':'.
    template <typename Integer, decltype(+Integer() % 2)* = nullptr>
    JitKey& operator<<(Integer number) {
        return add(number < 0 ? "-%llx" : "%llx", number < 0 ? -int64(number) : int64(number)), *this;
    }
    template <typename String, typename = decltype(String().c_str())>
    JitKey& operator<<(const String& text) {
        return *this << text.c_str();
    }
};
using JK = JitKey;

inline JK& get_jk() {
    static thread_local JK jk;
    return jk;
}

template <typename Value>
inline constexpr char ow_separator =
    __is_base_of(JK::Hex, Value) && !__is_base_of(JK::Digits, Value) ? JK::hex_val : JK::val;

template <typename Key, typename Value>
void add_jit_define(JK& jk, const Key& key, const Value& value) {
    jk << JK::key << key << ow_separator<Value> << value;
}
template <typename Key, typename Index, typename Value>
void add_jit_define(JK& jk, const Key& key, const Index& index, const Value& value) {
    jk << JK::key << key << index << ow_separator<Value> << value;
}
// For older Jittor, whose jit_prepare has no parameter.
template <typename... Part>
void add_jit_define(const char* key, const Part&... parts) {
    add_jit_define(get_jk(), key, parts...);
}

}  // namespace jittor
