#include "cpu/check/arena.h"

#include <sys/mman.h>

namespace ow::cpu::arena {
namespace {

constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

std::pair<void*, size_t> pages_of(char* start, size_t bytes) {
    const size_t address = reinterpret_cast<size_t>(start), first = address & -page;
    return {reinterpret_cast<void*>(first), (address + bytes + page - first) & -page};
}

}  // namespace

// 64 GB a slot holds any 32-bit index of 8-byte elements. A limit on address space gets less.
void reserve() {
    for (unsigned bits = 36; !extent[1]; --bits) {
        if (bits < 22)
            fail(Fault::memory, "checked mode cannot reserve its address space; raise `ulimit -v`");
        const size_t bytes = size_t(slots) << bits;
        void* start = mmap(nullptr, bytes + page, PROT_NONE, anonymous, -1, 0);
        if (start == MAP_FAILED) continue;
        madvise(start, bytes + page, MADV_DONTDUMP);
        extent[0] = (reinterpret_cast<size_t>(start) + page - 1) & -page, extent[1] = bytes, slot_bits = bits;
    }
}

// Staggered, so that an index which is wrong by a power of two does not land on another slot's data.
char* origin(unsigned slot) {
    const size_t size = size_t(1) << slot_bits, stagger = (size / 4 / slots * slot) & -page;
    return reinterpret_cast<char*>(extent[0] + slot * size + size / 4 + stagger);
}

void commit(char* start, size_t bytes) {
    const auto [first, length] = pages_of(start, bytes);
    if (slot_of(start) != slot_of(start + bytes + page) || mprotect(first, length, PROT_READ | PROT_WRITE))
        fail(Fault::memory, "checked mode has no room for ", bytes, " bytes; check a smaller input");
}

void release(char* start, size_t bytes) {
    const auto [first, length] = pages_of(start, bytes);
    mmap(first, length, PROT_NONE, anonymous | MAP_FIXED, -1, 0);
}

}  // namespace ow::cpu::arena
