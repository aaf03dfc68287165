// The tuned values that an op's owner has chosen, so that it is asked only once for calls that are alike.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "core/expression.h"

namespace ow {

// Incremented to invalidate earlier choices. It is part of the key of each choice and each record.
inline std::atomic<int64_t> choices_generation{0};

class Choices {
  public:
    // If there is a choice for the key, writes its values from `values` on.
    bool find(const int64_t* key, const int64_t* end, Value* values);
    void add(const int64_t* key, const int64_t* end, std::vector<int64_t> values);

  private:
    struct Kept {
        std::vector<int64_t> key, values;
    };
    std::mutex mutex_;
    std::unordered_multimap<uint64_t, Kept> kept_;
};

}  // namespace ow
