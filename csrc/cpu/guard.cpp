// The fortified longjmp refuses to leave a fiber's stack for one at a lower address.
#undef _FORTIFY_SOURCE

#include "cpu/guard.h"

#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

#include "core/error.h"

namespace ow::cpu {
namespace {

struct Crash {
    int signal;
    const void *address, *code;
};

// Per-thread state. Signal handlers get their own stack, because the crash may be a stack overflow.
struct Guards {
    static constexpr size_t stack_bytes = 64 << 10;

    Guards() {
        stack_t stack;
        if (sigaltstack(nullptr, &stack) || !(stack.ss_flags & SS_DISABLE)) return;
        signal_stack.reset(new char[stack_bytes]);
        stack = {signal_stack.get(), 0, stack_bytes};
        sigaltstack(&stack, nullptr);
    }
    ~Guards() {
        const stack_t none{nullptr, SS_DISABLE, 0};
        if (signal_stack) sigaltstack(&none, nullptr);
    }

    std::unique_ptr<char[]> signal_stack;
    Failure failure;
};

enum Jump { entered, stopped, crashed };

thread_local Guards guards;
thread_local sigjmp_buf* innermost;
thread_local Crash crash;
struct sigaction earlier[NSIG];

void on_signal(int signal, siginfo_t* info, void* context) {
    const bool from_an_instruction = info->si_code > 0;
    if (innermost && from_an_instruction) {
        crash = {signal, info->si_addr, instruction(context)};
        siglongjmp(*innermost, crashed);
    }
    const struct sigaction& handler = earlier[signal];
    if (handler.sa_handler == SIG_DFL || handler.sa_handler == SIG_IGN) {
        sigaction(signal, &handler, nullptr);
        if (!from_an_instruction || signal == SIGTRAP) raise(signal);  // other faults recur on return
    } else if (handler.sa_flags & SA_SIGINFO) {
        handler.sa_sigaction(signal, info, context);
    } else {
        handler.sa_handler(signal);
    }
}

std::string describe(const Crash& crash) {
    if (crash.signal == SIGFPE) return "integer division by zero, or of the lowest integer by -1";
    if (crash.signal == SIGILL || crash.signal == SIGTRAP)
        return "an illegal instruction: undefined behaviour, or code built for another CPU";
    if (crash.address && reinterpret_cast<uintptr_t>(crash.address) < 1 << 16)
        return "an access through a null pointer";
    return "an illegal memory access: a null, stray or misaligned pointer, or a full stack";
}

}  // namespace

const void* instruction(const void* signal_context) {
    const mcontext_t& registers = static_cast<const ucontext_t*>(signal_context)->uc_mcontext;
#if defined(__x86_64__)
    return reinterpret_cast<const void*>(registers.gregs[REG_RIP]);
#else
    return reinterpret_cast<const void*>(registers.pc);
#endif
}

std::string place_name(emulate::Place place) { return place.file ? join(place.file, ":", place.line) : ""; }

std::string triple_name(emulate::Triple t) { return join("(", t.x, ", ", t.y, ", ", t.z, ")"); }

std::optional<Failure> run_guarded(void (*body)(void*), void* argument) {
    Guards& mine = guards;
    struct Scope {
        sigjmp_buf* outer = innermost;
        ~Scope() { innermost = outer; }
    } scope;
    sigjmp_buf exit;
    switch (sigsetjmp(exit, 0)) {
        case entered:
            innermost = &exit;
            body(argument);
            return std::nullopt;
        case stopped:
            return std::move(mine.failure);
        default:
            return Failure{describe(crash), {}, {}, {}, crash.code};
    }
}

void stop(Failure&& failure) {
    if (!innermost) {  // a thread that the library started by itself
        std::fprintf(stderr, "%s: %s\n", failure.place.c_str(), failure.what.c_str());
        std::abort();
    }
    guards.failure = std::move(failure);
    siglongjmp(*innermost, stopped);
}

void catch_signals() {
    [[maybe_unused]] static const bool once = [] {
        struct sigaction action = {};
        action.sa_sigaction = on_signal;
        action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
        for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP})
            sigaction(signal, &action, &earlier[signal]);
        return true;
    }();
}

}  // namespace ow::cpu
