// CUB on the CPU. Its other headers bring either what kernels call, or all of this.
#pragma once

#include "cpu/libraries/cub_collectives.h"
#include "cpu/libraries/cub_device_sort.h"
