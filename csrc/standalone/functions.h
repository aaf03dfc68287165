// Loads the library's functions, each at its first use on a device.
#pragma once

#include "core/plan.h"
#include "standalone/machine.h"

namespace ow::standalone {

// The library has no code for a call. Another that holds the same op may.
class Lacking : public Error {
  public:
    template <typename... Part>
    explicit Lacking(const Part&... part) : Error(Fault::toolchain, join(part...)) {}
};

bool has_code(int function, const Machine& machine);

// Throws `Lacking` if none of its code runs there.
Variant load(int function, int device);

}  // namespace ow::standalone
