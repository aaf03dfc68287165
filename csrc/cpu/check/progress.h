// Makes spinning threads yield, and tells a deadlock from a long loop.
//
// At run time the two look alike: both read volatile memory or use atomics, and change nothing. So
// source/spins.py marks the loops that can end only when memory changes, and those report each iteration.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

namespace ow::cpu {

class Progress {
  public:
    enum class Verdict { fine, deadlock, endless };
    struct Thread {
        uint64_t epoch;
        unsigned waits;  // rounds of waiting loops in that epoch
        unsigned steps;  // since the last of them
    };

    // Whether the running thread has read this so often that others should run.
    bool should_yield(const char* address) {
        polls_ = address == polled_ ? polls_ + 1 : 0, polled_ = address;
        return polls_ == polls_a_turn;
    }
    void turn_began() { polled_ = nullptr; }

    // Memory has changed, or a thread has ended.
    void made() { idle_reads_ = 0, new_epoch(); }
    void grid_ended() { last_atomic_ = {}; }

    void waited(Thread& thread) {
        thread = {epoch_, thread.epoch == epoch_ ? thread.waits + 1 : 1, 0};
        ++waits_;
    }
    // A thread that is busy outside any waiting loop may still release the waiting ones, so it counts as
    // progress.
    void stepped(Thread& thread) {
        if (++thread.steps % most_steps == 0) new_epoch();
    }

    // For a volatile read or an atomic. Whether an atomic changed anything shows only at the next.
    Verdict read(Thread& thread, const char* address, size_t bytes, bool is_atomic) {
        auto& last = last_atomic_;
        if (last.address && std::memcmp(std::exchange(last.address, nullptr), &last.before, last.bytes))
            made();
        if (is_atomic) last.address = address, std::memcpy(&last.before, address, last.bytes = bytes);
        stepped(thread);
        if (thread.epoch == epoch_ && thread.waits >= most_own_waits && waits_ >= most_waits)
            return Verdict::deadlock;
        return ++idle_reads_ == most_idle_reads ? Verdict::endless : Verdict::fine;
    }

    static constexpr unsigned most_idle_reads = 1 << 30;

  private:
    static constexpr unsigned polls_a_turn = 64, most_steps = 128, most_waits = 1 << 23;
    // After this many waits, every other thread has had enough turns to show whether it is busy.
    static constexpr unsigned most_own_waits = 2 * polls_a_turn * most_steps;

    void new_epoch() { ++epoch_, waits_ = 0; }

    const char* polled_ = nullptr;
    unsigned polls_ = 0, idle_reads_ = 0;
    uint64_t epoch_ = 1, waits_ = 0;
    struct {
        const char* address;
        size_t bytes;
        uint64_t before;
    } last_atomic_ = {};
};

}  // namespace ow::cpu
