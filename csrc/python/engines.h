// The callbacks that the CPU's engines make to Python during a launch.
#pragma once

namespace ow {

void connect_engines();

}  // namespace ow
