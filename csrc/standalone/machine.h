// The properties of a CPU or GPU that decide which code runs on it.
#pragma once

#include "standalone/contents.h"

namespace ow::standalone {

struct Machine {
    static const Machine& of(int device);

    bool runs(const Code& code) const {
        return code.on_gpu == is_gpu && code.least <= level && level <= code.most && code.driver <= driver;
    }
    // For an error.
    std::string text() const;

    bool is_gpu;
    Level level;
    int shared;  // the most bytes that a block can have
    int driver;
    std::string model;
};

}  // namespace ow::standalone
