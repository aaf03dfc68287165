// A guard that lets a library call on the host thread access device memory.
#pragma once

#include "../cuda_runtime.h"

namespace ow::libraries {

// Checked mode otherwise reports host code that touches such memory. Calls nest, and kernels make them too.
struct DeviceAccess {
#ifdef OW_CHECKED
    OW_UNCHECKED DeviceAccess() { change(1); }
    OW_UNCHECKED ~DeviceAccess() { change(-1); }

    static OW_UNCHECKED void change(int step) {
        static thread_local int depth;
        if (emulate::runtime && !emulate::runtime->in_kernel())
            emulate::note(emulate::Event::copying, nullptr, (depth += step) > 0);
    }
#endif
};

}  // namespace ow::libraries
