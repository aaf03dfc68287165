#pragma once

#include "libraries/textures.h"
