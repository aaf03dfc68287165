#include "cpu/check/reruns.h"

#include <cstring>

namespace ow::cpu {
namespace {

// Large and finite in every type, one of each sign, so that they change any sum, minimum or maximum.
constexpr uint64_t fills[] = {0x7b7b7b7b7b7b7b7b, 0xfbfbfbfbfbfbfbfb};
// Most local arrays start unset, and a rerun costs nearly as much as the real run, so large grids are
// sampled.
constexpr uint64_t first_blocks = 32, sample_step = 32;

}  // namespace

void Reruns::grid_began(const emulate::Grid& grid) {
    const emulate::Triple size = grid.shape.grid;
    rank_ = 0, blocks_ = uint64_t(size.x) * size.y * size.z;
    records_.clear();
    is_alone_ = !grid.shape.cooperative || blocks_ == 1;
}

void Reruns::block_began(emulate::Triple) {
    accesses_ = 0;
    if (running_) return;
    ++block_, ++rank_;
    can_repeat_ = is_alone_;
    taken_.clear(), lines_.clear();
}

// Whether this block is to be rerun for the source. True at most once for each block.
bool Reruns::is_due(const Source& source) {
    const auto is_it = [&](const Record& record) { return record.source == source; };
    const auto found = std::find_if(records_.begin(), records_.end(), is_it);
    Record& record = found == records_.end() ? records_.emplace_back(Record{source, 0, 0}) : *found;
    if (std::exchange(record.last_block, block_) == block_) return false;
    const bool is_sampled = ++record.blocks <= first_blocks || rank_ % sample_step == 0 || rank_ == blocks_;
    return is_sampled && std::find(blamed_.begin(), blamed_.end(), source) == blamed_.end();
}

void Reruns::save(Region& region, size_t number) {
    const size_t offset = number * Region::line_bytes;
    Line& line = lines_.emplace_back();
    line.region = &region, line.start = region.start + offset;
    line.bytes = std::min(Region::line_bytes, region.bytes - offset);
    std::memcpy(line.before, line.start, line.bytes);
    if (running_) std::memcpy(line.after, line.start, line.bytes);
}

void Reruns::access(Region* region, const char* address, size_t bytes, bool writes) {
    if (!region || !region->holds(address, bytes) || (writes && region->kind == Region::Kind::read_only))
        diverge("an address depends on it");
    if (accesses_ > most_accesses_) diverge("the length of a loop depends on it");
    note(*region, address, bytes, writes);
    if (writes && bytes == 16) struct_stored(address, bytes);  // the compiler reports it like a number
}

void Reruns::cannot_undo() {
    if (running_) diverge("an address depends on it");
    can_repeat_ = false;
}

void Reruns::block_ended(const Repeat& repeat) {
    if (taken_.empty() || !can_repeat_) return;
    for (Line& line : lines_) std::memcpy(line.after, line.start, line.bytes);
    most_accesses_ = 16 * accesses_ + (1 << 24);
    for (const uint64_t fill : fills) {
        std::string effect = effect_of(fill, nullptr, repeat);
        if (effect.empty()) continue;
        // A block that reads the clock differs anyway.
        if (effect_of(0, nullptr, repeat).empty()) judge(fill, std::move(effect), repeat);
        return;
    }
}

// Padding holds whatever the stack held. The struct's type is not known, but a member starts at each multiple
// of its alignment, and its size bounds that.
bool Reruns::may_be_padding(const char* address) const {
    const auto found = structs_.lower_bound(address);
    if (found == structs_.end()) return false;
    const size_t offset = address - found->first, bytes = found->second;
    return offset && offset < bytes && offset % std::min({size_t(8), bytes & -bytes, bytes / 2});
}

// Null if the line is as the real run left it.
const char* Reruns::first_change(const Line& line) const {
    for (size_t i = 0; i < line.bytes; ++i)
        if (line.start[i] != line.after[i] && !may_be_padding(line.start + i)) return line.start + i;
    return nullptr;
}

// Reruns the block, and describes how it differed from the real run; empty if it did not. Either way, memory
// is left as the real run left it.
std::string Reruns::effect_of(uint64_t fill, const Source* only, const Repeat& repeat) {
    for (const Line& line : lines_) std::memcpy(line.start, line.before, line.bytes);
    structs_.clear();
    fill_ = fill, only_ = only, running_ = true;
    const std::optional<Failure> failure = repeat(*this);
    running_ = false;
    std::string effect = !failure ? ""
                         : failure->code || !failure->place.empty()
                             ? "with some values the kernel fails: " + failure->what
                             : failure->what;
    for (const Line& line : lines_) {
        const bool counts = effect.empty() && line.region->kind != Region::Kind::shared;
        if (const char* first = counts ? first_change(line) : nullptr) {
            const Stamp store = line.region->last_store(first);
            effect = join("what is stored in ", line.region->name_at(first),
                          store.time ? " at " + site_name(store.site) : "", " depends on it");
        }
        std::memcpy(line.start, line.after, line.bytes);
    }
    return effect;
}

// Reports each source that has an effect on its own, or the first source if none has.
void Reruns::judge(uint64_t fill, std::string effect, const Repeat& repeat) {
    const auto blame = [&](const Taken& taken, const std::string& effect) {
        blamed_.push_back(taken.source);
        Failure failure = taken.finding;
        failure.what +=
            join(", and ", effect,
                 taken.source.is_lane
                     ? ". Keep every lane running with a neutral value, or ignore what comes from "
                       "one that is not there"
                     : ". Give it a value where it is declared");
        findings_.add_named(taken.source.name, std::move(failure));
    };
    const size_t before = blamed_.size();
    for (const Taken& taken : taken_)
        if (const std::string own = effect_of(fill, &taken.source, repeat); !own.empty()) blame(taken, own);
    if (blamed_.size() == before) blame(taken_.front(), effect);
}

}  // namespace ow::cpu
