// The standard headers that Jittor's headers include, and its logging and checks, which need them. It triples
// the time of a build, so frontends/jittor/prelude.py includes it only for text that may use it.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <iostream>
#include <limits>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "var.h"

namespace jittor {

using std::list, std::map, std::pair, std::set, std::string, std::unordered_map, std::unordered_set,
    std::vector;
using std::move, std::shared_ptr, std::unique_ptr;

template <typename Number>
string S(Number number) {
    return std::to_string(number);
}

inline std::ostream& operator<<(std::ostream& stream, const NanoString& name) {
    return stream << name.to_cstring();
}
inline std::ostream& operator<<(std::ostream& stream, const NanoVector& shape) {
    stream << '[';
    for (int64 size : shape) stream << size << ',';
    return stream << ']';
}
inline std::ostream& operator<<(std::ostream& stream, const Var* var) {
    return var ? stream << var->ns << var->shape : stream << "null";
}

// `<<` puts a space before its operand, and `>>` does not.
struct Log {
    std::ostringstream stream;

    Log(const char* file, int line) { stream << file << ':' << line << ':'; }
    template <typename Value>
    Log& operator<<(const Value& value) {
        return stream << ' ' << value, *this;
    }
    template <typename Value>
    Log& operator>>(const Value& value) {
        return stream << value, *this;
    }
};

// `&` binds less tightly than `<<`, so these get the whole message.
struct LogPrint {
    void operator&(const Log& log) const {
        const string text = log.stream.str();
        std::cerr << text.substr(text.find(": ") + 2) << std::endl;
    }
};
struct LogThrow {
    [[noreturn]] void operator&(const Log& log) const { throw std::runtime_error(log.stream.str()); }
};

}  // namespace jittor

#define LOGf ::jittor::LogThrow() & ::jittor::Log(__FILE__, __LINE__)
#define LOGi ::jittor::LogPrint() & ::jittor::Log(__FILE__, __LINE__)
#define LOGw LOGi
#define LOGe LOGi
#define LOGir LOGi
#define LOGig LOGi
#define LOGiy LOGi
#define LOGv true ? void() : LOGi
#define LOGvv LOGv
#define LOGvvv LOGv
#define LOGvvvv LOGv

#define CHECK(condition) (condition) ? void() : LOGf << "check failed: " #condition "."
#define CHECKop(a, op, b) CHECK((a)op(b)) << "Got" << (a) << "and" << (b) >> "."
#define ASSERT CHECK
#define ASSERTop CHECKop
