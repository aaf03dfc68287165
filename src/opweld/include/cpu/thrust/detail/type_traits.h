#include "cpu/libraries/thrust_types.h"
