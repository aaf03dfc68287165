#include "cpu/libraries/cub_iterators.h"
