// Classifies a profiled library's addresses. The profiler provides its shared memory, so that an address
// shows which memory it is in.
#pragma once

#include <string>
#include <vector>

namespace ow::cpu {

struct Span {
    size_t start = 0, bytes = 0;

    Span() = default;
    Span(const void* start, size_t bytes) : start(size_t(start)), bytes(bytes) {}
    bool holds(const void* address) const { return size_t(address) - start < bytes; }
};

// It lasts as long as the process: a library's threads keep the addresses of its variables.
class ProfiledLibrary {
  public:
    // The library that contains this address.
    static ProfiledLibrary& holding(const void* address);

    // cpu/observer.h explains seats.
    void* static_shared(unsigned seat, const void* key, size_t bytes, const char* name);
    void* dynamic_shared(unsigned seat, const char* name);
    const std::string& shared_name(const void* address) const;

    // The calling thread's thread-local storage. Empty until the thread has used it.
    Span thread_locals() const;

    std::string path;
    Span image;
    void (**step_hook)() = nullptr;  // see opweld/emulate/step_hook.cpp

  private:
    struct Variable {
        const void* key;
        size_t offset;
        std::string name;
    };

    void* handle_;
    size_t thread_local_bytes_ = 0, shared_bytes_ = 0;
    std::vector<Variable> variables_;  // the dynamic one first
};

// Tracks the memory that profiled libraries allocate for themselves. A size of zero records a free.
void note_allocation(const void* start, size_t bytes);
bool is_allocated(const void* address);

// The shared memory of all seats.
Span shared_memory();
unsigned shared_address(const void* pointer);
void* shared_pointer(unsigned seat, unsigned address);

}  // namespace ow::cpu
