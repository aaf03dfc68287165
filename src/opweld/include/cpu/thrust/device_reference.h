#include "cpu/libraries/thrust_algorithms.h"
