// Working memory on the CPU.
#pragma once

#include <memory>

#include "../huge_pages.h"

// Not initialised.
template <typename T>
std::unique_ptr<T[]> scratch(size_t count) {
    std::unique_ptr<T[]> values(new T[count]);
    prefer_huge_pages(values.get(), count * sizeof(T));
    return values;
}
