// For CPU operators whose results are large.
#pragma once

#include <sys/mman.h>

// A large result is newly mapped memory, and its page faults cost several times more than filling it. The
// allocator reuses memory for smaller ones. This is only a hint, so a failure is ignored.
inline void prefer_huge_pages(void* result, size_t bytes) {
#ifdef MADV_HUGEPAGE
    constexpr size_t kHuge = size_t(2) << 20;
    const size_t lead = -size_t(result) % kHuge;
    if (result && bytes >= 16 * kHuge)
        madvise(static_cast<char*>(result) + lead, (bytes - lead) / kHuge * kHuge, MADV_HUGEPAGE);
#endif
}
