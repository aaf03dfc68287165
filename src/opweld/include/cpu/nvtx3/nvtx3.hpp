// No profiler watches the CPU, so marks and ranges do nothing.
#pragma once

#include "nvToolsExt.h"

namespace nvtx3 {

struct scoped_range {
    template <typename... Attribute>
    explicit scoped_range(const Attribute&...) {}
};

template <typename... Attribute>
void mark(const Attribute&...) {}

}  // namespace nvtx3

#define NVTX3_FUNC_RANGE()
