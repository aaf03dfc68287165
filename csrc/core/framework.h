// All that the runtime needs of a tensor library. The embedder fills it in before the first call.
#pragma once

#include <optional>

#include "core/view.h"

namespace ow {

using TensorHandle = struct OpaqueTensor*;

struct Framework {
    View (*view)(TensorHandle);
    // A tensor of `layout`'s sizes, strides, dtype and device; null if there is no memory for it.
    TensorHandle (*allocate)(const View& layout);
    // A tensor over memory that it does not own; null on failure.
    TensorHandle (*borrow)(const View& memory);
    void (*release)(TensorHandle);

    // These two are queued on the device's current stream, and return whether they were.
    bool (*copy)(TensorHandle to, TensorHandle from);
    bool (*fill)(const View& memory, const Element& value);
    // Copies to or from a GPU after the work on its current stream, and waits for that.
    void (*transfer)(void* to, const void* from, size_t bytes, int device);
    void* (*stream)(int device);

    // These are for a GPU. `upload` is queued, has read `words` when it returns, and can be captured.
    void (*upload)(void* to, const int64_t* words, size_t count, int device);
    int (*multiprocessors)(int device);
    // Turns an abi::TensorMap into the driver's CUtensorMap, in place.
    void (*encode_tensor_map)(void* map, int device);

    int (*thread_count)() = [] { return 1; };
    // Calls body(lo, hi, closure) on parts of [begin, end). It is not used with one thread.
    void (*parallel_for)(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*),
                         void* closure);

    // A number that encodes the settings which may change what an op does; nothing if they cannot be read.
    std::optional<int64_t> (*settings)() = [] { return std::optional<int64_t>(0); };

    // Runs `body`, which waits for another thread, with locks such as the GIL released.
    void (*wait)(void (*body)()) = [](void (*body)()) { body(); };
    // Whether the handler of Ctrl-C makes the caller stop, so that a launch should too. With null, the
    // handler is left as it is.
    bool (*interrupt_stops)() = [] { return false; };
};

inline Framework framework{};

}  // namespace ow
