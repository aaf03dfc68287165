// The addresses of a block's shared memory in a file that has wgmma, whose descriptors keep only 18 bits.
//
// Dynamic memory comes first. A kernel's static variables lie together elsewhere, and their extent is
// unknown, so the first one that is asked for is mapped to the middle of the remaining addresses.
#pragma once

#include "cpu/guard.h"
#include "opweld/emulate/warp_runtime.h"

namespace ow::cpu {

class SharedWindow {
  public:
    void begin(void* dynamic, size_t dynamic_bytes) {
        dynamic_ = size_t(dynamic) - emulate::first_shared_address, static_ = 0;
        end_ = emulate::first_shared_address + dynamic_bytes;
    }

    unsigned address(const void* pointer) {
        const size_t at = size_t(pointer);
        if (at - dynamic_ < emulate::max_shared_bytes + emulate::shared_margin) return at - dynamic_;
        if (!static_) static_ = (at & -1024) - ((end_ + size) / 2 & -1024);
        if (at - static_ < end_ || at - static_ >= size)
            stop(
                {"beside wgmma, the CPU cannot give this pointer a shared address. If it is to a static "
                 "__shared__ variable, move that into dynamic shared memory"});
        return at - static_;
    }

    void* pointer(unsigned address) const {
        return (void*)((static_ && address >= end_ ? static_ : dynamic_) + address);
    }

  private:
    static constexpr size_t size = 1 << 18;

    size_t dynamic_, static_;  // where address zero would be
    size_t end_;               // of dynamic memory
};

}  // namespace ow::cpu
