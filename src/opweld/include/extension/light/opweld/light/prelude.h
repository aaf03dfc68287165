// Comes before every file of an extension.
#pragma once

#include <stdio.h>

#include <cstdlib>
#include <exception>

#ifdef OW_ON_CPU
#include "opweld/emulate/exit.h"
#endif

namespace ow::extension {

struct Exit : std::exception {
    char text[400];
    const char* what() const noexcept override { return text; }
};

// Replaces exit(). It throws, so the process goes on and the call's tensors are released.
[[noreturn]] inline void ow_exit(int status, const char* file = __builtin_FILE(),
                                 int line = __builtin_LINE()) {
    Exit stop;
    snprintf(stop.text, sizeof stop.text, "it called exit(%d) at %s:%d; its own message, if any, is above",
             status, file, line);
    throw stop;
}

}  // namespace ow::extension

using ow::extension::ow_exit;
namespace std {
using ow::extension::ow_exit;
}
#define exit(...) ow_exit(__VA_ARGS__)
