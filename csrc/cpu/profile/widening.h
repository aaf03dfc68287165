// NVIDIA's compilers unroll loops, and make one access of 16 bytes from those to neighbouring elements of
// shared memory. This finds such requests among a warp's, so that conflicts which a GPU never has are not
// held against the kernel.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/lanes.h"
#include "cpu/profile/request.h"

namespace ow::cpu {

class Widening {
  public:
    static constexpr unsigned width = 16;

    // One of the narrow requests: where it was made, and its own conflicts.
    struct Part {
        uint32_t node;
        unsigned conflicts;
    };
    struct Wide {
        Request request;
        unsigned covered;  // a bit for each of its bytes
        unsigned count;
        Part parts[4];
    };

    // Call it at a barrier, and before another warp's requests.
    void clear() { open_.clear(); }

    // The wide request that this one completes, if any. It lasts until the next call.
    const Wide* add(const Request& narrow, Part part) {
        if (narrow.use == Use::atomic || narrow.bytes < 4 || narrow.bytes == width) return nullptr;
        const unsigned first = lowest(narrow.lanes), offset = narrow.addresses[first] % width;
        Wide fresh{{narrow.use, width, narrow.lanes}};
        for (unsigned left = narrow.lanes; left; left &= left - 1)
            if ((fresh.request.addresses[lowest(left)] = narrow.addresses[lowest(left)] - offset) % width)
                return nullptr;
        const auto is_same = [&](const Wide& wide) {
            const Request &a = wide.request, &b = fresh.request;
            return a.addresses[first] == b.addresses[first] && a.use == b.use && a.lanes == b.lanes &&
                   std::equal(a.addresses, a.addresses + 32, b.addresses);
        };
        auto wide = std::find_if(open_.begin(), open_.end(), is_same);
        if (wide == open_.end())
            wide =
                open_.size() < most_open ? open_.insert(wide, fresh) : open_.begin() + oldest_++ % most_open;
        const unsigned bytes = lowest_bits(narrow.bytes) << offset;
        if (!is_same(*wide) || wide->covered & bytes) *wide = fresh;
        wide->covered |= bytes, wide->parts[wide->count++] = part;
        return wide->covered == lowest_bits(width) ? &*wide : nullptr;
    }

  private:
    static constexpr size_t most_open = 64;  // each takes four registers

    std::vector<Wide> open_;
    size_t oldest_ = 0;
};

}  // namespace ow::cpu
