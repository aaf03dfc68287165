// For CPU operators whose results or scratch are large.
#pragma once

#include <sys/mman.h>

// Memory that is fresh from the system costs several times more to fault in page by page than to fill. This
// asks for huge pages wherever they fit in it. A single thread also maps the rest in one go; several threads
// are quicker to fault it in side by side. It is all advice, so a refusal does not matter.
inline void prefer_huge_pages(void* memory, size_t bytes) {
#ifdef MADV_HUGEPAGE
    constexpr size_t kPage = 4096, kHuge = size_t(2) << 20, kLeast = 64 * kPage;
    if (!memory || bytes < kLeast) return;
    const auto advise = [](size_t from, size_t to, int advice) {
        if (from < to) madvise(reinterpret_cast<void*>(from), to - from, advice);
    };
    const size_t begin = (size_t(memory) + kPage - 1) & -kPage, end = (size_t(memory) + bytes) & -kPage;
    unsigned char is_mapped;
    if (mincore(reinterpret_cast<void*>(end - kPage), kPage, &is_mapped) == 0 && is_mapped & 1) return;
    const size_t huge_begin = (begin + kHuge - 1) & -kHuge, huge_end = end & -kHuge;
    advise(huge_begin, huge_end, MADV_HUGEPAGE);
#ifdef MADV_POPULATE_WRITE
    if (ow::num_threads() > 1) return;
    advise(begin, huge_begin < end ? huge_begin : end, MADV_POPULATE_WRITE);
    advise(huge_end < huge_begin ? end : huge_end, end, MADV_POPULATE_WRITE);
#endif
#endif
}
