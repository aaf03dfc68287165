// Finds kernels that use the host's memory, and host code that uses the device's. On the CPU both would work.
//
// Only memory that is known to be the host's counts: an address may also have come from Python as a number.
#pragma once

#include <map>
#include <mutex>

#include "cpu/check/findings.h"
#include "cpu/check/staging.h"

namespace ow::cpu {

class MemorySpaces {
  public:
    // The frames of the library's host code lie below `stack_top`.
    MemorySpaces(Findings& findings, const Staging& arguments, const char* library, const void* stack_top)
        : findings_(findings), arguments_(arguments), library_(library), stack_top_(stack_top) {}

    // Track the host's heap. Any thread may call these two.
    void allocated(const void* start, size_t bytes, const char* name);
    void freed(const void* start);

    // An argument of the launch that the host is about to make. A struct may hold pointers.
    void handed(const char* argument, size_t bytes);
    // Returns whether the grid was handed host memory, so that all its accesses must be seen.
    bool grid_began(const emulate::Grid& grid);
    // What the host's memory at this address is, if the grid was handed it; else null.
    const char* host_memory(const char* address) const;

    void used_by_host(Region& region, Region::Use use);
    // For the first use in a call. Returns false if the region is the host's.
    bool used_by_kernel(Region& region);

    bool copying = false;  // in cudaMemcpy or cudaMemset, which may access both spaces

  private:
    struct Memory {
        const char *start, *end, *name;
    };

    void put_on_device(Region& region);
    void refuse_host(const Region& region, Region::Use use);

    Findings& findings_;
    const Staging& arguments_;
    const char* const library_;
    const void* const stack_top_;
    std::mutex heap_mutex_;
    std::map<const void*, Memory, std::greater<>> heap_;
    std::vector<const char*> handed_;
    std::vector<Memory> suspects_;
    Memory closure_ = {};  // the launch's own copy of the arguments, which lies on the host's stack
};

}  // namespace ow::cpu
