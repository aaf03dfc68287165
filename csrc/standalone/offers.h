// How exported libraries in one process share an op.
//
// torch takes one kernel for an op, and two libraries may hold the same op with other examples. So the first
// library owns the op: it registers the kernel, and passes the calls that it has no code for to the others.
#pragma once

#include <atomic>
#include <cstdint>

namespace ow::standalone {

// One library's code for an op. Libraries of all releases share this layout.
struct Offer {
    const char *name, *identity, *library;
    // Borrows the arguments, and returns null if it has written the results. Else it has no code for them,
    // and with `explains` returns the reason, which lasts until this thread's next call.
    const char* (*call)(void* op, const uint64_t* arguments, uint64_t* results, bool explains);
    void* op;
    std::atomic<Offer*> next{nullptr};
};

// Records that this library owns the op. It is not thread-safe.
void become_owner(Offer& offer);

// Returns the offer of the library that owns the op, or null. If the identities are equal, `offer` is added
// to the end of its chain.
const Offer* join_owner(Offer& offer);

}  // namespace ow::standalone
