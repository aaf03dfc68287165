#include "core/plan.h"

#include <algorithm>

namespace ow {

const Variant& Plan::variant(int device, const Value* slots) {
    int64_t wanted[2 + max_slots];
    wanted[0] = device;
    wanted[1] = mode_key();
    int64_t* end = wanted + 2;
    for (const Expression& name : key) *end++ = slots[name.slot()].integer;
    uint64_t hash = 0;
    for (const int64_t* word = wanted; word != end; ++word) hash = hash * 1000003 + *word;
    {
        const std::lock_guard lock(mutex_);
        for (auto known = variants_.find(hash); known != variants_.end() && known->first == hash; ++known)
            if (std::equal(wanted, end, known->second.key.begin())) return known->second.variant;
    }

    // The lock is not held across the build: that would stall other variants, and the owner has locks too.
    Known built{{wanted, end}};
    built.variant = owner->build(built.key);
    const std::lock_guard lock(mutex_);
    return variants_.emplace(hash, std::move(built))->second.variant;
}

}  // namespace ow
