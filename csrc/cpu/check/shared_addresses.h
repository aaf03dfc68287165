// The 32-bit addresses that checked mode gives a block's shared variables. Variable zero is dynamic memory.
//
// The high bits identify the variable, so an out-of-bounds address can still be traced to it. wgmma keeps
// only the low 18 bits, so those do not overlap between variables either.
#pragma once

#include <optional>
#include <vector>

#include "opweld/emulate/runtime.h"

namespace ow::cpu {

class SharedAddresses {
  public:
    struct Found {
        unsigned variable;
        int offset;
    };

    unsigned of(unsigned variable, size_t bytes, size_t dynamic_bytes) {
        if (!variable) return emulate::first_shared_address;
        for (const Span& span : statics_)
            if (span.variable == variable) return (variable << low_bits) + span.start;
        const size_t end =
            statics_.empty() ? emulate::first_shared_address + dynamic_bytes : statics_.back().end;
        const unsigned start = (end + 1024) & -1024;
        statics_.push_back({variable, start, unsigned(start + bytes)});
        return (variable << low_bits) + start;
    }

    std::optional<Found> find(unsigned address) const {
        const unsigned variable = (address + (1 << (low_bits - 1))) >> low_bits;
        const unsigned low = address - (variable << low_bits);
        for (const Span& span : statics_)
            if (variable ? span.variable == variable : span.start <= low && low < span.end)
                return Found{span.variable, int(low - span.start)};
        if (variable) return {};
        return Found{0, int(low - emulate::first_shared_address)};
    }

  private:
    static constexpr int low_bits = 20;

    struct Span {
        unsigned variable, start, end;
    };
    std::vector<Span> statics_;
};

}  // namespace ow::cpu
