// Kernels as Python holds them.
#pragma once

#include "cpu/library.h"
#include "python/methods.h"

namespace ow {

// They cross Python as capsules that share ownership.
inline const std::shared_ptr<Kernel>& kernel_in(PyObject* capsule) {
    return inside<std::shared_ptr<Kernel>>(capsule);
}

// `locate` is a Python function of a string.
cpu::Library::Locate locating_with(PyObject* locate);

}  // namespace ow
