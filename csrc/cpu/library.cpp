#include "cpu/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio_ext.h>

#include "core/framework.h"
#include "cpu/block.h"
#include "cpu/check/allocations.h"
#include "cpu/check/arena.h"
#include "cpu/check/checker.h"
#include "cpu/grid.h"
#include "cpu/interrupt.h"
#include "cpu/profile/profiler.h"
#include "cpu/threads.h"

namespace ow::cpu {
namespace {

using emulate::Block;
using emulate::Place;

// Carries a failure up through a library's host code.
struct Stopped : std::runtime_error {
    explicit Stopped(Failure failure) : runtime_error(failure.what), failure(std::move(failure)) {}
    Failure failure;
};

thread_local uint64_t launches;

void launch(Job grid, Observer* observer) {
    ++launches;
    Block* parent = Block::current();
    if (const std::string fault = shape_fault(grid.shape); !fault.empty()) {
        if (!grid.name) throw std::invalid_argument(fault);
        Failure failure{join("cannot launch ", grid.name, ": ", fault), place_name(grid.place)};
        if (parent) stop(std::move(failure));
        throw Stopped(std::move(failure));
    }
    if (!parent) {
        if (auto failure = run_grid(grid, observer)) throw Stopped(std::move(*failure));
    } else if (!parent->team().add_child(grid)) {
        stop({join("cannot launch ", grid.name, ": more than ", max_pending_launches,
                   " launches are pending. Launch fewer, larger children"),
              place_name(grid.place)});
    }
}

void* dynamic_shared(const char*) {
    struct alignas(1024) Memory {
        char bytes[emulate::max_shared_bytes + 2 * emulate::shared_margin];
    };
    thread_local const std::unique_ptr<Memory> memory(new Memory);
    return memory->bytes + emulate::shared_margin;
}

void fail_in_library(unsigned thread, const char* what, const char* detail, Place place) {
    if (const Block* block = Block::current()) block->fail(thread, join(what, detail), place);
    stop({join(what, detail), place_name(place)});
}

// torch may report one thread inside its own workers, so each part of a parallel_for gets its caller's count.
thread_local int callers_threads;
int num_threads() { return callers_threads ? callers_threads : thread_count(); }

void parallel_for(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*),
                  void* closure) {
    if (begin >= end) return;
    std::atomic<bool> failed{false};
    std::exception_ptr first;
    const int threads = num_threads();
    spread(begin, end, std::max<int64_t>(grain, 1), [&](int64_t lo, int64_t hi) {
        const int outer = std::exchange(callers_threads, threads);
        try {
            if (auto failure = guarded([&] { body(lo, hi, closure); })) throw Stopped(std::move(*failure));
        } catch (...) {
            if (!failed.exchange(true)) first = std::current_exception();
        }
        callers_threads = outer;
    });
    if (first) std::rethrow_exception(first);
}

const emulate::Runtime plain_runtime{
    [](const emulate::Grid& grid) { launch({grid}, nullptr); },
    [](Block* block, unsigned thread, bool predicate, Place place) {
        return block->barrier(thread, predicate, place);
    },
    [](Block* block, unsigned thread, Place place) { block->grid_barrier(thread, place); },
    [](Block* block, unsigned thread, unsigned mask, uint64_t value, Place place) {
        return block->exchange(thread, mask, value, place);
    },
    [](Block* block, unsigned thread) { block->yield(thread); },
    dynamic_shared,
    fail_in_library,
    parallel_for,
    num_threads,
    nullptr,
    nullptr,
    nullptr,
    nullptr,
    nullptr,
    [] { return Block::current() != nullptr; },
    [](size_t bytes, size_t, const char*, bool) { return allocations::unwatched(bytes); },
    allocations::release,
    nullptr,
    [](Block* block, unsigned thread, unsigned level, unsigned site) {
        return block->step(thread, level, site);
    },
    nullptr,
    nullptr,
    [](const emulate::Grid& grid, emulate::KernelCode& code) { launch({grid, &code}, nullptr); },
    [](const char* name) {
        if (!Block::current()) engine_hooks.warn_of_turns(name);
    },
    [](unsigned barrier, unsigned count) { return Block::current()->arrive(barrier, count); },
    [](unsigned barrier, unsigned round) { return Block::current()->has_opened(barrier, round); },
    [](unsigned thread, const char* why, Place place) { Block::current()->note_stuck(thread, why, place); },
    [](const void* pointer) { return Block::current()->shared_window().address(pointer); },
    [](unsigned address) { return Block::current()->shared_window().pointer(address); },
    [] {
        if (Block* block = Block::current()) block->made_progress();
    },
};

bool is_repeating() { return Checker::active && Checker::active->is_repeating(); }

// A library's host code may also run outside any checked call, as its destructors do.
emulate::Runtime make_checked_runtime() {
    emulate::Runtime runtime = plain_runtime;
    runtime.is_repeating = is_repeating;
    runtime.launch = [](const emulate::Grid& grid) {
        if (!is_repeating()) launch({grid}, Checker::active);
    };
    runtime.undefined = [](const char* name, unsigned lane, Place place) {
        return Checker::active ? Checker::active->undefined(name, lane, place) : 0;
    };
    runtime.dynamic_shared = [](const char* name) { return Checker::active->dynamic_shared(name); };
    runtime.parallel_for = [](int64_t begin, int64_t end, int64_t, void (*body)(int64_t, int64_t, void*),
                              void* closure) {
        if (begin < end) body(begin, end, closure);
    };
    runtime.num_threads = [] { return 1; };
    runtime.access = [](const void* address, size_t bytes, emulate::Access access, const void* code) {
        return Checker::active &&
               Checker::active->access(static_cast<const char*>(address), bytes, access, code);
    };
    runtime.event = [](emulate::Event event, const void* address, int64_t a, int64_t b, const void* code) {
        if (Checker::active) Checker::active->event(event, static_cast<const char*>(address), a, b, code);
    };
    runtime.static_shared = [](const void* key, size_t bytes, size_t element_bytes, const char* name) {
        return Checker::active->static_shared(key, bytes, element_bytes, name);
    };
    runtime.device_variable = [](void* value, size_t bytes, size_t element_bytes, const char* name) {
        return Checker::active ? Checker::active->device_variable(value, bytes, element_bytes, name)
                               : nullptr;
    };
    runtime.outside = [](const void* data, int dimension, int64_t index, int64_t size) {
        return Checker::active->outside(data, dimension, index, size);
    };
    runtime.shared_address = [](const void* pointer) { return Checker::active->shared_address(pointer); };
    runtime.shared_pointer = [](unsigned address) { return Checker::active->shared_pointer(address); };
    runtime.watched = Checker::watched;
    runtime.allocate = allocations::watched;
    return runtime;
}

const emulate::Runtime checked_runtime = make_checked_runtime();

// Stops the call after a sampled grid: later kernels would read memory that the skipped blocks never wrote.
void launch_profiled(const emulate::Grid& grid) {
    if (!Profiler::active) throw std::logic_error("a profiled library was called outside a profile");
    const bool is_child = Block::current();
    launch({grid}, Profiler::active);
    if (!is_child && grid.name && Profiler::active->has_skipped())
        throw Stopped({"its grid is too large to run whole, so any later kernel of this call is left out", "",
                       "", grid.name});
}

const emulate::Runtime* profiled_runtime() {
    static emulate::Runtime runtime = plain_runtime;
    runtime.launch = launch_profiled;
    Profiler::connect(runtime);
    return &runtime;
}

std::atomic<void (*)(const std::string&, const std::string&)> finding_keeper;

// Checked calls run one at a time. A forked child gets a new lock, because the holder is not forked with it.
std::mutex checking;
[[maybe_unused]] const int watching_forks =
    pthread_atfork(nullptr, nullptr, [] { new (&checking) std::mutex; });

class Turn {
  public:
    explicit Turn(const std::string& name) {
        if (mine_) fail(Fault::kernel, name, ": checked mode cannot run it inside another checked call");
        if (!checking.try_lock()) framework.wait([] { checking.lock(); });
        mine_ = true;
    }
    Turn(const Turn&) = delete;
    ~Turn() {
        mine_ = false;
        checking.unlock();
    }

  private:
    static inline thread_local bool mine_;
};

// Runs the body, and turns a failure that came up through the library's host code into a plain one.
std::optional<Failure> attempt(const std::string& name, void (*body)(void*), void* closure) {
    struct Flush {  // what a kernel printed appears when its launch ends
        ~Flush() {
            if (__fpending(stdout)) std::fflush(stdout);
        }
    } flush;
    try {
        return run_guarded(body, closure);
    } catch (Stopped& stopped) {
        return std::move(stopped.failure);
    } catch (const Error&) {
        throw;
    } catch (const ForeignError&) {
        throw;
    } catch (const std::out_of_range& error) {
        fail(Fault::index, name, ": ", error.what());
    } catch (const std::bad_alloc&) {
        fail(Fault::memory, name, ": out of memory");
    } catch (const std::invalid_argument& error) {
        fail(Fault::value, name, ": ", error.what());
    } catch (const std::exception& error) {
        fail(Fault::kernel, name, ": ", error.what());
    } catch (...) {
        fail(Fault::kernel, name, ": it threw something that is not a std::exception");
    }
}

}  // namespace

const emulate::Runtime* const unchecked_runtime = &plain_runtime;

Library::Library(const std::string& path, bool checked, Locate locate)
    : path(path),
      checked(checked),
      handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)),
      locate_(std::move(locate)) {
    if (!handle_) fail(Fault::toolchain, "cannot load a library built for the CPU: ", dlerror());
    is_profiled_ = has("ow_step_hook");
    const int version = reinterpret_cast<int (*)(const emulate::Runtime*)>(symbol("ow_attach"))(
        is_profiled_ ? profiled_runtime()
        : checked    ? &checked_runtime
                     : &plain_runtime);
    if (version != emulate::version)
        fail(Fault::toolchain, path, " was built for version ", version,
             " of opweld's CPU runtime, and this is version ", emulate::version, "; build it again");
    catch_signals();
    interrupt::allow_in_library_of(symbol("ow_attach"));
}

bool Library::has(const char* name) const { return dlsym(handle_, name); }

void* Library::symbol(const char* name) const {
    void* address = dlsym(handle_, name);
    if (!address) fail(Fault::toolchain, path, " has no ", name, ", so opweld did not build it");
    return address;
}

void Library::call_plain(const std::string& name, void (*body)(void*), void* closure) const {
    if (auto failure = attempt(name, body, closure)) raise(name, std::move(*failure));
}

void Library::call_checked(const std::string& name, const Kernel* kernel, const Call* call,
                           void (*body)(void*), void* closure) const {
    std::optional<Failure> failure;
    Findings findings;
    {
        const Turn turn(name);
        static auto& libraries = *new std::map<void*, CheckedLibrary>;  // a file may be loaded more than once
        CheckedLibrary& library = libraries.try_emplace(handle_, handle_).first->second;
        arena::reserve();
        const Staging arguments = call ? Staging(*kernel, *call) : Staging();
        Checker checker(library, arguments, findings);
        if ((failure = attempt(name, body, closure)))
            checker.explain(*failure);
        else if (!(failure = guarded([&] { arguments.find_unwritten(findings); })))
            arguments.copy_back(), checker.keep_variables();
    }
    for (const auto& [found, key] : findings.items)
        finding_keeper.load()(locate_(message(name, found)), locate_(join(name, "\n", key)));
    if (failure) raise(name, std::move(*failure));
}

void Library::call_profiled(const Kernel& kernel, const Call& call, void (*body)(void*),
                            void* closure) const {
    std::optional<Failure> failure;
    if (Profiler* profiler = Profiler::active) {
        const Turn turn(kernel.name);
        arena::reserve();
        const Staging arguments(kernel, call);
        profiler->arguments = &arguments;
        failure = attempt(kernel.name, body, closure);
        profiler->arguments = nullptr;
    }
    if (failure) raise(kernel.name, std::move(*failure));
}

std::string Library::message(const std::string& name, const Failure& failure) const {
    std::string text = failure.place.empty() ? name : join(failure.place, ": ", name);
    if (!failure.kernel.empty()) text += ", kernel " + failure.kernel;
    if (!failure.who.empty()) text += ", " + failure.who;
    text += ": " + failure.what;
    if (failure.code && !checked) text += ". Run it under ow.checked() to find the line";
    return text;
}

void Library::raise(const std::string& name, Failure failure) const {
    fail(Fault::kernel, locate_(message(name, failure)));
}

uint64_t launch_count() { return launches; }

void keep_findings_with(void (*keeper)(const std::string&, const std::string&)) {
    if (keeper) finding_keeper = keeper;
    Findings::wanted = keeper;
}

}  // namespace ow::cpu
