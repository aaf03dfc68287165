// glog's macros. As in torch, only warnings and worse are printed. What is fatal there is an error here.
#pragma once

#include "opweld/light/types.h"

inline int FLAGS_caffe2_log_level = 1;  // the least severity that is printed

namespace ow::extension {

enum class Severity { ow_INFO, ow_WARNING, ow_ERROR, ow_FATAL };

struct Message {
    template <typename T>
    Message& operator<<(const T& value) {
        return text += joined({value}), *this;
    }
    template <typename T>
    Message& operator<<(const std::vector<T>& items) {
        return *this << c10::ArrayRef<T>(items);
    }
    Message& operator<<(std::ostream& (*)(std::ostream&)) { return *this << "\n"; }

    std::string text;
};

// `&` binds less tightly than `<<`, so these get the whole message.
struct Log {
    void operator&(const Message& message) const {
        if (severity == Severity::ow_FATAL) AT_ERROR(message.text);
        if (int(severity) >= FLAGS_caffe2_log_level)
            fprintf(stderr, "[%c %s:%d] %s\n", "IWE"[int(severity)], file, line, message.text.c_str());
    }

    Severity severity;
    const char* file;
    int line;
};

// The two values as text, unless the comparison holds.
template <typename A, typename B, typename Holds>
std::optional<std::string> compared(const A& a, const B& b, Holds holds) {
    if (holds(a, b)) return {};
    return c10::str(" (", a, " vs. ", b, ") ");
}

template <typename T>
T&& not_null(T&& pointer, const char* spelling) {
    TORCH_CHECK(pointer != nullptr, "Check failed: '", spelling, "' must be non NULL");
    return static_cast<T&&>(pointer);
}

}  // namespace ow::extension

#define OW_LOG(severity, condition)                                                                  \
    !(condition) ? void()                                                                            \
                 : ::ow::extension::Log({::ow::extension::Severity::severity, __FILE__, __LINE__}) & \
                       ::ow::extension::Message()
#define OW_COMPARE(op, a, b)                                                           \
    while (const auto ow_values = ::ow::extension::compared(                           \
               a, b, [](const auto& ow_a, const auto& ow_b) { return ow_a op ow_b; })) \
    OW_LOG(ow_FATAL, true) << "Check failed: " #a " " #op " " #b << *ow_values

#ifndef LOG
#define LOG(severity) OW_LOG(ow_##severity, true)
#endif
#ifndef CHECK
#define CHECK(condition) OW_LOG(ow_FATAL, !(condition)) << "Check failed: " #condition " "
#endif
#define LOG_IF(severity, condition) OW_LOG(ow_##severity, condition)
#define VLOG(level) OW_LOG(ow_INFO, false)
#define DLOG(severity) OW_LOG(ow_##severity, true)
#define DCHECK(condition) CHECK(condition)
#define TORCH_CHECK_NOTNULL(pointer) ::ow::extension::not_null(pointer, #pointer)
#define TORCH_CHECK_EQ(a, b) OW_COMPARE(==, a, b)
#define TORCH_CHECK_NE(a, b) OW_COMPARE(!=, a, b)
#define TORCH_CHECK_LT(a, b) OW_COMPARE(<, a, b)
#define TORCH_CHECK_LE(a, b) OW_COMPARE(<=, a, b)
#define TORCH_CHECK_GT(a, b) OW_COMPARE(>, a, b)
#define TORCH_CHECK_GE(a, b) OW_COMPARE(>=, a, b)
#define TORCH_DCHECK_EQ TORCH_CHECK_EQ
#define TORCH_DCHECK_NE TORCH_CHECK_NE
#define TORCH_DCHECK_LT TORCH_CHECK_LT
#define TORCH_DCHECK_LE TORCH_CHECK_LE
#define TORCH_DCHECK_GT TORCH_CHECK_GT
#define TORCH_DCHECK_GE TORCH_CHECK_GE

// The names that older versions of torch had.
#ifndef CHECK_EQ
#define CHECK_EQ TORCH_CHECK_EQ
#define CHECK_NE TORCH_CHECK_NE
#define CHECK_LT TORCH_CHECK_LT
#define CHECK_LE TORCH_CHECK_LE
#define CHECK_GT TORCH_CHECK_GT
#define CHECK_GE TORCH_CHECK_GE
#define CHECK_NOTNULL TORCH_CHECK_NOTNULL
#endif
