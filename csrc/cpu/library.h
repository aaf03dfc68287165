// A shared library built for the CPU, and calls into it.
#pragma once

#include <functional>

#include "core/kernel.h"
#include "cpu/guard.h"

namespace ow::cpu {

inline std::vector<abi::Parameter> parameters_of(const emulate::Entry& entry) {
    std::vector<abi::Parameter> parameters;
    for (int i = 0; i < entry.parameter_count; ++i) parameters.push_back({entry.parameters[i]});
    return parameters;
}

inline emulate::Shape shape_of(const Geometry& g) {
    const auto triple = [](const int64_t* v) {
        return emulate::Triple{unsigned(v[0]), unsigned(v[1]), unsigned(v[2])};
    };
    return {triple(g.grid), triple(g.block), size_t(g.shared), g.cooperative, false};
}

// The runtime table for libraries that are neither checked nor profiled.
extern const emulate::Runtime* const unchecked_runtime;

// It is never unloaded: other threads hold its thread-local storage, and exceptions its types.
class Library {
  public:
    // Turns the places in an error's text into the user's files and lines.
    using Locate = std::function<std::string(const std::string&)>;

    Library(const std::string& path, bool checked, Locate locate);

    bool has(const char* name) const;
    // Throws if the library does not export it.
    void* symbol(const char* name) const;

    // Runs `body`, which calls into the library. Whatever stops it or is thrown in it becomes an Error that
    // begins with the kernel's name. A checked library runs on copies of the call's tensors, wherever those
    // are: `call.parameters` is changed to point at them. So does a profiled one, and its copies are dropped.
    template <typename Body>
    void call(const Kernel& kernel, const Call& call, Body body) const {
        const auto run = [](void* closure) { (*static_cast<Body*>(closure))(); };
        if (is_profiled_) return call_profiled(kernel, call, run, &body);
        checked ? call_checked(kernel.name, &kernel, &call, run, &body) : call_plain(kernel.name, run, &body);
    }

    // The same with no tensors: a checked library watches only shared memory and what it allocates.
    template <typename Body>
    void call(const std::string& name, Body body) const {
        const auto run = [](void* closure) { (*static_cast<Body*>(closure))(); };
        checked ? call_checked(name, nullptr, nullptr, run, &body) : call_plain(name, run, &body);
    }

    const std::string path;
    const bool checked;

  private:
    void call_plain(const std::string& name, void (*body)(void*), void* closure) const;
    void call_checked(const std::string& name, const Kernel* kernel, const Call* call, void (*body)(void*),
                      void* closure) const;
    void call_profiled(const Kernel& kernel, const Call& call, void (*body)(void*), void* closure) const;
    std::string message(const std::string& name, const Failure& failure) const;
    [[noreturn]] void raise(const std::string& name, Failure failure) const;

    void* handle_;
    Locate locate_;
    bool is_profiled_;
};

// How many launches this thread has made.
uint64_t launch_count();

// The library's entry: a CUDA kernel, or a host function.
std::shared_ptr<Kernel> load_kernel(std::string name, std::unique_ptr<Library> library, bool has_grid);

// From now on checked calls go on after a finding where they can, and give it to `keeper(message, key)` when
// they end. With null, the first finding ends a call.
void keep_findings_with(void (*keeper)(const std::string& message, const std::string& key));

}  // namespace ow::cpu
