#include "cpu/check/order.h"

#include <algorithm>

#include "cpu/block.h"

namespace ow::cpu {

uint32_t Order::tick() {
    if (now_ == UINT32_MAX) stop({"the launch is too long for checked mode; check a smaller input"});
    return ++now_;
}

void Order::begin_grid(emulate::Triple block_size) {
    block_size_ = block_size;
    seats_.clear(), turns_.clear(), fences_.clear();
    meet_all();
    take_seat(0);
}

void Order::take_seat(unsigned seat) {
    const unsigned threads = (block_size_.x * block_size_.y * block_size_.z + 31) & -32;
    while (seats_.size() <= seat)
        seats_.emplace_back(
            new Seat{{}, 0, 0, 0, std::vector<uint32_t>(threads), std::vector<Times>(threads)});
    seat_ = seats_[seat].get();
    turns_.push_back({tick(), seat_->start, seat_->block});
}

void Order::begin_block(emulate::Triple index) {
    seat_->block = index;
    seat_->start = seat_->met = tick();
    seat_->all_acquired = 0;
    std::fill(seat_->acquired.begin(), seat_->acquired.end(), 0);
    turns_.push_back({now_, now_, index});
}

void Order::meet_block() {
    seat_->met = tick();
    if (!fences_.empty())
        seat_->all_acquired = *std::max_element(seat_->acquired.begin(), seat_->acquired.end());
}

// Whatever was ordered before one of these lanes is now ordered before all of them.
void Order::meet_warp(unsigned warp, unsigned lanes) {
    Times known{};
    uint32_t acquired = 0;
    tick();
    for (unsigned left = lanes; left; left &= left - 1) {
        const unsigned lane = __builtin_ctz(left), thread = warp * 32 + lane;
        acquired = std::max(acquired, seat_->acquired[thread]);
        for (unsigned other = 0; lanes != ~0u && other < 32; ++other)
            known[other] = std::max(known[other], seat_->lanes_met[thread][other]);
        known[lane] = now_;
    }
    for (unsigned left = lanes; left; left &= left - 1) {
        const unsigned thread = warp * 32 + __builtin_ctz(left);
        seat_->lanes_met[thread] = known;
        seat_->acquired[thread] = acquired;
    }
}

void Order::fence(bool whole_device) {
    fences_[seat_->start].push_back(
        {tick(), seat_->met, seat_->lanes_met[thread_][thread_ % 32], thread_, whole_device});
}

const Order::Turn& Order::turn_of(Stamp stamp) const {
    const auto is_later = [](uint32_t time, const Turn& turn) { return time < turn.time; };
    return std::upper_bound(turns_.begin() + 1, turns_.end(), stamp.time, is_later)[-1];
}

bool Order::was_published(Stamp earlier, bool neighbour) const {
    const uint32_t acquired = std::max(seat_->acquired[thread_], seat_->all_acquired);
    const auto found = acquired > earlier.time ? fences_.find(turn_of(earlier).start) : fences_.end();
    if (found == fences_.end()) return false;
    const std::vector<Fence>& fences = found->second;
    const auto is_later = [](uint32_t time, const Fence& fence) { return time < fence.time; };
    for (auto fence = std::upper_bound(fences.begin(), fences.end(), earlier.time, is_later);
         fence != fences.end() && fence->time <= acquired; ++fence) {
        const bool covers = fence->thread == earlier.thread || earlier.time < fence->block_met ||
                            (fence->thread / 32 == earlier.thread / 32u && earlier.time < fence->warp_met);
        if (covers && (neighbour || fence->whole_device)) return true;
    }
    return false;
}

std::string Order::who(Stamp stamp) const {
    return thread_name(turn_of(stamp).block, stamp.thread, block_size_);
}

}  // namespace ow::cpu
