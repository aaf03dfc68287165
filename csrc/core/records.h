// One op's records, and whether another is worth making.
//
// Recording costs several plain calls, and is wasted on shapes that never come again. So each record is paid
// for with credit, which replays earn back. Without credit, a key is recorded once it has come so often that
// replays would have paid for the record.
#pragma once

#include <array>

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
    static constexpr int price = 32, often = 16, most_credit = 64 * price;  // in replays

    struct Kept {
        std::vector<int64_t> key;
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
    int credit_ = most_credit;
    std::array<Missed, 256> missed_{};  // by hash
};

}  // namespace ow
