#include "cpu/libraries/cub_types.h"
