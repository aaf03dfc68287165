// One op's records, and whether another is worth making.
//
// Recording costs about thirty plain calls, and is wasted on shapes that never come again. So new keys are
// rate-limited, which keeps recording under a hundredth of the time. Past the limit, a key is recorded once
// it has come so often that replays would have paid for the record.
#pragma once

#include <array>
#include <chrono>

#include "core/record.h"

namespace ow {

class Records {
  public:
    static constexpr size_t most = 256;

    struct Found {
        std::shared_ptr<const Record> record;  // null if the host side has to run
        bool should_record;
    };

    Found find(const Key& key);
    // Null says that this key is never to be recorded. When it is full, the least recently used goes.
    void add(const Key& key, std::shared_ptr<const Record> record);

  private:
    using Clock = std::chrono::steady_clock;
    // The limit is one record in each interval, with bursts of up to `burst`.
    static constexpr std::chrono::milliseconds interval{100};
    static constexpr int burst = 32, often = 32;

    struct Kept {
        std::vector<int64_t> key, more;
        std::shared_ptr<const Record> record;
        uint64_t last_use;
    };

    // A key that was not recorded.
    struct Missed {
        uint64_t hash;
        int times;
    };

    Kept* look_up(const Key& key);

    std::mutex mutex_;
    std::unordered_multimap<uint64_t, Kept> kept_;
    uint64_t uses_ = 0;
    Clock::time_point spent_until_ = Clock::time_point::min();
    std::array<Missed, 256> missed_{};  // by hash
};

}  // namespace ow
