// Working memory on the CPU.
#pragma once

#include <sys/mman.h>

#include <memory>

// A large array asks for huge pages, as NumPy's do: fresh small pages can take longer to fault in than the
// work on them.
template <typename T>
void prefer_huge_pages(const T* values, size_t count) {
#ifdef MADV_HUGEPAGE
    constexpr uintptr_t kHuge = 2 << 20;
    const uintptr_t begin = (uintptr_t(values) + kHuge - 1) & -kHuge,
                    end = uintptr_t(values + count) & -kHuge;
    if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Not initialised.
template <typename T>
std::unique_ptr<T[]> scratch(size_t count) {
    std::unique_ptr<T[]> values(new T[count]);
    prefer_huge_pages(values.get(), count);
    return values;
}
