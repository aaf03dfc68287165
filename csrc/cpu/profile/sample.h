// Which blocks of a grid are followed. The first shows what one costs. The rest of the grid is then cut into
// as many stretches as can be afforded, and a block drawn from each stands for it.
#pragma once

#include <algorithm>
#include <cstdint>

namespace ow::cpu {

class Sample {
  public:
    static constexpr uint64_t fewest = 4, most = 256, affordable_events = 12'000'000;

    explicit Sample(uint64_t blocks) : blocks_(blocks) {}

    // The grid's size once there is none.
    uint64_t next() const { return next_; }
    // How many blocks that one stands for.
    uint64_t weight() const { return weight_; }

    // That one has been followed, and made so many events.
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
