// Gives a checked call its own copies of the tensors, in the arena, and copies back what it may have written.
#pragma once

#include <map>
#include <vector>

#include "core/kernel.h"
#include "cpu/check/findings.h"

namespace ow::cpu {

class Staging {
  public:
    // Points the call's parameters at the copies.
    Staging(const Kernel& kernel, const Call& call);
    Staging() = default;

    // Null past the last.
    Region* region(size_t index) const { return index < copies_.size() ? &copies_[index]->region : nullptr; }
    // The one that an address in this slot is nearest to; null for a slot that this call does not use.
    Region* region_at(size_t slot, const void* address) const {
        return spacing_ ? nearest(slot, address) : region(slot);
    }

    // The arguments whose pointer is null, as an error lists them.
    std::string null_arguments;

    void find_unwritten(Findings& findings) const;
    void copy_back() const;

  private:
    struct Piece;
    struct Copy {
        Region region;
        char* original;
        std::vector<int64_t> sizes;  // of a result
        bool is_scratch;             // a result that need not be written
        int device;
        ~Copy();
    };

    void add_list(const std::string& name, const Argument& list, abi::Parameter parameter, char** slot,
                  std::vector<Piece>& pieces) const;
    void add_tables(const std::string& name, char** slot);
    Region* nearest(size_t slot, const void* address) const;
    void add(const std::vector<Piece>& overlapping);

    size_t spacing_ = 0;  // between the copies that share a slot; 0 if each has its own
    std::vector<std::unique_ptr<Copy>> copies_;
};

// For a Python host side, which launches through a module: memory that this thread's checked launches may
// only read, whatever their parameters' types say.
struct Protected {
    std::string name;
    const char *start, *end;
};
std::vector<Protected>& protected_inputs();

// The storages, by address, for which pytorch/unwritten.py tracks which bytes have been written. This
// thread's checked launches update those marks.
struct Marks {
    uint8_t* marks;
    size_t bytes;
};
using UnwrittenStorages = std::map<const char*, Marks, std::greater<>>;
UnwrittenStorages& unwritten_storages();

}  // namespace ow::cpu
