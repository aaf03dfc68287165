#include "libraries/handles.h"
