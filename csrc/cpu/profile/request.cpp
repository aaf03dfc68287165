#include "cpu/profile/request.h"

#include <algorithm>

#include "cpu/lanes.h"

namespace ow::cpu {
namespace {

constexpr unsigned sector_bytes = 32, banks = 32, bank_bytes = 4;

// The addresses of the given lanes, divided by `size` and sorted.
struct Units {
    Units(const Request& request, unsigned lanes, unsigned size, bool keeps_repeats = false) {
        for (; lanes; lanes &= lanes - 1) at[count++] = request.addresses[lowest(lanes)] / size;
        std::sort(at, at + count);
        if (!keeps_repeats) count = std::unique(at, at + count) - at;
    }

    uintptr_t at[32];
    unsigned count = 0;
};

bool pairs_agree(const Request& request, unsigned distance) {
    return !(request.lanes & lanes_where([&](unsigned lane) {
                 const unsigned other = lane ^ distance;
                 return request.lanes >> other & request.lanes >> lane & 1 &&
                        request.addresses[lane] != request.addresses[other];
             }));
}

}  // namespace

Cost global_cost(const Request& request) {
    const unsigned used = Units(request, request.lanes, request.bytes).count * request.bytes;
    return {Units(request, request.lanes, sector_bytes).count, (used + sector_bytes - 1) / sector_bytes};
}

// Wide accesses are served to a half or a quarter of the warp at a time, and to twice as many lanes if those
// load in pairs. Lanes that share a word cost nothing more, unless they are atomics.
Cost shared_cost(const Request& request) {
    const unsigned size = std::max(request.bytes, bank_bytes), places = banks * bank_bytes / size;
    const bool in_pairs = request.use == Use::load && (pairs_agree(request, 1) || pairs_agree(request, 2));
    const unsigned together = std::min(in_pairs ? 2 * places : places, 32u);
    Cost cost{};
    for (unsigned first = 0; first < 32; first += together) {
        const Units units(request, request.lanes & lowest_bits(together) << first, size,
                          request.use == Use::atomic);
        unsigned in_bank[banks] = {};
        for (unsigned i = 0; i < units.count; ++i) ++in_bank[units.at[i] % places];
        cost.units += *std::max_element(in_bank, in_bank + places);
        cost.least += units.count > 0;
    }
    return cost;
}

int64_t stride_of(const Request& request) {
    int64_t steps[31];
    unsigned count = 0;
    for (unsigned left = request.lanes; left & (left - 1); left &= left - 1)
        steps[count++] = request.addresses[lowest(left & (left - 1))] - request.addresses[lowest(left)];
    return count && 4 * std::count(steps, steps + count, steps[0]) >= 3 * count ? steps[0] : irregular;
}

}  // namespace ow::cpu
