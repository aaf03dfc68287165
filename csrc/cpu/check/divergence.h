// Finds divergent barriers: those that some threads of a block skip.
//
// Returning early is allowed. So a thread that ends without reaching a barrier is at fault only if it
// branched around it, that is, if its last access was in code that the waiting threads run after the barrier.
#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <unordered_map>
#include <vector>

#include "opweld/emulate/runtime.h"

namespace ow::cpu {

class Divergence {
  public:
    struct Waiter {
        unsigned thread;
        emulate::Place place;
    };

    void begin_block();
    void begin_thread(unsigned thread) { last_site_[thread] = 0; }
    void returned(unsigned thread) { last_site_[thread] = 0; }
    void end_thread(unsigned thread);

    // Returns a thread that waits at another barrier, if there is one.
    std::optional<Waiter> arrive(unsigned thread, emulate::Place place);
    void open_barrier();

    // Returns a thread that went round a barrier to get to this site, with that barrier, if there is one.
    const std::optional<Waiter>& pass(unsigned thread, unsigned site) {
        auto& [cached, record] = recent_[site % recent_.size()];
        if (cached != site) cached = site, record = &sites_[site];
        if (record->phase != phase_) record->phase = phase_, record->threads.reset();
        record->threads[thread] = true;
        last_site_[thread] = site;
        return record->skipper;
    }

  private:
    struct Site {
        uint64_t phase = 0;
        std::bitset<1024> threads;  // that came here in that phase
        std::optional<Waiter> skipper;
    };

    uint64_t phase_ = 0;
    std::optional<Waiter> first_;
    std::bitset<1024> waiting_;
    std::vector<unsigned> ended_;  // in this phase, not by a `return`
    std::vector<Site*> skipped_to_;
    unsigned last_site_[1024];
    std::unordered_map<unsigned, Site> sites_;
    std::array<std::pair<unsigned, Site*>, 512> recent_{};
};

}  // namespace ow::cpu
