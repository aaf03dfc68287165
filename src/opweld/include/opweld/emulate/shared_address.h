// The 32-bit addresses of shared memory, which PTX takes.
//
// Dynamic shared memory starts at 1024, as on a GPU. A static variable is known by its distance from another
// one, as all of them lie together. Either way the low ten bits are the pointer's. Checked mode and wgmma
// need more than that, so there the runtime gives the addresses.
#pragma once

#include "opweld/emulate/thread.h"
#include "opweld/emulate/warp_runtime.h"

namespace ow::emulate {

constexpr int anchor_address = 1 << 30;

OW_INLINE char* dynamic_origin() {
    static thread_local auto& memory = dynamic_shared<char[1]>("");
    return memory;
}

OW_INLINE size_t static_anchor() {
    alignas(1024) static thread_local char anchor;
    return size_t(&anchor);
}

// g++ would follow an integer back to the one variable that it came from.
OW_INLINE size_t untraced(size_t address) {
#ifndef __clang__
    __asm__("" : "+r"(address));
#endif
    return address;
}

OW_UNCHECKED unsigned shared_address(const volatile void* pointer) {
#if defined(OW_CHECKED) || defined(OW_WGMMA)
    return runtime->shared_address(const_cast<const void*>(pointer));
#else
    const size_t address = untraced(size_t(pointer)), offset = address - size_t(dynamic_origin());
    return offset + shared_margin < max_shared_bytes + 2 * shared_margin
               ? offset + first_shared_address
               : address - static_anchor() + anchor_address;
#endif
}

OW_UNCHECKED char* shared_pointer(int address) {
#if defined(OW_CHECKED) || defined(OW_WGMMA)
    return static_cast<char*>(runtime->shared_pointer(address));
#else
    const size_t origin = address < anchor_address / 2 ? size_t(dynamic_origin()) - first_shared_address
                                                       : static_anchor() - anchor_address;
    return reinterpret_cast<char*>(untraced(origin + address));
#endif
}

}  // namespace ow::emulate

OW_INLINE size_t __cvta_generic_to_shared(const void* pointer) {
    return ow::emulate::shared_address(pointer);
}
OW_INLINE void* __cvta_shared_to_generic(size_t address) { return ow::emulate::shared_pointer(address); }
OW_INLINE unsigned __nvvm_get_smem_pointer(void* pointer) { return ow::emulate::shared_address(pointer); }

#define OW_SPACE(space)                                                                         \
    OW_INLINE size_t __cvta_generic_to_##space(const void* pointer) { return size_t(pointer); } \
    OW_INLINE void* __cvta_##space##_to_generic(size_t address) { return (void*)address; }
OW_SPACE(global)
OW_SPACE(constant)
OW_SPACE(local)
#undef OW_SPACE
