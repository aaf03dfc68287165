// Spreads a grid's blocks over threads, then runs the kernels that they launched.
#pragma once

#include "cpu/observer.h"
#include "cpu/variants.h"

namespace ow::cpu {

// What is wrong with a launch's shape; empty if nothing is.
std::string shape_fault(const emulate::Shape& shape);

class Team;

int64_t now_ns();

// Starts a thread that runs the blocks [first, last), and then any unclaimed ones. Returns false if no block
// is left or no thread can be started.
bool hand_over(Team& team, uint64_t first, uint64_t last);

std::optional<Failure> run_grid(Job& grid, Observer* observer);

}  // namespace ow::cpu
