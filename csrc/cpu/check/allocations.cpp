#include "cpu/check/allocations.h"

#include <sys/mman.h>

#include <atomic>

#include "cpu/check/arena.h"
#include "cpu/check/checker.h"

namespace ow::cpu::allocations {
namespace {

// Releasing only clears the flag, as the checker may be using the region; the slot's next owner tidies up.
struct Slot {
    std::atomic<bool> taken;
    Region* region;
};
constexpr size_t slot_count = arena::outside_slot - arena::first_allocation_slot;
Slot slots[slot_count];
size_t next_slot;  // they go round, so that a stale pointer finds its slot free for as long as possible

using arena::page;

void tidy(Slot& slot) {
    if (slot.region) arena::release(slot.region->start, slot.region->bytes);
    delete std::exchange(slot.region, nullptr);
}

}  // namespace

// A small overrun goes unnoticed on a GPU, and must not corrupt the heap here. So the data has padding on
// both sides, and then read-only pages. The first of those holds the mapping's size.
void* unwatched(size_t bytes) {
    if (bytes >> 62) return nullptr;
    const size_t size = ((bytes + page - 1) & -page) + 4 * page;
    void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;
    char* start = static_cast<char*>(mapping);
    *static_cast<size_t*>(mapping) = size;
    mprotect(start, page, PROT_READ);
    mprotect(start + size - page, page, PROT_READ);
    return start + 2 * page;
}

void* watched(size_t bytes, size_t element_bytes, const char* name, bool written) {
    const bool fits = Checker::active && bytes < size_t(1) << arena::slot_bits >> 2;
    for (size_t tries = 0; fits && tries < slot_count; ++tries) {
        const size_t index = next_slot++ % slot_count;
        Slot& slot = slots[index];
        if (slot.taken) continue;
        tidy(slot);
        char* start = arena::origin(arena::first_allocation_slot + index);
        arena::commit(start, bytes);
        slot.region = new Region(Region::Kind::writable, name, start, bytes, element_bytes);
        if (!written) slot.region->start_unwritten();
        slot.taken = true;
        return start;
    }
    return unwatched(bytes);
}

void release(void* memory) {
    const size_t slot = arena::extent[1] ? arena::slot_of(memory) : arena::slots;
    if (memory && slot >= arena::slots) {
        void* mapping = static_cast<char*>(memory) - 2 * page;
        munmap(mapping, *static_cast<size_t*>(mapping));
    }
    if (slot - arena::first_allocation_slot < slot_count)
        slots[slot - arena::first_allocation_slot].taken = false;
}

Region* region(size_t slot) {
    const size_t index = slot - arena::first_allocation_slot;
    return index < slot_count && slots[index].taken ? slots[index].region : nullptr;
}

void forget_history() {
    for (Slot& slot : slots) slot.taken ? slot.region->forget_history() : tidy(slot);
}

}  // namespace ow::cpu::allocations
