// The framework's threads, where it is safe to use them.
#pragma once

#include <cstdint>

namespace ow::cpu {

// One in a forked child, where the threads of the parent's pool do not exist.
int thread_count();

// Calls body(lo, hi, closure) on parts of [begin, end). The body must not throw.
void spread(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*), void* closure);

template <typename Body>
void spread(int64_t begin, int64_t end, int64_t grain, Body body) {
    spread(
        begin, end, grain, [](int64_t lo, int64_t hi, void* b) { (*static_cast<Body*>(b))(lo, hi); }, &body);
}

}  // namespace ow::cpu
