// All of CUB that kernels call. Plain C++ gets only the types.
#pragma once

#include "cub_types.h"

#ifdef __CUDACC__
#include "cub_load.h"
#include "cub_rank.h"
#include "cub_reduce.h"
#include "cub_scan.h"
#include "cub_sort.h"
#endif
