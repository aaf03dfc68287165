#include "cpu/libraries/thrust_algorithms.h"
#include "cpu/libraries/thrust_vectors.h"
