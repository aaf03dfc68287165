// What the stand-in for the CUDA driver has seen, and how it is to fail.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "cuda/driver.h"

struct Queued {
    std::string what;  // a kernel's name, or "fill"
    int device;        // whose context was current
    void* stream;
    ow::cuda::LaunchConfig config;
    std::map<int, unsigned> attributes;
};

struct StandIn {
    int current = -1;  // the device whose context is current
    std::vector<Queued> queued;
    std::map<std::string, int> failing;  // the status of each function that is to fail
    unsigned child_status = 0;           // what a kernel's children report
    int capture_mode = 0;
};

extern StandIn standin;
