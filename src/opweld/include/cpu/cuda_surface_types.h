#include "libraries/textures.h"
