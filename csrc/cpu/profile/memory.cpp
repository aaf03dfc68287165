#include "cpu/profile/memory.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "core/error.h"
#include "cpu/team.h"

namespace ow::cpu {
namespace {

// A seat's memory begins with a margin, so that a pointer's offset in it is its 32-bit address on a GPU.
constexpr size_t seat_bytes = 4 << 20, margin = 1024;

char* seat_start(unsigned seat) { return reinterpret_cast<char*>(shared_memory().start) + seat * seat_bytes; }

std::mutex allocating;  // host code may have threads
auto& allocations = *new std::map<const void*, size_t, std::greater<>>;

}  // namespace

void note_allocation(const void* start, size_t bytes) {
    const std::lock_guard lock(allocating);
    bytes ? void(allocations[start] = bytes) : void(allocations.erase(start));
}

bool is_allocated(const void* address) {
    const std::lock_guard lock(allocating);
    const auto found = allocations.lower_bound(address);
    return found != allocations.end() && Span(found->first, found->second).holds(address);
}

Span shared_memory() {
    static const Span all = [] {
        const size_t bytes = (max_resident_blocks + 1) * seat_bytes;
        void* start =
            mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (start == MAP_FAILED)
            fail(Fault::memory, "there are no addresses left for the profiler's shared memory");
        return Span(start, bytes);
    }();
    return all;
}

unsigned shared_address(const void* pointer) {
    return (size_t(pointer) - shared_memory().start) % seat_bytes;
}

void* shared_pointer(unsigned seat, unsigned address) { return seat_start(seat) + address % seat_bytes; }

ProfiledLibrary& ProfiledLibrary::holding(const void* address) {
    static auto& libraries = *new std::map<void*, ProfiledLibrary>;
    Dl_info info;
    if (!dladdr(address, &info)) fail(Fault::toolchain, "a profiled kernel lies in no library");
    const auto [found, is_new] = libraries.try_emplace(info.dli_fbase);
    ProfiledLibrary& library = found->second;
    if (!is_new) return library;
    library.path = info.dli_fname;
    library.handle_ = dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    library.step_hook = static_cast<void (**)()>(dlsym(library.handle_, "ow_step_hook"));
    library.image.start = size_t(info.dli_fbase);
    const auto& header = *static_cast<const ElfW(Ehdr)*>(info.dli_fbase);
    const auto* parts = reinterpret_cast<const ElfW(Phdr)*>(library.image.start + header.e_phoff);
    for (int i = 0; i < header.e_phnum; ++i) {
        if (parts[i].p_type == PT_TLS) library.thread_local_bytes_ = parts[i].p_memsz;
        if (parts[i].p_type == PT_LOAD) library.image.bytes = parts[i].p_vaddr + parts[i].p_memsz;
    }
    library.variables_.push_back({nullptr, 0, "dynamic shared memory"});
    library.shared_bytes_ = 2 * margin + emulate::max_shared_bytes;
    return library;
}

void* ProfiledLibrary::static_shared(unsigned seat, const void* key, size_t bytes, const char* name) {
    for (const Variable& variable : variables_)
        if (variable.key == key) return seat_start(seat) + variable.offset;
    if (shared_bytes_ + bytes > seat_bytes)
        stop({join("the profiler follows at most ", seat_bytes, " bytes of shared variables in a library")});
    variables_.push_back({key, shared_bytes_, join("'", name, "'")});
    shared_bytes_ += (bytes + margin - 1) & -margin;
    return seat_start(seat) + variables_.back().offset;
}

void* ProfiledLibrary::dynamic_shared(unsigned seat, const char* name) {
    if (*name) variables_[0].name = join("'", name, "'");
    return seat_start(seat) + margin;
}

const std::string& ProfiledLibrary::shared_name(const void* address) const {
    const auto is_before = [&](const Variable& variable) {
        return variable.offset <= shared_address(address);
    };
    return std::find_if(variables_.rbegin(), variables_.rend(), is_before)->name;
}

Span ProfiledLibrary::thread_locals() const {
    void* start = nullptr;
    dlinfo(handle_, RTLD_DI_TLS_DATA, &start);
    return {start, start ? thread_local_bytes_ : 0};
}

}  // namespace ow::cpu
