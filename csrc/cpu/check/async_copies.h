// The asynchronous copies of one block that nobody has waited for yet.
#pragma once

#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cpu/check/region.h"

namespace ow::cpu {

class AsyncCopies {
  public:
    struct Copy {
        const char* address;
        size_t bytes;
        Stamp stamp;
        uint64_t number;
        uint64_t group;  // how many its thread had committed before
    };

    void begin_block(unsigned threads) {
        if (count_ || threads_.size() != threads) *this = {}, threads_.resize(threads);
    }

    void begin(const char* address, size_t bytes, Stamp stamp) {
        Thread& thread = threads_[stamp.thread];
        thread.copies.push_back({address, bytes, stamp, ++count_, thread.groups});
        each_word(address, bytes, [&](size_t word) { words_[word] = thread.copies.back(); });
    }

    void commit(unsigned thread) { ++threads_[thread].groups; }

    // Ends the thread's committed groups, except the `newest_left` newest, and returns their copies.
    std::vector<Copy> await(unsigned thread, uint64_t newest_left) {
        auto& [copies, groups] = threads_[thread];
        const uint64_t committed = groups;
        const auto is_left = [&](const Copy& copy) { return copy.group + newest_left >= committed; };
        const auto left = std::find_if(copies.begin(), copies.end(), is_left);
        std::vector<Copy> ended(copies.begin(), left);
        copies.erase(copies.begin(), left);
        for (const Copy& copy : ended) end(copy);
        return ended;
    }

    // Makes the thread's copies, or only its last, end with the mbarrier's current phase.
    void tie(unsigned thread, const char* barrier, bool only_last) {
        std::vector<Copy>& copies = threads_[thread].copies;
        const auto first = only_last && !copies.empty() ? copies.end() - 1 : copies.begin();
        std::vector<Copy>& tied = tied_[barrier + phase_of(barrier)];
        tied.insert(tied.end(), first, copies.end());
        copies.erase(first, copies.end());
    }

    // A thread has seen that the barrier's last phase is over.
    void pass(const char* barrier) {
        for (const Copy& copy : std::exchange(tied_[barrier + !phase_of(barrier)], {})) end(copy);
    }

    // A pending copy into any of these bytes, or null.
    const Copy* into(const char* address, size_t bytes) const {
        const Copy* found = nullptr;
        if (words_.empty()) return nullptr;
        each_word(address, bytes, [&](size_t word) {
            if (const auto at = words_.find(word); at != words_.end()) found = &at->second;
        });
        return found;
    }

  private:
    struct Thread {
        std::vector<Copy> copies;
        uint64_t groups = 0;
    };

    // As emulate/ptx/asynchronous.h keeps it.
    static int phase_of(const char* barrier) { return *barrier & 1; }

    template <typename Visit>
    static void each_word(const char* address, size_t bytes, Visit visit) {
        for (size_t word = size_t(address) / 4; word * 4 < size_t(address) + bytes; ++word) visit(word);
    }

    // A later copy by the same thread stays in flight.
    void end(const Copy& copy) {
        each_word(copy.address, copy.bytes, [&](size_t word) {
            const auto at = words_.find(word);
            if (at == words_.end()) return;
            if (at->second.number == copy.number || at->second.stamp.thread != copy.stamp.thread)
                words_.erase(at);
        });
    }

    uint64_t count_ = 0;
    std::vector<Thread> threads_;
    std::unordered_map<size_t, Copy> words_;
    std::unordered_map<const char*, std::vector<Copy>> tied_;  // by a barrier's address plus a phase
};

}  // namespace ow::cpu
