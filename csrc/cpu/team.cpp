#include "cpu/team.h"

#include <cstring>

namespace ow::cpu {

Team::Team(const Job& grid, Observer* observer)
    : grid(grid),
      observer(observer),
      blocks(uint64_t(grid.shape.grid.x) * grid.shape.grid.y * grid.shape.grid.z),
      next(blocks) {
    if (grid.shape.cooperative) changed_.emplace();
}

void Team::fail(Failure&& first) {
    const std::lock_guard lock(mutex_);
    if (!failed_.exchange(true)) failure = std::move(first);
    if (changed_) changed_->notify_all();
}

void Team::take_turn(std::unique_lock<std::mutex>& lock, unsigned seat) {
    if (!observer) return;
    changed_->wait(lock, [this, ticket = tickets_++] { return turn_ == ticket; });
    observer->seat_taken(seat);
}

void Team::end_turn() {
    ++turn_;
    changed_->notify_all();
}

void Team::enter(unsigned seat) {
    std::unique_lock lock(mutex_);
    take_turn(lock, seat);
}

void Team::leave() {
    const std::lock_guard lock(mutex_);
    ++left_;
    end_turn();
}

void Team::let_others_run(unsigned seat) {
    if (!observer || !changed_) return std::this_thread::yield();
    std::unique_lock lock(mutex_);
    end_turn();
    take_turn(lock, seat);
}

bool Team::meet(unsigned seat) {
    std::unique_lock lock(mutex_);
    const uint64_t meeting = meetings_;
    if (++arrived_ == blocks) {
        arrived_ = 0, ++meetings_;
        if (observer) observer->grid_met();
    }
    if (!changed_) return true;  // a launch of one block
    end_turn();
    changed_->wait(lock, [&] { return meetings_ != meeting || left_ || has_failed(); });
    const bool met = meetings_ != meeting;
    take_turn(lock, seat);
    return met && !has_failed();
}

bool Team::add_thread(std::function<void(unsigned seat)> work) {
    const std::lock_guard lock(mutex_);
    if (working_ == max_resident_blocks) return false;
    if (!changed_) changed_.emplace(), tickets_ = 1;  // the caller has the first turn
    try {
        added_.emplace_back([this, work = std::move(work), seat = unsigned(added_.size() + 1)] {
            enter(seat);
            work(seat);
            leave();
            --working_;
        });
    } catch (const std::system_error&) {
        return false;
    }
    return ++working_;
}

// An added thread may add more, so the list can grow while it is being joined.
void Team::join_added_threads() {
    if (!changed_) return;
    leave();
    for (std::unique_lock lock(mutex_); joined_ < added_.size(); lock.lock()) {
        std::thread thread = std::move(added_[joined_++]);
        lock.unlock();
        thread.join();
    }
}

bool Team::add_child(const Job& grid) {
    const std::lock_guard lock(mutex_);
    if (children.size() == max_pending_launches) return false;
    auto closure = std::make_unique<Child::Line[]>(grid.closure_bytes / sizeof(Child::Line) + 1);
    std::memcpy(closure.get(), grid.closure, grid.closure_bytes);
    Child& child = children.emplace_back(Child{grid, std::move(closure)});
    child.grid.closure = child.closure.get();
    return true;
}

}  // namespace ow::cpu
