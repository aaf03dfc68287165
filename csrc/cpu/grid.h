// Spreads a grid's blocks over threads, then runs the kernels that they launched.
#pragma once

#include "cpu/observer.h"
#include "cpu/variants.h"

namespace ow::cpu {

// What is wrong with a launch's shape; empty if nothing is.
std::string shape_fault(const emulate::Shape& shape);

std::optional<Failure> run_grid(Job& grid, Observer* observer);

}  // namespace ow::cpu
