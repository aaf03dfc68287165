#include "cpu/warps.h"

#include <algorithm>

#include "core/error.h"
#include "cpu/block.h"
#include "cpu/lanes.h"

namespace ow::cpu {
namespace {

using emulate::Place;
using emulate::Wait;
using emulate::WarpCursor;

// Code in wheels has these sizes and offsets compiled in.
static_assert(sizeof(emulate::Cursor) == 56 && sizeof(emulate::Exchange) == 392);
static_assert(offsetof(emulate::Variant, most_blocks) == 40 && offsetof(emulate::KernelCode, choices) == 48);
static_assert(offsetof(emulate::WarpServices, wait) == 32);

// Runs a block whose threads may wait at different places. As with fibers, warps start in ascending order and
// go on from a barrier in descending order.
class Scheduler {
  public:
    void run(const WarpCursor& cursor, const void* closure, emulate::Step step) {
        const unsigned threads = cursor.block_size.x * cursor.block_size.y * cursor.block_size.z;
        cursor_ = &cursor, closure_ = closure, step_ = step;
        count_ = (threads + 31) / 32, votes_ = last_votes_ = 0, grid_place_.reset();
        for (unsigned w = 0; w < count_; ++w) {
            Warp& warp = warps_[w];
            warp.alive = warp.ready = lowest_bits(threads - 32 * w);
            warp.exchanging = warp.sleeping = 0;
            std::fill_n(warp.points, 32, 0);
            run_warp(w);
        }
        while (open_barrier() || wake_sleepers())
            for (unsigned w = count_; w--;) run_warp(w);
    }

    void wait(Wait kind, unsigned point, unsigned lanes, unsigned votes, const unsigned* masks,
              const uint64_t* values, Place place) {
        Warp& warp = *running_;
        waiting_ |= lanes;
        votes_ += __builtin_popcount(votes);
        for (unsigned lane = 0; lane < 32; ++lane)
            warp.points[lane] = lanes >> lane & 1 ? point : warp.points[lane];
        if (places_.size() <= point) places_.resize(point + 1);
        places_[point] = place;
        if (kind == Wait::grid_barrier) grid_place_ = place;
        if (kind == Wait::sleep) warp.sleeping |= lanes;
        if (kind != Wait::exchange) return;
        warp.exchanging |= lanes;
        for (; lanes; lanes &= lanes - 1)
            warp.masks[lowest(lanes)] = masks[lowest(lanes)],
            warp.brought[lowest(lanes)] = values[lowest(lanes)];
    }

  private:
    // Sets of lanes. One that is alive and in no other set is at a barrier.
    struct Warp {
        unsigned alive, ready, exchanging, sleeping;
        unsigned points[32], masks[32];
        uint64_t brought[32], met[32];
    };

    void run_warp(unsigned w) {
        Warp& warp = *(running_ = &warps_[w]);
        while (warp.ready || (warp.exchanging && complete_exchanges(warp))) {
            const unsigned point = warp.points[lowest(warp.ready)];
            const unsigned ready =
                warp.ready & lanes_where([&](unsigned lane) { return warp.points[lane] == point; });
            waiting_ = 0;
            const unsigned ran =
                step_(closure_, *cursor_, w, point, ready, warp.alive, last_votes_, warp.met);
            warp.ready &= ~ran;
            warp.alive &= ~ran | waiting_;
        }
    }

    // A warp operation completes when every live lane of its mask has arrived with the same mask.
    static bool complete_exchanges(Warp& warp) {
        for (unsigned left = warp.exchanging; left;) {
            const unsigned mask = warp.masks[lowest(left)];
            const unsigned lanes =
                left & lanes_where([&](unsigned lane) { return warp.masks[lane] == mask; });
            left &= ~lanes;
            if (!(mask & warp.alive & ~lanes)) warp.ready |= lanes;
        }
        warp.exchanging &= ~warp.ready;
        for (unsigned lane = 0; lane < 32; ++lane)
            warp.met[lane] = warp.ready >> lane & 1 ? warp.brought[lane] : 0;
        return warp.ready;
    }

    template <typename Test>
    Warp* find(Test test) {
        Warp* found = std::find_if(warps_, warps_ + count_, test);
        return found == warps_ + count_ ? nullptr : found;
    }

    bool open_barrier() {
        if (find([](const Warp& warp) { return warp.exchanging | warp.sleeping; })) return false;
        if (!find([](const Warp& warp) { return warp.alive; })) return false;
        if (const auto place = std::exchange(grid_place_, {})) cursor_->scheduler->meet_grid(0, *place);
        last_votes_ = std::exchange(votes_, 0);
        for (unsigned w = 0; w < count_; ++w) warps_[w].ready = warps_[w].alive;
        return true;
    }

    bool wake_sleepers() {
        if (find([](const Warp& warp) { return warp.sleeping; })) {
            unsigned sleepers = 0;
            for (unsigned w = 0; w < count_; ++w)
                sleepers += __builtin_popcount(warps_[w].ready = std::exchange(warps_[w].sleeping, 0));
            emulate::Block& block = *cursor_->scheduler;
            if (!block.are_stuck(sleepers) && ++wakings_ % 32 == 0) block.let_other_blocks_run();
            return true;
        }
        const Warp* warp = find([](const Warp& warp) { return warp.exchanging; });
        if (!warp) return false;
        const unsigned lane = lowest(warp->exchanging), mask = warp->masks[lane];
        const unsigned here =
            warp->exchanging & lanes_where([&](unsigned other) { return warp->masks[other] == mask; });
        const unsigned missing = lowest(mask & warp->alive & ~here);
        cursor_->scheduler->fail(
            (warp - warps_) * 32 + lane,
            deadlock(mask, missing, warp->exchanging >> missing & 1, places_[warp->points[missing]]),
            places_[warp->points[lane]]);
    }

    const WarpCursor* cursor_;
    const void* closure_;
    emulate::Step step_;
    unsigned count_, votes_, last_votes_, wakings_ = 0;
    unsigned waiting_;  // the lanes that have waited in this step
    std::optional<Place> grid_place_;
    std::vector<Place> places_;  // by point
    Warp* running_;
    Warp warps_[32];
};

Scheduler& own_scheduler() {
    thread_local const std::unique_ptr<Scheduler> scheduler(new Scheduler);
    return *scheduler;
}

}  // namespace

const emulate::WarpServices warp_services{
    [](const WarpCursor& cursor, const char* file, int line) {
        cursor.scheduler->meet_grid(0, {file, line});
    },
    [](const WarpCursor& cursor, unsigned warp, unsigned stuck, unsigned waiting, unsigned mask,
       const char* file, int line, const char* barrier_file, int barrier_line) {
        cursor.scheduler->fail(warp * 32 + lowest(waiting),
                               deadlock(mask, lowest(stuck), false, {barrier_file, barrier_line}),
                               {file, line});
    },
    [](const WarpCursor& cursor, unsigned warp, const char* file, int line) {
        cursor.scheduler->fail(
            warp * 32,
            "this warp came to another barrier than those before it, as the memory that decides "
            "changed in between. Run it under ow.checked() to find the race",
            {file, line});
    },
    [](const WarpCursor& cursor, const void* closure, emulate::Step step) {
        own_scheduler().run(cursor, closure, step);
    },
    [](const WarpCursor&, Wait kind, unsigned point, unsigned lanes, unsigned votes, const unsigned* masks,
       const uint64_t* values, const char* file,
       int line) { own_scheduler().wait(kind, point, lanes, votes, masks, values, {file, line}); },
};

}  // namespace ow::cpu
