// How exported libraries in one process share an op.
//
// torch takes one kernel for an op, and two libraries may hold the same op with other examples. So the first
// is its kernel, and passes on the calls that it has no code for.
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

// Says that this library is the op's kernel. One thread at a time may.
void lead(Offer& offer);

// The offer of the library that is the op's kernel, or null. If their identities are equal, `offer` follows
// it.
const Offer* follow(Offer& offer);

}  // namespace ow::standalone
