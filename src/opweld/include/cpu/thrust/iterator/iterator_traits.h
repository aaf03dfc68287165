#include "cpu/libraries/thrust_iterators.h"
