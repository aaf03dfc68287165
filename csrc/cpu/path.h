// A thread's position in the kernel: its call stack, and the iteration of each enclosing loop.
#pragma once

#include <cstdint>
#include <vector>

namespace ow::cpu {

class Path {
  public:
    // See `step` in emulate::Runtime.
    unsigned step(unsigned level, unsigned site) {
        if (!site) return length_ = level < length_ ? level : length_;
        if (level >= steps_.size()) steps_.resize(level + 1);
        for (; length_ <= level; ++length_) steps_[length_] = 0;
        steps_[level] = steps_[level] >> 32 == site ? steps_[level] + 1 : uint64_t(site) << 32;
        return length_ = level + 1;
    }

    // Negative if this thread is behind the other.
    int compare(const Path& other) const {
        for (unsigned i = 0; i < length_ && i < other.length_; ++i)
            if (steps_[i] != other.steps_[i]) return steps_[i] < other.steps_[i] ? -1 : 1;
        return int(length_) - int(other.length_);
    }

  private:
    std::vector<uint64_t> steps_;  // each has its site in the high half, and its round in the low
    unsigned length_ = 0;
};

}  // namespace ow::cpu
