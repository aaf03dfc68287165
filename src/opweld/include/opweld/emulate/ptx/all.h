// What source/ptx/ turns inline PTX into. Its table names a function here for each instruction.
//
// Each is a template of the instruction's modifiers, then of the number of its results if it may have
// several, then of its types.
#pragma once

#include "opweld/emulate/ptx/arithmetic.h"
#include "opweld/emulate/ptx/asynchronous.h"
#include "opweld/emulate/ptx/bits.h"
#include "opweld/emulate/ptx/conversion.h"
#include "opweld/emulate/ptx/matrices.h"
#include "opweld/emulate/ptx/memory.h"
#include "opweld/emulate/ptx/tensor_copies.h"
#include "opweld/emulate/ptx/threads.h"
#include "opweld/emulate/ptx/video.h"
#include "opweld/emulate/ptx/warpgroups.h"
