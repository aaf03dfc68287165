#include "cuComplex.h"
#include "library_types.h"
