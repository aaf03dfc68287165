// Finds the code that runs a launch, and has it built if it is not there yet.
#pragma once

#include <string>

#include "opweld/emulate/warp_runtime.h"

namespace ow::cpu {

// A grid whose `run` may still have to be chosen.
struct Job : emulate::Grid {
    emulate::KernelCode* code = nullptr;
    size_t scratch_bytes = 0;
};

// Gives a job that has `code` its `run` and `scratch_bytes`. Throws what `engine_hooks.build` does.
void choose_variant(Job& job);

// The embedder fills these in. A kernel's name is null if it is its library's entry.
struct EngineHooks {
    // Builds a variant, and returns the path of its library, which exports `ow_variant`. An empty path means
    // that the kernel's `run_threads` is used.
    std::string (*build)(const Job& job);
    // Logs which engine runs a kernel, at the first launch of a prebuilt variant.
    void (*tell)(const char* name, const char* note) = [](const char*, const char*) {};
    // As Runtime::warn_of_turns.
    void (*warn_of_turns)(const char* name) = [](const char*) {};
};

inline EngineHooks engine_hooks{};

}  // namespace ow::cpu
