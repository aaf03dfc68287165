#include "cpu/check/memory_spaces.h"

#include <dlfcn.h>

#include <cstring>

#include "cpu/check/arena.h"

namespace ow::cpu {

using Space = Region::Space;

void MemorySpaces::allocated(const void* start, size_t bytes, const char* name) {
    const std::lock_guard lock(heap_mutex_);
    heap_[start] = {static_cast<const char*>(start), static_cast<const char*>(start) + bytes, name};
}

void MemorySpaces::freed(const void* start) {
    const std::lock_guard lock(heap_mutex_);
    heap_.erase(start);
}

void MemorySpaces::handed(const char* argument, size_t bytes) {
    for (size_t at = 0; at + sizeof(void*) <= bytes; at += sizeof(void*)) {
        const char* word;
        std::memcpy(&word, argument + at, sizeof word);
        if (word && arena::slot_of(word) >= arena::slots) handed_.push_back(word);
    }
}

bool MemorySpaces::grid_began(const emulate::Grid& grid) {
    constexpr size_t largest_stack = 64 << 20, largest_library = 1 << 30;
    const char *bottom = static_cast<const char*>(__builtin_frame_address(0)),
               *top = static_cast<const char*>(stack_top_), *closure = static_cast<const char*>(grid.closure);
    closure_ = {closure, closure + grid.closure_bytes, nullptr};
    suspects_.clear();
    const std::lock_guard lock(heap_mutex_);
    for (const char* pointer : std::exchange(handed_, {})) {
        const auto block = heap_.lower_bound(pointer);
        Dl_info file;
        if (size_t(top - bottom) < largest_stack && bottom < pointer && pointer < top)
            suspects_.push_back({pointer, top, "a local variable of the host's"});
        else if (block != heap_.end() && pointer < block->second.end)
            suspects_.push_back(block->second);
        // Kernels have variables of their own beside it, and its size is not known.
        else if (size_t(pointer - library_) < largest_library && dladdr(pointer, &file) &&
                 file.dli_fbase == library_)
            suspects_.push_back({pointer, pointer + 1, "a static variable of the host's"});
    }
    return !suspects_.empty();
}

const char* MemorySpaces::host_memory(const char* address) const {
    const auto holds = [&](const Memory& memory) { return memory.start <= address && address < memory.end; };
    const auto found = std::find_if(suspects_.begin(), suspects_.end(), holds);
    return found == suspects_.end() || holds(closure_) ? nullptr : found->name;
}

void MemorySpaces::used_by_host(Region& region, Region::Use use) {
    if (copying) return;
    if (region.space == Space::device) refuse_host(region, use);
    if (!region.host_use.address) region.host_use = use;
}

// A call's tensors are all on one device.
bool MemorySpaces::used_by_kernel(Region& region) {
    region.is_used_by_kernel = true;
    put_on_device(region);
    if (arena::slot_of(region.start) < arena::first_allocation_slot)
        for (size_t slot = 0; Region* argument = arguments_.region(slot); ++slot) put_on_device(*argument);
    return region.space != Space::host;
}

void MemorySpaces::put_on_device(Region& region) {
    if (region.space != Space::unknown) return;
    region.space = Space::device;
    if (region.host_use.address) refuse_host(region, region.host_use);
}

void MemorySpaces::refuse_host(const Region& region, Region::Use use) {
    findings_.add({"device memory", &region, use.site, use.site}, [&] {
        return Failure{
            join("host code's ", verb(use.writes), " of ", region.name_at(use.address),
                 ", which is device memory: with a GPU that crashes. Do it in a kernel, or copy it with "
                 "cudaMemcpy or .cpu()"),
            site_name(use.site), "on the host"};
    });
}

}  // namespace ow::cpu
