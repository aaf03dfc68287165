#pragma once

#include "cinttypes"
