// Counts what the launches of a profiled library would cost a GPU.
//
// The threads of a block run one after another, and each records a trace of its basic blocks and accesses. At
// a barrier, or when a warp has ended, its 32 traces are replayed in lockstep, as a GPU would have run them.
// A block whose threads are traced is said to be followed.
#pragma once

#include <memory>

#include "cpu/check/staging.h"
#include "cpu/observer.h"
#include "cpu/profile/flow.h"
#include "cpu/profile/memory.h"
#include "cpu/profile/request.h"
#include "cpu/profile/sample.h"
#include "cpu/profile/widening.h"

namespace ow::cpu {

// The totals of one instruction over the whole grid. If `use` is none, it is the start of a basic block.
struct Counts {
    size_t code;  // a return address, as an offset in the library
    Use use;
    bool is_shared;
    unsigned bytes;
    double requests, lanes, units, least;
    double conflicts;  // in shared memory, once narrow accesses have been widened
    // The rest describe the request that wasted most.
    unsigned excess;
    int64_t stride;
    std::string memory;   // its name, if that is known
    size_t memory_bytes;  // of a tensor
};

struct GridProfile {
    std::string library, kernel;
    emulate::Shape shape;
    uint64_t followed;  // how many blocks were traced
    bool is_cut;        // some traces were truncated
    bool has_skipped;   // some blocks were not run
    bool has_stalled;   // a block waited for one of those
    std::vector<Counts> counts;
};

// The launches from one call of `begin` to one of `end`. There is one at a time.
class Profiler final : public Observer {
  public:
    // With `runs_all` it also runs the blocks that it does not follow, for a while, as a later kernel or a
    // waiting block may need their work.
    static void begin(bool runs_all);
    static std::vector<GridProfile> end();
    static inline Profiler* active;

    // Makes a library's runtime report to the active one.
    static void connect(emulate::Runtime& runtime);

    // Whether any block was skipped, which leaves memory incomplete.
    bool has_skipped() const { return has_skipped_; }

    // The copies that the call runs on, if it has any.
    const Staging* arguments = nullptr;

    void grid_began(const emulate::Grid& grid) override;
    void grid_ended(std::optional<Failure>& failure) override;
    Blocks blocks_from(uint64_t first, uint64_t count) override;
    void seat_taken(unsigned seat) override;
    void block_began(emulate::Triple index) override;
    void block_ended(const Repeat&) override;
    void thread_began(unsigned thread) override;
    void thread_resumed(unsigned thread) override;
    void thread_ended() override;
    void at_yield() override;
    void block_met() override;

  private:
    struct Event {
        const char* address;
        uint32_t node;
        Use use;
        uint8_t bytes;
        bool is_atomic_load, is_dropped;
    };
    struct Frame {
        const void* address;
        uint32_t caller;
    };
    struct Thread {
        std::vector<Event> trace;
        std::vector<Frame> frames;
        uint32_t node, played;  // where it is, and where it was at the start of its trace
        const char* stack_top;
    };
    struct Seat {
        std::vector<Thread> threads;
        unsigned alive[32];  // in each warp
        uint64_t weight;     // zero unless its block is followed
        Span thread_locals;
    };

    explicit Profiler(bool runs_all);

    static void step();
    void access(const char* address, size_t bytes, emulate::Access access, const void* code);
    bool is_local(const char* address);
    void record(const void* code, Event event);
    void follow(bool on);
    void check_time() const;
    void play(unsigned warp);
    void play_all();
    void count(uint32_t node, const Request& request, bool is_shared);
    void count_conflicts(const Request& request, Widening::Part part);

    const bool runs_all_;
    const int64_t started_ns_;
    bool has_skipped_ = false;
    std::vector<GridProfile> grids_;

    // The state of the current grid.
    ProfiledLibrary* library_ = nullptr;
    Span closure_;
    bool follows_all_;
    Sample sample_{1};
    Flow flow_;
    Widening widening_;
    std::vector<Counts> counts_;  // two for each place: in global memory and in shared
    std::vector<std::unique_ptr<Seat>> seats_;
    Seat* seat_ = nullptr;
    Thread* thread_ = nullptr;  // null unless it is followed
    unsigned running_;
    uint64_t covered_, events_, unplayed_, idle_yields_;
};

}  // namespace ow::cpu
