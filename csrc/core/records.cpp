#include "core/records.h"

#include <algorithm>

namespace ow {

Records::Found Records::find(const Key& key) {
    const std::lock_guard lock(mutex_);
    if (Kept* kept = look_up(key)) {
        kept->last_use = ++uses_;
        return {kept->record, false};
    }
    Missed& missed = missed_[key.hash >> 56];
    if (missed.hash != key.hash || missed.times == often) missed = {key.hash, 0};
    return {nullptr, ++missed.times == often || spent_until_ <= Clock::now()};
}

void Records::add(const Key& key, std::shared_ptr<const Record> record) {
    const std::lock_guard lock(mutex_);
    if (look_up(key)) return;  // another thread was quicker
    const Clock::time_point now = Clock::now();
    if (spent_until_ <= now) spent_until_ = std::max(spent_until_, now - (burst - 1) * interval) + interval;
    const auto is_older = [](const auto& a, const auto& b) { return a.second.last_use < b.second.last_use; };
    if (kept_.size() == most) kept_.erase(std::min_element(kept_.begin(), kept_.end(), is_older));
    kept_.emplace(key.hash, Kept{{key.words, key.words + key.count}, key.more, std::move(record), ++uses_});
}

Records::Kept* Records::look_up(const Key& key) {
    for (auto found = kept_.find(key.hash); found != kept_.end() && found->first == key.hash; ++found) {
        Kept& kept = found->second;
        if (std::equal(kept.key.begin(), kept.key.end(), key.words, key.words + key.count) &&
            kept.more == key.more)
            return &kept;
    }
    return nullptr;
}

}  // namespace ow
