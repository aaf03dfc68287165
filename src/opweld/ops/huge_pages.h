// For CPU operators whose results are large.
#pragma once

#include <sys/mman.h>

// A large result is fresh memory, and faulting it in by small pages costs several times what filling it does.
// Smaller ones come back warm from the allocator. This is only advice, so a refusal does not matter.
inline void prefer_huge_pages(void* result, size_t bytes) {
#ifdef MADV_HUGEPAGE
    constexpr size_t kHuge = size_t(2) << 20;
    const size_t lead = -size_t(result) % kHuge;
    if (result && bytes >= 16 * kHuge)
        madvise(static_cast<char*>(result) + lead, (bytes - lead) / kHuge * kHuge, MADV_HUGEPAGE);
#endif
}
