// A block's barriers for some of its threads: the 16 of PTX's bar.sync and bar.arrive, then one for each
// warpgroup.
#pragma once

namespace ow::cpu {

class NamedBarriers {
  public:
    void begin_block() {
        if (is_used_) *this = {};
    }

    // Returns the barrier's current round, to be passed to `has_opened`.
    unsigned arrive(unsigned barrier, unsigned count) {
        is_used_ = true;
        Barrier& it = barriers_[barrier % most];
        if (++it.arrived < count) return it.round;
        it.arrived = 0;
        return it.round++;
    }

    bool has_opened(unsigned barrier, unsigned round) const {
        return barriers_[barrier % most].round != round;
    }

  private:
    static constexpr unsigned most = 16 + 1024 / 128;

    struct Barrier {
        unsigned arrived, round;
    } barriers_[most] = {};
    bool is_used_ = false;
};

}  // namespace ow::cpu
