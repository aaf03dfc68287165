#include "cpu/check/divergence.h"

#include <cstring>

namespace ow::cpu {

void Divergence::begin_block() {
    ++phase_;
    ended_.clear();
    for (Site* site : skipped_to_) site->skipper.reset();
    skipped_to_.clear();
}

void Divergence::end_thread(unsigned thread) {
    if (last_site_[thread]) ended_.push_back(thread);
}

std::optional<Divergence::Waiter> Divergence::arrive(unsigned thread, emulate::Place place) {
    waiting_[thread] = true;
    last_site_[thread] = 0;
    if (!first_) first_ = {thread, place};
    const emulate::Place first = first_->place;
    const bool same =
        first.line == place.line && (first.file == place.file || !std::strcmp(first.file, place.file));
    return same ? std::nullopt : first_;
}

void Divergence::open_barrier() {
    for (const unsigned thread : ended_) {
        Site& site = sites_[last_site_[thread]];
        if (site.skipper || (site.threads & waiting_).any()) continue;
        site.skipper = {thread, first_->place};
        skipped_to_.push_back(&site);
    }
    ++phase_;
    ended_.clear();
    first_.reset();
    waiting_.reset();
}

}  // namespace ow::cpu
