// Leaves a library's code without ending the process: after a failed assert, a finding or a signal.
#pragma once

#include <optional>
#include <string>

#include "opweld/emulate/runtime.h"

namespace ow::cpu {

// Why a kernel or a host function was stopped.
struct Failure {
    std::string what;
    std::string place = {};      // empty if unknown
    std::string who = {};        // block and thread; empty if unknown
    std::string kernel = {};     // of a launch written in C++; empty for the library's entry
    const void* code = nullptr;  // the instruction that raised a signal
};

std::string place_name(emulate::Place place);
std::string triple_name(emulate::Triple triple);

// Runs `body(argument)`, and returns what stopped it, if anything did. Exceptions pass through.
// The frames that are left behind are not unwound.
std::optional<Failure> run_guarded(void (*body)(void*), void* argument);

template <typename Body>
std::optional<Failure> guarded(Body body) {
    return run_guarded([](void* closure) { (*static_cast<Body*>(closure))(); }, &body);
}

// Leaves the thread's innermost `guarded`.
[[noreturn]] void stop(Failure&& failure);

// From now on a crash inside `guarded` is a Failure; any other goes to the handler that was there before.
void catch_signals();

// The instruction at which a signal came, from its handler's last argument.
const void* instruction(const void* signal_context);

}  // namespace ow::cpu
