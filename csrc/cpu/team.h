// The state that the blocks of one launch share: the first failure, the grid barrier and pending child
// launches.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "cpu/observer.h"
#include "cpu/variants.h"

namespace ow::cpu {

// A kernel that a kernel launched, with its own copy of the arguments.
struct Child {
    struct alignas(64) Line {
        char bytes[64];
    };
    Job grid;
    std::unique_ptr<Line[]> closure;
};

class Team {
  public:
    Team(const Job& grid, Observer* observer);

    const Job& grid;
    Observer* const observer;  // null unless the launch is checked or profiled
    const uint64_t blocks;

    void fail(Failure&& failure);
    bool has_failed() const { return failed_.load(std::memory_order_relaxed); }
    std::optional<Failure> failure;

    // Each block of a cooperative launch has a thread. Under an observer they take turns.
    void enter(unsigned seat);
    void leave();
    void let_others_run(unsigned seat);
    // The grid barrier. Returns false if a block has ended or failed, and so will never arrive.
    bool meet(unsigned seat);

    // The first block that no thread has taken, and how many one takes at a time.
    std::atomic<uint64_t> next;
    uint64_t share = 1;

    // Runs `work` on a new thread with a seat of its own, for a block that may be waiting for a later one.
    // False if there can be no more.
    bool add_thread(std::function<void(unsigned seat)> work);
    // For the launch's own thread, once it has run its blocks.
    void join_added_threads();

    // False if there are too many already.
    bool add_child(const Job& child);
    std::vector<Child> children;

  private:
    void take_turn(std::unique_lock<std::mutex>& lock, unsigned seat);
    void end_turn();

    std::atomic<bool> failed_{false};
    std::mutex mutex_;
    std::optional<std::condition_variable> changed_;  // created only if blocks wait for each other
    std::vector<std::thread> added_;
    size_t joined_ = 0;
    std::atomic<unsigned> working_{0};  // added threads that have not finished
    uint64_t arrived_ = 0, left_ = 0, meetings_ = 0;
    uint64_t tickets_ = 0, turn_ = 0;
};

// The most blocks that run at once, each on a thread of the system.
constexpr uint64_t max_resident_blocks = 1024;

// CUDA's default for cudaLimitDevRuntimePendingLaunchCount.
constexpr size_t max_pending_launches = 2048;

}  // namespace ow::cpu
