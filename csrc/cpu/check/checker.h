// Checked mode: judges each access of one call into a checked library. There is one at a time.
#pragma once

#include <map>
#include <set>

#include "cpu/check/async_copies.h"
#include "cpu/check/divergence.h"
#include "cpu/check/memory_spaces.h"
#include "cpu/check/order.h"
#include "cpu/check/reruns.h"
#include "cpu/check/shared_addresses.h"

namespace ow::cpu {

// A library's state across calls. Its threads cache the addresses of its variables, so each keeps its slot.
struct CheckedLibrary {
    struct Variable {
        const void* key;
        std::string name;
        size_t bytes, element_bytes;
        void* value = nullptr;  // of a __device__ variable, between calls; null for a shared one
    };

    explicit CheckedLibrary(void* handle);

    void* const handle;
    const char* base = nullptr;  // where it is loaded
    size_t thread_local_bytes = 0;
    std::vector<Variable> variables;
    std::string dynamic_name = "dynamic shared memory";
};

class Checker final : public Observer {
  public:
    // It must lie on the stack, above the call into the library.
    Checker(CheckedLibrary& library, const Staging& arguments, Findings& findings);
    Checker(const Checker&) = delete;
    ~Checker();

    // The one that is alive, if any.
    static Checker* active;
    // See `watched` in emulate::Runtime.
    static inline size_t watched[4];

    // These implement the functions of emulate::Runtime that have the same names.
    bool access(const char* address, size_t bytes, emulate::Access access, const void* code);
    void event(emulate::Event event, const char* address, int64_t a, int64_t b, const void* code);
    void* static_shared(const void* key, size_t bytes, size_t element_bytes, const char* name);
    void* dynamic_shared(const char* name);
    unsigned shared_address(const void* pointer);
    void* shared_pointer(unsigned address) const;
    void* device_variable(void* value, size_t bytes, size_t element_bytes, const char* name);
    void* outside(const void* data, int dimension, int64_t index, int64_t size);
    uint64_t undefined(const char* name, unsigned lane, emulate::Place place);
    bool is_repeating() const { return reruns_.are_running(); }

    MemorySpaces& spaces() { return spaces_; }

    // Copies the call's changes to __device__ variables back to the library.
    void keep_variables() const;

    // Adds what is known about a crash.
    void explain(Failure& failure) const;

    void grid_began(const emulate::Grid& grid) override;
    void grid_met() override { order_.meet_all(); }
    void grid_ended(std::optional<Failure>& failure) override;
    void seat_taken(unsigned seat) override;
    void block_began(emulate::Triple index) override;
    void block_ended(const Repeat& repeat) override { reruns_.block_ended(repeat); }
    void thread_began(unsigned thread) override;
    void thread_resumed(unsigned thread) override;
    void thread_ended() override;
    void at_barrier(emulate::Place place) override;
    void at_exchange(unsigned mask, emulate::Place place) override;
    void at_yield() override;
    void block_met() override;
    void warp_met(unsigned warp, unsigned lanes) override;

  private:
    // Bytes of a ragged argument that a thread has asked for.
    struct Row {
        const Region* region;
        size_t start, end;
    };
    struct Thread {
        std::vector<Row> rows;
        Progress::Thread progress;
        // Its latest warp operation.
        const char* operation;
        unsigned mask;
        emulate::Place place;
        bool needs_whole_warp;
        bool is_copying;  // asynchronously
    };
    struct Seat {
        std::vector<std::unique_ptr<Region>> shared;  // by slot, from the dynamic one on
        size_t static_bytes = 0;                      // of those that it has touched
        Divergence divergence;
        AsyncCopies copies;
        SharedAddresses addresses;
        std::vector<Thread> threads;
        std::bitset<1024> fenced;        // threads that have written nothing since a fence
        std::bitset<1024> block_scoped;  // threads that are in an atomicAdd_block or its like
    };
    // The access that is being judged.
    struct Touch {
        Region* region;
        const char* address;
        size_t bytes;
        bool writes;
        Stamp stamp;
    };
    // A store over another thread's. It is a race only if it turns out to change the value.
    struct Overwrite {
        Touch touch;
        Stamp earlier;
        std::string before;
    };

    Thread& running() { return seat_->threads[order_.thread()]; }
    Region* region_at(const void* address);
    void* watch_variable(size_t index);
    char* shared_origin(unsigned slot) const;
    unsigned site_of(const void* code) const;
    Failure finding(Stamp stamp, std::string what) const;

    void check_unwatched(const char* address, bool writes, const void* code);
    void check_divergence(const Touch& touch);
    void refuse_host_memory(const std::string& name, Stamp stamp, bool writes);
    [[noreturn]] void refuse_stray(const Touch& touch) const;
    void check_shared_size(const Touch& touch) const;
    void check_progress(const Touch& touch, bool is_atomic);
    void check_async_copies(const Touch& touch);
    void check_rows(const Touch& touch);
    void refuse_unwritten(const Touch& touch);
    void add_race(const Touch& touch, Stamp earlier, bool earlier_wrote);
    void check_order(const Touch& touch, Cell& cell);
    void conflict(const Touch& touch, Stamp earlier, bool earlier_wrote);
    void remember(Stamp* stamps, Stamp stamp) const;
    void settle_store();
    void settle_index();
    Failure race(const Touch& touch, Stamp earlier, bool earlier_wrote) const;
    bool copy_event(emulate::Event event, const char* address, int64_t a, Stamp stamp);
    bool memory_event(emulate::Event event, const char* address, int64_t a);

    CheckedLibrary& library_;
    const Staging& arguments_;
    Findings& findings_;
    Order order_;
    Progress progress_;
    MemorySpaces spaces_;
    Reruns reruns_;
    std::vector<std::unique_ptr<Seat>> seats_;
    Seat* seat_;
    std::vector<std::unique_ptr<Region>> device_variables_;  // in the library's order; null for shared ones
    unsigned seat_index_;
    bool in_grid_ = false;
    size_t dynamic_bytes_ = 0;
    unsigned threads_ = 1;

    std::optional<Overwrite> overwrite_;
    // A plain read just before an atomic on the same address, as in a compare-and-swap loop, is no race.
    // Its site may show that only later, so reads that race with atomics wait for the end of the grid.
    struct Read {
        const char* address;
        unsigned site;
    } last_reads_[4] = {};
    unsigned reads_ = 0;
    std::set<unsigned> peeking_sites_;
    struct Suspect {
        Findings::Key key;
        Failure failure;
    };
    std::map<unsigned, Suspect> suspects_;
    // Reported only when the grid ends: it is often a symptom of a missing barrier, and the race says more.
    std::optional<Failure> unwritten_read_;
    // Reported at the thread's next access, which can name the array if it is out of bounds too.
    std::optional<Failure> bad_index_;

    // Maps the site of each finished asynchronous copy to the site of its wait.
    std::map<unsigned, unsigned> waits_;

    std::vector<std::string> outside_;
    size_t outside_count_ = 0;
};

}  // namespace ow::cpu
