#pragma once

#include "cuda_runtime.h"
#include "libraries/driver.h"
