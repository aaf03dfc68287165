#include "cpu/block.h"

#include <algorithm>

#include "core/error.h"
#include "cpu/grid.h"
#include "cpu/interrupt.h"
#include "cpu/lanes.h"
#include "cpu/library.h"
#include "cpu/warps.h"

namespace ow::cpu {

emulate::Triple unrank(uint64_t rank, emulate::Triple size) {
    if (rank < size.x) return {unsigned(rank), 0, 0};
    return {unsigned(rank % size.x), unsigned(rank / size.x % size.y), unsigned(rank / size.x / size.y)};
}

std::string thread_name(emulate::Triple block, unsigned thread, emulate::Triple block_size) {
    return join("block ", triple_name(block), ", thread ", triple_name(unrank(thread, block_size)));
}

}  // namespace ow::cpu

namespace ow::emulate {
namespace {

thread_local Block* running_block;

// A block's threads yield to each other for this many idle rounds before other blocks get a turn.
constexpr unsigned few_rounds = 64;

using cpu::lanes_where, cpu::lowest, cpu::lowest_bits;

unsigned take_highest(unsigned& set) {
    const unsigned bit = 31 - __builtin_clz(set);
    set ^= 1u << bit;
    return bit;
}

// An exception cannot leave a fiber, nor one of torch's threads.
template <typename Body>
void stopping_if_thrown(Body body) {
    std::string what;
    try {
        return body();
    } catch (const std::exception& error) {
        what = error.what();
    } catch (...) {
        what = "it threw something that is not a std::exception";
    }
    cpu::stop({std::move(what)});
}

}  // namespace

Block* Block::current() { return running_block; }

bool Block::run(cpu::Team& team, uint64_t first, uint64_t last, unsigned seat) {
    if (first == last) return true;
    const Shape& shape = team.grid.shape;
    next_ = first, last_ = last, has_handed_over_ = false;
    team_ = &team, observer_ = team.observer, seat_ = seat;
    size_ = shape.block.x * shape.block.y * shape.block.z;
    static_cast<Cursor&>(cursor_) = {shape.grid, shape.block, cpu::unrank(first, shape.grid), {}, this};
    running_block = this;
    const auto run_all = [&] {
        if (team.grid.scratch_bytes) prepare_for_warps(team.grid);
        for (Triple& at = cursor_.block; next_ < last_ && !team.has_failed();) {
            ++next_;
            run_one();
            if (observer_) observer_->block_ended([this](cpu::Observer& other) { return repeat(other); });
            if (++at.x < shape.grid.x) continue;
            at.x = 0;
            if (++at.y == shape.grid.y) at.y = 0, ++at.z;
        }
    };
    auto failure = cpu::guarded([&] { stopping_if_thrown(run_all); });
    running_block = nullptr;
    if (!failure) return !has_handed_over_;
    abandon_threads();
    if (failure->who.empty())
        failure->who = observer_ && running_ < size_ ? cpu::thread_name(cursor_.block, running_, shape.block)
                                                     : "block " + cpu::triple_name(cursor_.block);
    team.fail(std::move(*failure));
    return false;
}

std::optional<cpu::Failure> Block::repeat(cpu::Observer& observer) {
    observer_ = &observer;
    auto failure = cpu::guarded([&] { stopping_if_thrown([&] { run_one(); }); });
    observer_ = team_->observer;
    if (failure) abandon_threads();
    return failure;
}

void Block::abandon_threads() {
    stacks_.give_back_all();
    for (auto& path : paths_) path.step(0, 0);
}

void Block::prepare_for_warps(const cpu::Job& job) {
    if (const size_t pages = job.scratch_bytes / sizeof(Page) + 1; pages > scratch_pages_)
        scratch_.reset(new Page[pages]), scratch_pages_ = pages;
    cursor_.scratch = scratch_[0].bytes;
    cursor_.dynamic_shared = static_cast<char*>(cpu::unchecked_runtime->dynamic_shared(nullptr));
    cursor_.variables = job.code->variables;
    cursor_.runtime = &cpu::unchecked_runtime;
    cursor_.services = &cpu::warp_services;
}

void Block::run_one() {
    started_ = 0;
    named_.begin_block();
    made_progress(), stuck_.count = 0, has_window_ = false;
    unsigned next = start_more;
    if (observer_) {
        observer_->block_began(cursor_.block);
    } else {
        cursor_.thread = {};
        team_->grid.run(team_->grid.closure, cursor_);
        if (started_ == 0) return;  // nobody waited
        next = after_run();
    }
    if (next == start_more) next = run_unstarted();
    if (next != all_done) cpu::ow_switch_fiber(&caller_, contexts_[next]);
}

void Block::run_fiber(void* block, void* stack_top) {
    Block& self = *static_cast<Block*>(block);
    unsigned next;
    stopping_if_thrown([&] { next = self.run_unstarted(); });
    self.stacks_.give_back(stack_top);
    cpu::Context finished;
    cpu::ow_switch_fiber(&finished, next == all_done ? self.caller_ : self.contexts_[next]);
}

// Starts new threads on this stack until `pick` wants something else.
inline unsigned Block::run_unstarted() {
    unsigned next;
    do {
        cursor_.thread = cpu::unrank(started_, cursor_.block_size);
        running_ = nobody;
        if (observer_) {  // a checked library runs one thread a call
            admit(started_);
            observer_->thread_began(running_);
        }
        team_->grid.run(team_->grid.closure, cursor_);
        if (observer_) observer_->thread_ended();
    } while ((next = after_run()) == start_more);
    return next;
}

inline unsigned Block::after_run() {
    if (running_ == nobody) {
        retire(started_, size_);
        started_ = size_;
    } else {
        warps_[running_ / 32].alive &= ~(1u << running_ % 32);
        --alive_;
    }
    return pick();
}

// Registers `thread` as started. The threads that the loop ran before it have returned.
void Block::admit(unsigned thread) {
    if (started_ == 0) {
        for (unsigned first = 0; first < size_; first += 32) {
            Warp& warp = warps_[first / 32];
            warp.alive = lowest_bits(size_ - first);
            warp.ready = warp.exchanging = warp.sleeping = 0;
        }
        alive_ = size_;
        at_barrier_ = at_grid_barrier_ = votes_ = warp_ = unvisited_ = 0;
    }
    retire(started_, thread);
    if (warp_ != thread / 32) unvisited_ |= 1u << warp_;
    warp_ = thread / 32;
    running_ = thread;
    started_ = thread + 1;
}

inline void Block::retire(unsigned first, unsigned last) {
    alive_ -= last - first;
    for (; first < last; first = (first | 31) + 1)
        warps_[first / 32].alive &= ~(lowest_bits(last - first) << first % 32);
}

inline unsigned Block::pick() {
    unsigned& ready = warps_[warp_].ready;
    return running_ = ready ? warp_ * 32 + take_highest(ready) : pick_elsewhere();
}

// An exchange is completed only once no lane of its warp can run, so all have read the one before.
unsigned Block::pick_elsewhere() {
    for (;;) {
        Warp& warp = warps_[warp_];
        if (warp.ready) return warp_ * 32 + take_highest(warp.ready);
        if (started_ < size_ && started_ / 32 == warp_) return start_more;
        if (warp.exchanging && complete_exchanges()) continue;
        if (unvisited_) {
            warp_ = take_highest(unvisited_);
        } else if (started_ < size_) {
            warp_ = started_ / 32;
        } else if (alive_ == 0) {
            return all_done;
        } else if (at_barrier_ == alive_) {
            open_barrier();
        } else if (!wake_sleepers()) {
            fail_deadlocked();
        }
    }
}

__attribute__((always_inline)) inline void Block::wait(unsigned thread) {
    const unsigned next = pick();
    if (next == start_more) {
        void* stack = stacks_.take();
        if (!stack) fail(thread, "there is no memory left for the stacks of a block's threads", {});
        cpu::ow_start_fiber(&contexts_[thread], stack, run_fiber, this);
    } else if (next != thread) {
        // The thread after that is most often the one below.
        const char* soon = static_cast<const char*>(contexts_[(next - 1) % 1024]);
        for (int line = 0; line < 3; ++line) __builtin_prefetch(soon + 64 * line);
        cpu::ow_switch_fiber(&contexts_[thread], contexts_[next]);
    }
    if (observer_) observer_->thread_resumed(thread);
}

int Block::barrier(unsigned thread, bool predicate, Place place) {
    if (thread >= started_) admit(thread);
    if (observer_) observer_->at_barrier(place);
    places_[thread] = place;
    ++at_barrier_;
    votes_ += predicate;
    wait(thread);
    return last_votes_;
}

// Being stuck for a few rounds is no deadlock: a thread may poll a barrier for a while and then move on.
bool Block::are_stuck(unsigned sleepers) {
    constexpr unsigned most_rounds = 4096;
    if (std::exchange(stuck_.count, 0) != sleepers) return stuck_rounds_ = 0, false;
    if (++stuck_rounds_ == most_rounds) fail(stuck_.thread, join("deadlock: ", stuck_.why), stuck_.place);
    return true;
}

cpu::SharedWindow& Block::shared_window() {
    if (!std::exchange(has_window_, true))
        window_.begin(cpu::unchecked_runtime->dynamic_shared(nullptr), team_->grid.shape.shared);
    return window_;
}

void Block::require_cooperative(unsigned thread, Place place) const {
    if (!team_->grid.shape.cooperative && team_->blocks > 1)
        fail(thread, "a barrier over the grid needs a cooperative launch: kernel.configure(cooperative=True)",
             place);
}

void Block::grid_barrier(unsigned thread, Place place) {
    require_cooperative(thread, place);
    if (thread >= started_) admit(thread);
    at_grid_barrier_ = thread + 1;
    barrier(thread, false, place);
}

void Block::meet_grid(unsigned thread, Place place) {
    require_cooperative(thread, place);
    if (!team_->meet(seat_))
        fail(thread, "deadlock: this barrier over the grid waits for a block that has ended", place);
}

// A GPU runs many blocks at once, and kernels that share out their work by hand count on that. CUDA does not
// promise it, so checked mode allows it only in the usual form: one block for each multiprocessor.
bool Block::may_wait_for_a_later_block() {
    constexpr int64_t patience_ns = 5'000'000;
    if (has_handed_over_ || team_->grid.shape.cooperative) return false;
    if (observer_)
        return observer_ == team_->observer && team_->blocks == multiprocessors && idle_rounds_ == 1024;
    if (idle_rounds_ == few_rounds) idle_since_ = cpu::now_ns();
    return idle_rounds_ > few_rounds && cpu::now_ns() - idle_since_ > patience_ns;
}

void Block::let_other_blocks_run() {
    ++idle_rounds_;
    if (may_wait_for_a_later_block() && cpu::hand_over(*team_, next_, last_))
        last_ = next_, has_handed_over_ = true;
    // A block that checked mode is rerunning must not let others see what it stores.
    if (observer_ ? observer_ == team_->observer : idle_rounds_ > few_rounds) team_->let_others_run(seat_);
    if (team_->has_failed()) cpu::stop({});
    cpu::interrupt::stop_if_asked();
}

void Block::open_barrier() {
    if (observer_) observer_->block_met();
    if (const unsigned after = std::exchange(at_grid_barrier_, 0)) meet_grid(after - 1, places_[after - 1]);
    last_votes_ = std::exchange(votes_, 0);
    at_barrier_ = 0;
    const unsigned warps = (size_ + 31) / 32;
    for (unsigned w = 0; w < warps; ++w) warps_[w].ready = warps_[w].alive;
    unvisited_ = lowest_bits(warps);
    warp_ = take_highest(unvisited_);
}

const Exchange* Block::exchange(unsigned thread, unsigned mask, uint64_t value, Place place) {
    if (thread >= started_) admit(thread);
    if (observer_) observer_->at_exchange(mask, place);
    Warp& warp = warps_[thread / 32];
    places_[thread] = place;
    warp.masks[thread % 32] = mask;
    warp.brought[thread % 32] = value;
    warp.exchanging |= 1u << thread % 32;
    wait(thread);
    return &warp.met;
}

// A warp operation completes when every live lane of its mask has arrived with the same mask.
bool Block::complete_exchanges() {
    Warp& warp = warps_[warp_];
    const auto release = [&](unsigned lanes) {
        for (unsigned lane = 0; lane < 32; ++lane)
            if (lanes >> lane & 1) warp.met.members[lane] = lanes;
        warp.ready |= lanes;
    };
    unsigned maskless = 0;
    for (unsigned left = warp.exchanging; left;) {
        const unsigned mask = warp.masks[lowest(left)];
        const unsigned lanes = left & lanes_where([&](unsigned lane) { return warp.masks[lane] == mask; });
        left &= ~lanes;
        if (mask == 0) {
            maskless = lanes;
        } else if (!(mask & warp.alive & ~lanes)) {
            release(lanes);
            if (observer_) observer_->warp_met(warp_, lanes);
        }
    }
    if (!warp.ready && maskless) release(hindmost(maskless));
    if (!warp.ready) return false;
    warp.exchanging &= ~warp.ready;
    std::copy_n(warp.brought, 32, warp.met.values);
    warp.met.nonzero = lanes_where([&](unsigned lane) { return warp.brought[lane] != 0; });
    return true;
}

// The lanes that are furthest behind in the kernel. They run first, so that they can catch up with the rest.
unsigned Block::hindmost(unsigned lanes) const {
    const cpu::Path* paths = paths_ + warp_ * 32;
    const Place* places = places_ + warp_ * 32;
    unsigned found = lanes & -lanes;
    for (unsigned left = lanes ^ found; left; left &= left - 1) {
        const unsigned lane = lowest(left), least = lowest(found);
        int order = paths[lane].compare(paths[least]);
        if (!order) order = places[lane].line - places[least].line;
        if (order < 0) found = 1u << lane;
        if (!order && places[lane].file == places[least].file) found |= 1u << lane;
    }
    return found;
}

void Block::yield(unsigned thread) {
    if (thread >= started_) admit(thread);
    if (observer_) observer_->at_yield();
    warps_[thread / 32].sleeping |= 1u << thread % 32;
    wait(thread);
}

bool Block::wake_sleepers() {
    unsigned sleepers = 0;
    for (unsigned w = 0; w * 32 < size_; ++w) {
        if ((warps_[w].ready = std::exchange(warps_[w].sleeping, 0))) unvisited_ |= 1u << w;
        sleepers += __builtin_popcount(warps_[w].ready);
    }
    if (!unvisited_) return false;
    if (!are_stuck(sleepers)) let_other_blocks_run();
    return true;
}

void Block::fail(unsigned thread, std::string what, Place place) const {
    cpu::stop({std::move(what), cpu::place_name(place),
               cpu::thread_name(cursor_.block, thread, cursor_.block_size)});
}

void Block::fail_deadlocked() const {
    unsigned w = 0;
    while (!warps_[w].exchanging) ++w;
    const Warp& warp = warps_[w];
    const unsigned lane = lowest(warp.exchanging), mask = warp.masks[lane];
    const unsigned here =
        warp.exchanging & lanes_where([&](unsigned other) { return warp.masks[other] == mask; });
    const unsigned missing = lowest(mask & warp.alive & ~here);
    fail(w * 32 + lane,
         cpu::deadlock(mask, missing, warp.exchanging >> missing & 1, places_[w * 32 + missing]),
         places_[w * 32 + lane]);
}

}  // namespace ow::emulate
