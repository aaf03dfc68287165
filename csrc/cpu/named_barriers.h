// A block's barriers for some of its threads, as PTX's bar.sync and bar.arrive have them.
#pragma once

#include <bitset>

namespace ow::cpu {

class NamedBarriers {
  public:
    void begin_block() {
        if (is_used_) *this = {};
    }

    // Returns the round that the thread came to.
    unsigned arrive(unsigned barrier, unsigned count) {
        is_used_ = true;
        Barrier& it = barriers_[barrier % 16];
        if (++it.arrived < count) return it.round;
        it.arrived = 0, stuck_.reset();
        return it.round++;
    }

    bool has_opened(unsigned thread, unsigned barrier, unsigned round) {
        return !(stuck_[thread] = barriers_[barrier % 16].round == round);
    }

    // The threads that have found theirs closed since any last opened.
    unsigned stuck() const { return stuck_.count(); }

  private:
    struct Barrier {
        unsigned arrived, round;
    } barriers_[16] = {};
    std::bitset<1024> stuck_;
    bool is_used_ = false;
};

}  // namespace ow::cpu
