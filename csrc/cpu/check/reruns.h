// Finds results that depend on an undefined value: a shuffle's from a lane that is not there, or a local
// variable's before it is set.
//
// Correct kernels also read such values, and then discard them. So a block that read one is run again with
// other values, and is at fault only if global memory then differs. The real run uses zero.
#pragma once

#include <map>

#include "cpu/check/findings.h"
#include "cpu/check/progress.h"
#include "cpu/observer.h"

namespace ow::cpu {

class Reruns final : public Observer {
  public:
    // Where undefined values come from.
    struct Source {
        const char* name;
        emulate::Place place;
        bool is_lane;

        bool operator==(const Source& other) const {
            return name == other.name && place.line == other.place.line && place.file == other.place.file;
        }
    };

    Reruns(Findings& findings, Progress& progress) : findings_(findings), progress_(progress) {}

    // While the block runs again, its accesses go to `access` alone.
    bool are_running() const { return running_; }

    void grid_began(const emulate::Grid& grid) override;
    void block_began(emulate::Triple) override;
    void thread_began(unsigned) override { progress_.turn_began(); }
    void thread_resumed(unsigned) override { progress_.turn_began(); }
    void block_ended(const Repeat& repeat) override;

    // The bits of an undefined value. `describe()` gives the start of a finding about it.
    template <typename Describe>
    uint64_t value(const Source& source, Describe describe) {
        if (running_) return !only_ || *only_ == source ? fill_ : 0;
        if (is_due(source)) taken_.push_back({source, describe()});
        return 0;
    }

    // Before each access to watched memory.
    void note(Region& region, const char* address, size_t bytes, bool writes) {
        ++accesses_;
        if (!writes || !can_repeat_) return;
        const size_t offset = address - region.start;
        for (size_t line = offset / Region::line_bytes; line * Region::line_bytes < offset + bytes; ++line)
            if (std::exchange(region.saved_in(line), block_) != block_) save(region, line);
    }
    // The same during a rerun. `region` is the one whose slot the address lies in, if any.
    void access(Region* region, const char* address, size_t bytes, bool writes);
    void struct_stored(const char* address, size_t bytes) { structs_[address] = bytes; }
    // Before a step that could not be undone.
    void cannot_undo();
    void blocks_overlap() { is_alone_ = can_repeat_ = false; }
    // Ends a rerun that behaves differently from the real run.
    [[noreturn]] static void diverge(const char* what) { stop({what}); }

  private:
    struct Taken {
        Source source;
        Failure finding;
    };
    struct Record {
        Source source;
        uint32_t last_block;
        uint64_t blocks;  // of this grid that took a value from it
    };
    // Memory that the block stores to.
    struct Line {
        Region* region;
        char* start;
        size_t bytes;
        char before[Region::line_bytes], after[Region::line_bytes];
    };

    bool is_due(const Source& source);
    void save(Region& region, size_t line);
    bool may_be_padding(const char* address) const;
    const char* first_change(const Line& line) const;
    std::string effect_of(uint64_t fill, const Source* only, const Repeat& repeat);
    void judge(uint64_t fill, std::string effect, const Repeat& repeat);

    Findings& findings_;
    Progress& progress_;
    std::vector<Taken> taken_;
    std::vector<Record> records_;
    std::vector<Source> blamed_;
    std::vector<Line> lines_;
    std::map<const char*, size_t, std::greater<>> structs_;  // that this rerun stored whole, and their sizes
    uint32_t block_ = 0;                                     // counts through all grids
    uint64_t rank_ = 0, blocks_ = 0;                         // in this grid
    bool is_alone_ = false;                                  // no other block runs meanwhile
    bool can_repeat_ = false, running_ = false;
    uint64_t accesses_ = 0, most_accesses_ = 0;
    uint64_t fill_ = 0;
    const Source* only_ = nullptr;
};

}  // namespace ow::cpu
