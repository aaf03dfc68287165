// The runtime functions that the warp engine's code calls.
#pragma once

#include "opweld/emulate/warp_runtime.h"

namespace ow::cpu {

extern const emulate::WarpServices warp_services;

}  // namespace ow::cpu
