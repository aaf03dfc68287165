// Which earlier accesses CUDA guarantees to be over before the running thread's, whatever order we ran in.
//
// A clock ticks at each barrier, warp operation, fence and change of block. An access is ordered before
// the running thread if it is the thread's own; if a barrier or a warp operation that both took part in
// came after it; or if a fence published it and the thread has read an atomic or a volatile since.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>
#include <vector>

#include "cpu/check/region.h"
#include "opweld/emulate/runtime.h"

namespace ow::cpu {

class Order {
  public:
    void begin_grid(emulate::Triple block_size);
    void meet_all() { all_met_ = tick(); }
    void take_seat(unsigned seat);
    void begin_block(emulate::Triple index);
    void switch_to(unsigned thread) { thread_ = thread; }
    void meet_block();
    void meet_warp(unsigned warp, unsigned lanes);
    void fence(bool whole_device);
    void acquire() { seat_->acquired[thread_] = now_; }

    Stamp stamp(unsigned site, bool atomic) const { return {now_, thread_, atomic, site}; }
    unsigned thread() const { return thread_; }
    // When the running block began.
    uint32_t block_start() const { return seat_->start; }

    bool is_before(Stamp earlier) const {
        if (earlier.time < all_met_) return true;
        const bool neighbour = in_this_block(earlier);
        if (neighbour && (earlier.thread == thread_ || earlier.time < seat_->met)) return true;
        if (neighbour && earlier.thread / 32 == thread_ / 32 &&
            earlier.time < seat_->lanes_met[thread_][earlier.thread % 32])
            return true;
        return !fences_.empty() && was_published(earlier, neighbour);
    }
    bool in_this_block(Stamp stamp) const {
        return stamp.time >= turns_.back().time ||
               (seats_.size() > 1 && turn_of(stamp).start == seat_->start);
    }
    // 0 in the running thread's warp, 1 in its block, 2 elsewhere.
    int distance(Stamp stamp) const { return !in_this_block(stamp) ? 2 : stamp.thread / 32 != thread_ / 32; }

    // "block (0, 0, 0), thread (1, 0, 0)"
    std::string who(Stamp stamp) const;

  private:
    using Times = std::array<uint32_t, 32>;

    struct Seat {
        emulate::Triple block;
        uint32_t start, met, all_acquired;
        std::vector<uint32_t> acquired;  // by thread
        std::vector<Times> lanes_met;    // by thread: when it last met each lane of its warp
    };
    // A stretch of time in which one block ran. A block is known by its start.
    struct Turn {
        uint32_t time, start;
        emulate::Triple block;
    };
    // It publishes its thread's accesses, and those that were ordered before it in the block and the warp.
    struct Fence {
        uint32_t time, block_met, warp_met;
        unsigned thread;
        bool whole_device;
    };

    uint32_t tick();
    const Turn& turn_of(Stamp stamp) const;
    bool was_published(Stamp earlier, bool neighbour) const;

    uint32_t now_ = 1, all_met_ = 1;
    unsigned thread_ = 0;
    emulate::Triple block_size_;
    std::vector<std::unique_ptr<Seat>> seats_;
    Seat* seat_ = nullptr;
    std::vector<Turn> turns_;
    std::unordered_map<uint32_t, std::vector<Fence>> fences_;  // by block
};

}  // namespace ow::cpu
