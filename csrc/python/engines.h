// What the CPU's engines ask of Python during a launch.
#pragma once

namespace ow {

void connect_engines();

}  // namespace ow
