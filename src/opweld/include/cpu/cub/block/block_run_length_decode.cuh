#include "cpu/libraries/cub_collectives.h"
