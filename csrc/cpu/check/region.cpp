#include "cpu/check/region.h"

#include <algorithm>

#include "core/error.h"
#include "cpu/guard.h"

namespace ow::cpu {

Region::Region(Kind kind, std::string name, char* start, size_t bytes, size_t element_bytes)
    : kind(kind), name(std::move(name)), start(start), bytes(bytes), element_bytes(element_bytes) {}

void Region::refine(size_t multiple) {
    const unsigned bits = __builtin_ctzll(multiple | size_t(1) << cell_bits_);
    const size_t count = (bytes >> bits) + 1;
    std::unique_ptr<Cell[], Free> finer(static_cast<Cell*>(std::calloc(count, sizeof(Cell))));
    if (!finer)
        stop({join("checked mode has no memory for the history of ", name, "; check a smaller input")});
    for (size_t i = 0; cells_ && i < count; ++i)
        if (const Cell& cell = cells_[i >> (cell_bits_ - bits)]; cell.writes[0].time || cell.reads[0].time)
            finer[i] = cell;
    cells_ = std::move(finer);
    cell_bits_ = bits;
}

void Region::start_unwritten() {
    std::memset(start, unwritten_byte, bytes);
    own_unwritten_.assign(bytes, true);
    unwritten = own_unwritten_.data();
}

std::string Region::name_at(const char* address) const {
    const int64_t offset = address - start, size = element_bytes;
    if (size == 0) return join("byte ", offset, " of ", name);
    return join("element ", (offset < 0 ? offset - size + 1 : offset) / size, " of ", name);
}

std::string Region::size_name() const {
    const size_t count = bytes / std::max<size_t>(element_bytes, 1);
    return join(count, element_bytes ? " element" : " byte", count == 1 ? "" : "s");
}

}  // namespace ow::cpu
