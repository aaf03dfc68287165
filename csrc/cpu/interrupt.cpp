#include "cpu/interrupt.h"

#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "core/framework.h"
#include "cpu/guard.h"

// Ctrl-C starts a timer. Each tick signals the launch's threads, and those that it finds in a library's own
// code jump out, as after a crash. One that is inside malloc or the scheduler is left for a later tick.
namespace ow::cpu::interrupt {
namespace {

constexpr int tick_signal = SIGURG;  // ignored by default, so a late one does no harm
constexpr long tick_ns = 500'000;

struct Code {
    uintptr_t start, bytes;
    const Code* next;
};
std::atomic<const Code*> libraries;

// The main thread's launches are numbered from 1; `running` is zero between them.
uint64_t launches;
std::atomic<uint64_t> running, warned, stopping;
std::atomic<pid_t> sharers[2048];

thread_local pid_t cached_thread_id;
thread_local bool takes_part;
pid_t process = getpid();
int timer = -1;
timespec last_armed;
bool handler_stops;
struct sigaction earlier_interrupt, earlier_tick;

[[maybe_unused]] const int watching_forks = pthread_atfork(nullptr, nullptr, [] {
    process = getpid();
    cached_thread_id = 0, timer = -1, last_armed = {}, running = 0;
    for (auto& sharer : sharers) sharer.store(0, std::memory_order_relaxed);
});

pid_t thread_id() { return cached_thread_id ? cached_thread_id : cached_thread_id = syscall(SYS_gettid); }

bool is_asked() {
    const uint64_t launch = running;
    return launch && launch == stopping;
}

bool is_in_a_library(const void* code) {
    for (const Code* library = libraries; library; library = library->next)
        if (reinterpret_cast<uintptr_t>(code) - library->start < library->bytes) return true;
    return false;
}

void tick_soon() {
    const itimerspec once{{}, {0, tick_ns}};
    syscall(SYS_timer_settime, timer, 0, &once, nullptr);
}

bool is_function(const struct sigaction& action) {
    return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

void pass_on(const struct sigaction& action, int signal, siginfo_t* info, void* context) {
    if (!is_function(action)) return;
    action.sa_flags& SA_SIGINFO ? action.sa_sigaction(signal, info, context) : action.sa_handler(signal);
}

void on_tick(int signal, siginfo_t* info, void* context) {
    if (!is_asked()) return pass_on(earlier_tick, signal, info, context);
    if (info->si_code == SI_TIMER) {
        const int error = errno;
        for (const auto& sharer : sharers)
            if (const pid_t thread = sharer) syscall(SYS_tgkill, process, thread, tick_signal);
        tick_soon();
        errno = error;
    }
    if (takes_part && is_in_a_library(instruction(context))) stop_if_asked();
}

void on_interrupt(int signal, siginfo_t* info, void* context) {
    // Guards against a cycle: the handler that we call may itself have been installed on top of ours.
    static std::atomic<bool> inside;
    if (inside.exchange(true)) return;
    pass_on(earlier_interrupt, signal, info, context);
    inside = false;
    const uint64_t launch = running;
    if (!launch || !(handler_stops || warned.exchange(launch) == launch)) return;
    const int error = errno;
    struct sigaction action = {}, earlier;
    action.sa_sigaction = on_tick;
    action.sa_flags = SA_SIGINFO | SA_RESTART | SA_NODEFER | SA_ONSTACK;
    if (!sigaction(tick_signal, &action, &earlier) && earlier.sa_sigaction != on_tick) earlier_tick = earlier;
    stopping = launch;
    tick_soon();
    errno = error;
}

// signal.signal() replaces the handler, and a notebook calls it for each cell. Asking costs a system call,
// so that is done at most once in a tick of the coarse clock.
void arm() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    if (now.tv_nsec == last_armed.tv_nsec && now.tv_sec == last_armed.tv_sec) return;
    last_armed = now;
    if (timer < 0) {
        sigevent event = {};
        event.sigev_notify = SIGEV_THREAD_ID, event.sigev_signo = tick_signal, event._sigev_un._tid = process;
        if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer)) return;
    }
    struct sigaction action;
    if (sigaction(SIGINT, nullptr, &action) || action.sa_sigaction == on_interrupt || !is_function(action))
        return;
    handler_stops = framework.interrupt_stops();
    earlier_interrupt = action;
    action.sa_sigaction = on_interrupt;
    action.sa_flags |= SA_SIGINFO;
    sigaction(SIGINT, &action, nullptr);
}

}  // namespace

void allow_in_library_of(const void* address) {
    const auto visit = [](dl_phdr_info* object, size_t, void* wanted) {
        for (const auto* part = object->dlpi_phdr; part != object->dlpi_phdr + object->dlpi_phnum; ++part) {
            const uintptr_t start = object->dlpi_addr + part->p_vaddr;
            if (part->p_type != PT_LOAD || reinterpret_cast<uintptr_t>(wanted) - start >= part->p_memsz)
                continue;
            Code* code = new Code{start, part->p_memsz, libraries};
            while (!libraries.compare_exchange_weak(code->next, code)) {
            }
            return 1;
        }
        return 0;
    };
    dl_iterate_phdr(visit, const_cast<void*>(address));
}

Launch::Launch() : on_main_thread_(framework.interrupt_stops && thread_id() == process) {
    if (!on_main_thread_) return;
    arm();
    takes_part = true;
    running.store(++launches, std::memory_order_relaxed);
}

Launch::~Launch() {
    if (on_main_thread_) running.store(0, std::memory_order_relaxed), takes_part = false;
}

bool applies() { return takes_part; }

Share::Share(bool applies) {
    for (int slot = 0; applies && !takes_part && slot < int(std::size(sharers)); ++slot)
        if (pid_t free = 0; !sharers[slot] && sharers[slot].compare_exchange_strong(free, thread_id()))
            slot_ = slot, takes_part = true;
}

Share::~Share() {
    if (slot_ >= 0) sharers[slot_] = 0, takes_part = false;
}

void stop_if_asked() {
    if (is_asked() && takes_part) stop({"it was stopped by Ctrl-C"});
}

}  // namespace ow::cpu::interrupt
