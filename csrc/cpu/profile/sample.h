// Chooses the blocks of a grid to trace. The first shows what tracing one costs. The rest of the grid is then
// cut into as many ranges as the budget allows, and one block from each range represents it.
#pragma once

#include <algorithm>
#include <cstdint>

namespace ow::cpu {

class Sample {
  public:
    static constexpr uint64_t fewest = 4, most = 256, affordable_events = 12'000'000;

    explicit Sample(uint64_t blocks) : blocks_(blocks) {}

    // The next block to trace, or the number of blocks if none is left.
    uint64_t next() const { return next_; }
    // How many blocks it represents.
    uint64_t weight() const { return weight_; }

    // Moves on after that block has been traced, and recorded `events` events.
    void advance(uint64_t events) {
        ++taken_, covered_ += weight_, spent_ += events + 1;
        if (covered_ == blocks_) return void(next_ = blocks_);
        const uint64_t affordable =
            (affordable_events - std::min(spent_, affordable_events)) * taken_ / spent_;
        const uint64_t wanted = std::clamp(affordable, taken_ < fewest ? fewest - taken_ : 1, most - taken_);
        weight_ = (blocks_ - covered_ + wanted - 1) / wanted;
        next_ = covered_ + (taken_ * 0x9e3779b97f4a7c15 >> 20) % weight_;
    }

  private:
    uint64_t blocks_, next_ = 0, weight_ = 1;
    uint64_t taken_ = 0, covered_ = 0, spent_ = 0;
};

}  // namespace ow::cpu
