#include "core/choices.h"

#include <algorithm>

namespace ow {
namespace {

constexpr size_t most = 4096;

uint64_t hash_of(const int64_t* key, const int64_t* end) {
    uint64_t hash = 0;
    for (; key != end; ++key) hash = hash * 1000003 + *key;
    return hash;
}

}  // namespace

bool Choices::find(const int64_t* key, const int64_t* end, Value* values) {
    const uint64_t hash = hash_of(key, end);
    const std::lock_guard lock(mutex_);
    for (auto found = kept_.find(hash); found != kept_.end() && found->first == hash; ++found) {
        if (!std::equal(key, end, found->second.key.begin())) continue;
        for (const int64_t value : found->second.values) *values++ = Value::of(value);
        return true;
    }
    return false;
}

void Choices::add(const int64_t* key, const int64_t* end, std::vector<int64_t> values) {
    const std::lock_guard lock(mutex_);
    if (kept_.size() == most) kept_.clear();
    kept_.emplace(hash_of(key, end), Kept{{key, end}, std::move(values)});
}

}  // namespace ow
