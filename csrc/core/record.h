// What a host side did in one call, in a form that similar calls can replay. kernels/record.py writes the
// words in the order they are read here.
//
// Memory is named by buffer: first the plan's items, then the host side's scratch. A record holds no tensor.
#pragma once

#include "core/plan.h"

namespace ow {

// A view of a buffer.
struct Window {
    explicit Window(Words& w)
        : buffer(w.next()), offset(w.next()), dtype(w.next()), sizes(w.numbers()), strides(w.numbers()) {
        for (const int64_t size : sizes) numel *= size;
    }

    int buffer;      // -1 if it has no elements; from -2 down, the tensors of the lists in order
    int64_t offset;  // in bytes
    int32_t dtype;
    std::vector<int64_t> sizes, strides;
    int64_t numel = 1;
};

// An argument of a launch.
struct Operand {
    explicit Operand(Words& w)
        : kind(Argument::Kind(w.next())), number(w), windows(w.next()), bytes(w.numbers()) {}

    Argument::Kind kind;
    Fill number;
    int windows;  // how many of the step's windows it uses: 1 for a tensor, 2 if ragged, any for a list
    std::vector<int64_t> bytes;  // of a struct or a tensor map
};

struct Step {
    // `allocate` makes its window's buffer, `release` drops it, and `copy` writes its second window to a
    // result.
    enum class Kind : int64_t { allocate, release, fill, copy, launch };

    explicit Step(Words& w) : kind(w.next<Kind>()), windows(w.list<Window>()), value(w) {
        if (kind != Kind::launch) return;
        kernel = w.next();
        for (int64_t& size : geometry.grid) size = w.next();
        for (int64_t& size : geometry.block) size = w.next();
        geometry.shared = w.next();
        geometry.cluster = w.next();
        geometry.cooperative = w.next();
        operands = w.list<Operand>();
    }

    Kind kind;
    std::vector<Window> windows;
    Fill value;
    int kernel = -1;
    Geometry geometry;
    std::vector<Operand> operands;
};

struct Record {
    Record(Words w, std::vector<std::shared_ptr<Kernel>> kernels)
        : kernels(std::move(kernels)), multiprocessors(w.next()), scratch(w.next()), steps(w.list<Step>()) {}

    const std::vector<std::shared_ptr<Kernel>> kernels;
    const int multiprocessors;  // of the stream that it was made on; 0 if the host side did not ask
    const int scratch;          // how many buffers follow the items
    const std::vector<Step> steps;
};

// The key under which a record is stored.
struct Key {
    int64_t words[7 + max_slots + max_rank];
    int count = 0;
    std::vector<int64_t> more;  // the shapes in lists
    uint64_t hash = 0;

    void add(int64_t word) {
        count < int(std::size(words)) ? void(words[count++] = word) : more.push_back(word);
        hash = (hash ^ hash >> 29 ^ word) * 0x9e3779b97f4a7c15;
    }
};

}  // namespace ow
