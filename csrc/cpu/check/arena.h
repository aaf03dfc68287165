// The address space of checked mode: one slot for each argument and shared variable, so far from the
// next that even a wild index still says whose it was. Nothing in it is mapped until it is needed.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/kernel.h"

namespace ow::cpu::arena {

constexpr size_t page = 64 << 10;  // the largest that Linux uses

// In order: arguments, the library's own allocations, indices outside a view, and shared memory.
constexpr unsigned first_allocation_slot = max_parameters, outside_slot = 320,
                   dynamic_slot = outside_slot + 1;
constexpr unsigned first_static_slot = dynamic_slot + 1, slots = 512;

// The first address and the size; zero until `reserve`.
inline size_t extent[2];
inline unsigned slot_bits;

void reserve();

// `slots` or more for an address that lies elsewhere.
inline size_t slot_of(const void* address) {
    return (reinterpret_cast<size_t>(address) - extent[0]) >> slot_bits;
}

// Where a slot's data starts, on a page boundary near its middle.
char* origin(unsigned slot);

// Both round outwards to whole pages.
void commit(char* start, size_t bytes);
void release(char* start, size_t bytes);

}  // namespace ow::cpu::arena
