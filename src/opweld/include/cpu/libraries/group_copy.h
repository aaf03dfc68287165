// An asynchronous copy that the threads of a group share.
#pragma once

#include "opweld/emulate/ptx/asynchronous.h"

namespace ow::libraries {

struct OneThread {
    static OW_BUILTIN unsigned thread_rank() { return 0; }
    static OW_BUILTIN unsigned size() { return 1; }
};

// Each thread takes every nth piece of 16 bytes.
template <typename Group>
OW_BUILTIN void copy_as_group(const Group& group, void* to, const void* from, size_t bytes) {
    for (size_t at = 16 * group.thread_rank(); at < bytes; at += 16 * group.size()) {
        char* const target = static_cast<char*>(to) + at;
        const char* const source = static_cast<const char*>(from) + at;
        if (bytes - at >= 16)
            ptx::copy_async(target, source, 16, 16);
        else
            ptx::copy_async(target, source, bytes - at, bytes - at);
    }
}

}  // namespace ow::libraries
