// What a block that runs as warps asks of the runtime.
#pragma once

#include "opweld/emulate/warp_runtime.h"

namespace ow::cpu {

extern const emulate::WarpServices warp_services;

}  // namespace ow::cpu
