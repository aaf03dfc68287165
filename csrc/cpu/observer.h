// What the scheduler tells checked mode or the profiler. Calls come from one thread at a time.
#pragma once

#include <functional>

#include "cpu/guard.h"

namespace ow::cpu {

class Observer {
  public:
    // Runs the block again under another observer, and returns what stopped it.
    using Repeat = std::function<std::optional<Failure>(Observer&)>;

    // Everything before a grid's start, a grid barrier or a grid's end is over before anything after it.
    virtual void grid_began(const emulate::Grid&) {}
    virtual void grid_met() {}
    // It may put a finding in place of the grid's failure, or of its success.
    virtual void grid_ended(std::optional<Failure>&) {}

    // The next blocks to run, of those from `first` up to `count`. A cooperative launch does not ask.
    struct Blocks {
        uint64_t first, last;
    };
    virtual Blocks blocks_from(uint64_t first, uint64_t count) { return {first, count}; }

    // A seat is the state for one resident block, such as its shared memory. Blocks normally run one after
    // another on seat 0. Only blocks that wait for each other need several seats.
    virtual void seat_taken(unsigned /*seat*/) {}
    virtual void block_began(emulate::Triple /*index*/) {}
    virtual void block_ended(const Repeat&) {}

    virtual void thread_began(unsigned /*thread*/) {}
    virtual void thread_resumed(unsigned /*thread*/) {}
    virtual void thread_ended() {}
    virtual void at_barrier(emulate::Place) {}
    virtual void at_exchange(unsigned /*mask*/, emulate::Place) {}
    virtual void at_yield() {}
    virtual void block_met() {}
    virtual void warp_met(unsigned /*warp*/, unsigned /*lanes*/) {}

  protected:
    ~Observer() = default;
};

}  // namespace ow::cpu
