#include "cpu/threads.h"

#include <pthread.h>

#include "core/framework.h"

namespace ow::cpu {
namespace {

bool forked = false;
[[maybe_unused]] const int watching_forks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

int thread_count() { return forked ? 1 : framework.thread_count(); }

void spread(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*), void* closure) {
    if (end - begin <= grain || thread_count() == 1) return body(begin, end, closure);
    framework.parallel_for(begin, end, grain, body, closure);
}

}  // namespace ow::cpu
