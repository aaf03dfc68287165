// Runs the threads of one block on one thread of the operating system.
//
// A block starts as a plain loop over its threads, on the caller's stack. Only when a thread has to wait
// does the loop go on from the next thread on another stack, so a kernel that never waits pays nothing.
// Threads start in ascending order and resume in descending order, a warp at a time: real kernels read
// slot 0 of a reduction with no barrier before thread 0 writes it again.
#pragma once

#include "cpu/fiber.h"
#include "cpu/named_barriers.h"
#include "cpu/path.h"
#include "cpu/shared_window.h"
#include "cpu/team.h"

namespace ow::emulate {

class Block {
  public:
    // Runs the blocks [first, last) of the team's grid, and reports any failure to the team. Returns false if
    // one failed, or waited so long for a later block that the rest were handed to another thread.
    bool run(cpu::Team& team, uint64_t first, uint64_t last, unsigned seat = 0);

    // The block that this thread is running, if any.
    static Block* current();

    // Called by the running CUDA thread.
    int barrier(unsigned thread, bool predicate, Place place);
    void grid_barrier(unsigned thread, Place place);
    const Exchange* exchange(unsigned thread, unsigned mask, uint64_t value, Place place);
    void yield(unsigned thread);
    unsigned arrive(unsigned barrier, unsigned count) {
        return made_progress(), named_.arrive(barrier, count);
    }
    bool has_opened(unsigned barrier, unsigned round) const { return named_.has_opened(barrier, round); }
    // Records that the thread is about to yield, and that only another thread of this block can unblock it.
    void note_stuck(unsigned thread, const char* why, Place place) {
        stuck_ = {stuck_.count + 1, thread, why, place};
    }
    cpu::SharedWindow& shared_window();
    unsigned step(unsigned thread, unsigned level, unsigned site) { return paths_[thread].step(level, site); }
    [[noreturn]] void fail(unsigned thread, std::string what, Place place) const;
    // Called once for the whole block.
    void meet_grid(unsigned thread, Place place);
    void let_other_blocks_run();
    // Called when the only runnable threads are `sleepers` that have yielded. Returns whether all of them
    // called `note_stuck`, and reports a deadlock if that goes on for too long.
    bool are_stuck(unsigned sleepers);
    // Restarts the counts of idle rounds: the threads were waiting for each other, not for another block.
    void made_progress() { idle_rounds_ = stuck_rounds_ = 0; }
    cpu::Team& team() const { return *team_; }

  private:
    // Results of `pick` that are not a thread's index.
    static constexpr unsigned start_more = ~0u, all_done = ~1u, nobody = ~2u;

    // Bit masks of lanes. Lanes that have not started yet count as alive.
    struct Warp {
        unsigned alive, ready, exchanging, sleeping;
        unsigned masks[32];
        uint64_t brought[32];
        Exchange met;
    };

    struct alignas(1024) Page {
        char bytes[1024];
    };

    void prepare_for_warps(const cpu::Job& job);
    void require_cooperative(unsigned thread, Place place) const;
    void run_one();
    bool may_wait_for_a_later_block();
    std::optional<cpu::Failure> repeat(cpu::Observer& observer);
    void abandon_threads();
    static void run_fiber(void* block, void* stack_top);
    unsigned run_unstarted();
    unsigned after_run();
    void admit(unsigned thread);
    void retire(unsigned first, unsigned last);
    void wait(unsigned thread);
    unsigned pick();
    unsigned pick_elsewhere();
    bool complete_exchanges();
    unsigned hindmost(unsigned lanes) const;
    bool wake_sleepers();
    void open_barrier();
    [[noreturn]] void fail_deadlocked() const;

    WarpCursor cursor_;
    std::unique_ptr<Page[]> scratch_;
    size_t scratch_pages_ = 0;
    cpu::Team* team_;
    cpu::Observer* observer_;
    uint64_t next_, last_;  // the blocks that are left to run
    bool has_handed_over_;
    unsigned idle_rounds_;  // scheduler rounds in which every thread was waiting
    int64_t idle_since_;
    unsigned stuck_rounds_;  // rounds in which every thread that yielded was stuck
    struct {
        unsigned count, thread;  // stuck threads in this round, and the last one
        const char* why;
        Place place;
    } stuck_;
    bool has_window_;
    cpu::SharedWindow window_;
    unsigned seat_;
    unsigned size_;     // threads in the block
    unsigned started_;  // threads known to have started; the loop may be further on
    unsigned running_;  // `nobody` until the thread that the loop has come to waits
    unsigned alive_, at_barrier_, at_grid_barrier_, votes_, last_votes_;
    unsigned warp_;       // whose turn it is
    unsigned unvisited_;  // other warps that may have something to do
    cpu::Context caller_;
    cpu::Stacks stacks_;
    cpu::Context contexts_[1024];
    Place places_[1024];  // where each thread waits
    Warp warps_[32];
    cpu::Path paths_[1024];
    cpu::NamedBarriers named_;
};

}  // namespace ow::emulate

namespace ow::cpu {

// The coordinates of item number `rank` of a grid or a block, and a thread's name in error messages.
emulate::Triple unrank(uint64_t rank, emulate::Triple size);
std::string thread_name(emulate::Triple block, unsigned thread, emulate::Triple block_size);

}  // namespace ow::cpu
