// c10::Error, and the macros that throw it.
#pragma once

#include <iosfwd>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "opweld/light/host.h"

namespace ow::extension {

inline const Host* const host = ow_extension_host();

// Messages are put together without <sstream>, which is slow to parse. Our types define `spelled(value)`.
template <typename T, typename = void>
inline constexpr bool is_spelled = false;
template <typename T>
inline constexpr bool is_spelled<T, decltype(void(spelled(std::declval<T>())))> = true;

template <typename T>
inline constexpr bool is_vector = false;
template <typename T>
inline constexpr bool is_vector<std::vector<T>> = true;

template <typename T>
std::string spell(const T& value) {
    if constexpr (is_spelled<T>) {
        return spelled(value);
    } else if constexpr (std::is_convertible_v<T, std::string>) {
        return value;
    } else if constexpr (is_vector<T>) {
        std::string text;
        for (const auto& item : value) text += (text.empty() ? "" : " ") + spell(item);
        return text;
    } else if constexpr (std::is_same_v<T, char>) {
        return std::string(1, value);
    } else if constexpr (std::is_floating_point_v<T>) {
        char text[32];
        snprintf(text, sizeof text, "%g", double(value));
        return text;
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
        char text[32];
        snprintf(text, sizeof text, std::is_unsigned_v<T> ? "%llu" : "%lld", (long long)value);
        return text;
    } else {
        std::conditional_t<sizeof(T) != 0, std::ostringstream, void> stream;
        stream << value;
        return stream.str();
    }
}

// A type-erased part of a message. It keeps each check to one call, which is quick to compile.
struct Part {
    template <typename T>
    Part(const T& value)
        : address(&value), read([](const void* at) { return spell(*static_cast<const T*>(at)); }) {}
    Part(const char* text) : address(text) {}

    const void* address;
    std::string (*read)(const void* address) = nullptr;
};

__attribute__((noinline, cold)) inline std::string joined(std::initializer_list<Part> parts) {
    std::string text;
    for (const Part& part : parts)
        if (part.address)
            text += part.read ? part.read(part.address) : static_cast<const char*>(part.address);
    return text;
}

}  // namespace ow::extension

namespace c10 {

struct Error : std::runtime_error {
    Error(ow::extension::Fault fault, const std::string& message) : runtime_error(message), fault(fault) {}
    Error(const std::string& message, const std::string& /*backtrace*/)
        : Error(ow::extension::Fault::runtime, message) {}
    const char* what_without_backtrace() const { return what(); }
    std::string msg() const { return what(); }

    ow::extension::Fault fault;
};

template <typename... T>
std::string str(const T&... parts) {
    return ow::extension::joined({parts...});
}

template <typename Char, typename Traits, typename T,
          typename = std::enable_if_t<ow::extension::is_spelled<T>>>
std::basic_ostream<Char, Traits>& operator<<(std::basic_ostream<Char, Traits>& stream, const T& value) {
    return stream << spelled(value);
}

}  // namespace c10

namespace ow::extension {

[[noreturn]] __attribute__((noinline, cold)) inline void raise(Fault fault, const char* otherwise,
                                                               std::initializer_list<Part> parts) {
    throw c10::Error(fault, parts.size() ? joined(parts) : otherwise);
}

// The macros do not put their arguments in braces themselves: nvcc garbles some expressions there.
template <typename... T>
[[noreturn]] void fail(Fault fault, const char* otherwise, const T&... parts) {
    raise(fault, otherwise, {parts...});
}

}  // namespace ow::extension

#define OW_CHECK(fault, condition, ...)                                                            \
    if (!(condition)) {                                                                            \
        ::ow::extension::fail(::ow::extension::Fault::fault,                                       \
                              "Expected " #condition " to be true, but got false", ##__VA_ARGS__); \
    }

#define TORCH_CHECK(...) OW_CHECK(runtime, __VA_ARGS__)
#define TORCH_CHECK_VALUE(...) OW_CHECK(value, __VA_ARGS__)
#define TORCH_CHECK_TYPE(...) OW_CHECK(type, __VA_ARGS__)
#define TORCH_CHECK_INDEX(...) OW_CHECK(index, __VA_ARGS__)
#define TORCH_CHECK_NOT_IMPLEMENTED(...) OW_CHECK(not_implemented, __VA_ARGS__)
#define TORCH_CHECK_ARG(condition, number, ...) \
    TORCH_CHECK(condition, "invalid argument ", number, ": ", __VA_ARGS__)
#define TORCH_CHECK_LINALG TORCH_CHECK
#define STD_TORCH_CHECK TORCH_CHECK
#define TORCH_INTERNAL_ASSERT_DEBUG_ONLY(...) \
    do {                                      \
    } while (false)
#define CAFFE_ENFORCE AT_ASSERT
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT(...)           \
    do {                         \
        TORCH_CHECK(__VA_ARGS__) \
    } while (false)
#define AT_ASSERTM AT_ASSERT
#define AT_ERROR(...) ::ow::extension::fail(::ow::extension::Fault::runtime, "error", __VA_ARGS__)
#define AT_INDEX_ERROR(...) ::ow::extension::fail(::ow::extension::Fault::index, "error", __VA_ARGS__)
#define TORCH_WARN(...) ::ow::extension::invoke("warn", {::c10::str(__VA_ARGS__)})
#define TORCH_WARN_ONCE(...)                                                          \
    do {                                                                              \
        [[maybe_unused]] static const bool ow_said = (TORCH_WARN(__VA_ARGS__), true); \
    } while (false)
#define TORCH_WARN_DEPRECATION TORCH_WARN
#define AT_WARN TORCH_WARN
