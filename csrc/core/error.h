// The runtime's errors. The code that embeds the runtime maps each Fault to an exception class.
#pragma once

#include <sstream>
#include <stdexcept>
#include <utility>

namespace ow {

enum class Fault { type, value, index, runtime, memory, signature, toolchain, kernel };

class Error : public std::runtime_error {
  public:
    Error(Fault fault, const std::string& message) : runtime_error(message), fault_(fault) {}
    Fault fault() const { return fault_; }

  private:
    Fault fault_;
};

// What a callback of the embedder's threw. It passes through the runtime unchanged.
class ForeignError : public std::runtime_error {
  public:
    using runtime_error::runtime_error;
};

template <typename... Part>
std::string join(const Part&... part) {
    std::ostringstream text;
    (text << ... << part);
    return text.str();
}

template <typename... Part>
[[noreturn]] __attribute__((noinline, cold)) void fail(Fault fault, const Part&... part) {
    throw Error(fault, join(part...));
}

}  // namespace ow
