// A piece of memory that checked mode watches, and its history of accesses.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

namespace ow::cpu {

// One access. The time says which block made it; zero is none.
struct Stamp {
    uint32_t time;
    uint32_t thread : 10;
    uint32_t atomic : 1;
    uint32_t site : 21;  // the instruction's offset in its library, in units of 4 bytes
};

// The latest access of each kind, and an earlier one that was not ordered before it. The third write is
// the last plain one, once atomics have come after it.
struct Cell {
    Stamp writes[3], reads[2];
};

// What memory holds until it is written. pytorch/unwritten.py has it too.
constexpr unsigned char unwritten_byte = 0xfb;

class Region {
  public:
    enum class Kind { read_only, writable, result, shared };

    // The memory space that it would be in with a GPU. `unknown` becomes `device` once a kernel uses it.
    enum class Space { unknown, device, host, either };
    struct Use {
        const char* address;
        unsigned site;
        bool writes;
    };
    static constexpr size_t line_bytes = 64;

    Region(Kind kind, std::string name, char* start, size_t bytes, size_t element_bytes);

    bool holds(const char* address, size_t count) const {
        return size_t(address - start) <= bytes && count <= bytes - (address - start);
    }

    // The cells that cover these bytes exactly. A finer access than any before splits every cell.
    std::pair<Cell*, Cell*> cells(size_t offset, size_t count) {
        if (!cells_ || ((offset | count) & ((size_t(1) << cell_bits_) - 1))) refine(offset | count);
        return {&cells_[offset >> cell_bits_], &cells_[(offset + count) >> cell_bits_]};
    }

    // The latest store to this address by a kernel. Its time is zero if there is none.
    Stamp last_store(const char* address) const {
        return cells_ ? cells_[(address - start) >> cell_bits_].writes[0] : Stamp{};
    }

    // For Reruns: the block in which this line was last saved.
    uint32_t& saved_in(size_t line) {
        if (saved_in_.empty()) saved_in_.resize(bytes / line_bytes + 1);
        return saved_in_[line];
    }

    void forget_history() { cells_.reset(), saved_in_ = {}, host_use = {}, is_used_by_kernel = false; }

    void start_unwritten();
    void set_written(const char* address, size_t count) {
        if (unwritten) std::memset(unwritten + (address - start), 0, count);
    }
    // Whether none of these bytes was stored to. Code that is not instrumented does not say when it stores,
    // so their value counts too.
    bool is_unwritten(const char* address, size_t count) const {
        for (size_t at = address - start; unwritten && count; ++at, --count)
            if (!unwritten[at] || uint8_t(start[at]) != unwritten_byte) return false;
        return unwritten;
    }

    // The first of these bytes that lies between a strided tensor's elements, or null.
    const char* gap_among(const char* address, size_t count) const {
        for (; !gaps.empty() && count; ++address, --count)
            if (gaps[address - start]) return address;
        return nullptr;
    }

    // "element 3 of 'x'"
    std::string name_at(const char* address) const;
    // "8 elements"
    std::string size_name() const;

    const Kind kind;
    const std::string name;
    char* const start;
    const size_t bytes, element_bytes;
    std::string note;  // why it is read-only, or what to do about reading it unwritten
    // For each byte, whether nobody has written it; null if all count as written. Python may own it.
    uint8_t* unwritten = nullptr;
    std::vector<bool> gaps;  // for each byte; empty if none is watched

    Space space = Space::either;
    Use host_use = {};  // the first in this call
    bool is_used_by_kernel = false;

  private:
    void refine(size_t multiple);

    struct Free {
        void operator()(Cell* cells) const { std::free(cells); }
    };
    std::vector<uint8_t> own_unwritten_;
    std::vector<uint32_t> saved_in_;
    std::unique_ptr<Cell[], Free> cells_;
    unsigned cell_bits_ = 4;
};

}  // namespace ow::cpu
