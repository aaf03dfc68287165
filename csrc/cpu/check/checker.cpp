#include "cpu/check/checker.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>

#include "cpu/block.h"
#include "cpu/check/allocations.h"
#include "cpu/check/arena.h"

namespace ow::cpu {
namespace {

using emulate::Access;
using emulate::Block;
using emulate::Event;
using Kind = Region::Kind;

constexpr size_t seat_bytes = 512 << 10;  // between the copies of a shared variable in a cooperative launch
constexpr size_t max_static_shared_bytes = 48 << 10;
constexpr size_t outside_names = 256, outside_bytes = 4096;

// A GPU's thread has at most 512 KB, and the kernel's frames lie just above the checker's.
bool is_on_this_stack(const char* address) {
    return size_t(address - static_cast<const char*>(__builtin_frame_address(0))) < 512 << 10;
}

}  // namespace

CheckedLibrary::CheckedLibrary(void* handle) : handle(handle) {
    link_map* map;
    if (dlinfo(handle, RTLD_DI_LINKMAP, &map)) fail(Fault::toolchain, dlerror());
    base = reinterpret_cast<const char*>(map->l_addr);
    const auto& header = *reinterpret_cast<const ElfW(Ehdr)*>(base);
    const auto* parts = reinterpret_cast<const ElfW(Phdr)*>(base + header.e_phoff);
    for (int i = 0; i < header.e_phnum; ++i)
        if (parts[i].p_type == PT_TLS) thread_local_bytes = parts[i].p_memsz;
}

Checker* Checker::active;

Checker::Checker(CheckedLibrary& library, const Staging& arguments, Findings& findings)
    : library_(library),
      arguments_(arguments),
      findings_(findings),
      spaces_(findings, arguments, library.base, this),
      reruns_(findings, progress_) {
    std::copy_n(arena::extent, 2, watched);
    allocations::forget_history();
    order_.begin_grid({1, 1, 1});
    seat_taken(0);
    for (size_t index = 0; index < library.variables.size(); ++index)
        if (library.variables[index].value) watch_variable(index);
    active = this;
}

Checker::~Checker() { active = nullptr; }

// The threads, as the scheduler reports them.

void Checker::grid_began(const emulate::Grid& grid) {
    const emulate::Triple block = grid.shape.block;
    in_grid_ = true;
    dynamic_bytes_ = grid.shape.shared;
    threads_ = block.x * block.y * block.z;
    order_.begin_grid(block);
    reruns_.grid_began(grid);
    findings_.kernel = grid.name;
    if (spaces_.grid_began(grid)) watched[0] = 0, watched[1] = SIZE_MAX;
    seats_.clear();
    seat_taken(0);
}

void Checker::grid_ended(std::optional<Failure>& failure) {
    if (bad_index_ && failure && failure->code) failure = bad_index_;  // it crashed first
    bad_index_.reset();
    if (!std::exchange(findings_.stopped, false)) {
        if (unwritten_read_) failure = unwritten_read_;
        for (auto& [site, suspect] : suspects_) {
            if (peeking_sites_.count(site)) continue;
            if (findings_.collecting)
                findings_.add(suspect.key, [&failure = suspect.failure] { return failure; });
            else if (!failure)
                failure = suspect.failure;
        }
    }
    in_grid_ = false;
    findings_.kernel = nullptr;
    std::copy_n(arena::extent, 2, watched);
    progress_.grid_ended();
    unwritten_read_.reset(), overwrite_.reset(), suspects_.clear();
    order_.switch_to(0);
    seat_taken(0);
    running().rows.clear();
}

void Checker::seat_taken(unsigned seat) {
    while (seats_.size() <= seat) seats_.emplace_back(new Seat())->threads.resize(threads_);
    seat_ = seats_[seat_index_ = seat].get();
    order_.take_seat(seat);
    if (seat) reruns_.blocks_overlap();
    watched[3] = 0;  // each seat has a thread of the system's
}

void Checker::block_began(emulate::Triple index) {
    order_.begin_block(index);
    seat_->divergence.begin_block();
    seat_->copies.begin_block(threads_);
    reruns_.block_began(index);
}

void Checker::thread_began(unsigned thread) {
    thread_resumed(thread);
    seat_->divergence.begin_thread(thread);
    running().rows.clear();
    running().needs_whole_warp = running().is_copying = false;
    seat_->fenced[thread] = false;
}

void Checker::thread_resumed(unsigned thread) {
    order_.switch_to(thread);
    reads_ = 0;
    progress_.turn_began();
}

void Checker::thread_ended() {
    progress_.made();
    settle_index(), settle_store();
    seat_->divergence.end_thread(order_.thread());
}

void Checker::at_barrier(emulate::Place place) {
    settle_index(), settle_store();
    const auto other = seat_->divergence.arrive(order_.thread(), place);
    if (!other) return;
    Stamp stamp = order_.stamp(0, false);
    const std::string me = order_.who(stamp);
    stamp.thread = other->thread;
    findings_.add_named(
        "divergent barrier\n" + place_name(other->place),
        {join("divergent barrier: it waits here, while ", order_.who(stamp), " waits at ",
              place_name(other->place), ". Every thread that has not returned must come to the same barrier"),
         place_name(place), me});
}

void Checker::at_exchange(unsigned mask, emulate::Place place) {
    settle_index(), settle_store();
    running().mask = mask, running().place = place;
    if (const unsigned lane = order_.thread() % 32; mask && !(mask >> lane & 1))
        stop({join("the mask 0x", std::hex, mask, std::dec,
                   " of a warp operation leaves out its caller, lane ", lane),
              place_name(place)});
}

void Checker::at_yield() {
    settle_index(), settle_store();
    progress_.stepped(running().progress);
}

// Lanes may meet at different lines, but only in the same operation.
void Checker::warp_met(unsigned warp, unsigned lanes) {
    order_.meet_warp(warp, lanes);
    const unsigned first = warp * 32 + __builtin_ctz(lanes);
    const Thread& one = seat_->threads[first];
    const bool needs_whole_warp = one.needs_whole_warp;
    for (unsigned left = lanes; left; left &= left - 1) {
        const unsigned lane = __builtin_ctz(left);
        Thread& other = seat_->threads[warp * 32 + lane];
        other.needs_whole_warp = false;
        const bool is_same = other.operation == one.operation || !std::strcmp(other.operation, one.operation);
        if (is_same && (!needs_whole_warp || other.place.line == one.place.line)) continue;
        Stamp stamp = order_.stamp(0, false);
        stamp.thread = first;
        if (needs_whole_warp)
            return findings_.add_named(
                "part of a warp",
                {join(one.operation,
                      " needs all 32 lanes of a warp, and only part of this warp comes to it: lane ", lane,
                      " is at the ", other.operation, " at ", place_name(other.place)),
                 place_name(one.place), order_.who(stamp)});
        return findings_.add_named(
            "warp operations\n" + place_name(other.place),
            {join("the mask 0x", std::hex, one.mask, std::dec, " of this ", one.operation, " names lane ",
                  lane, ", which is at the ", other.operation, " at ", place_name(other.place),
                  " instead. Every lane of a mask that has not returned must make the same operation"),
             place_name(one.place), order_.who(stamp)});
    }
}

void Checker::block_met() {
    order_.meet_block();
    seat_->divergence.open_barrier();
}

// Memory.

char* Checker::shared_origin(unsigned slot) const { return arena::origin(slot) + seat_index_ * seat_bytes; }

void* Checker::static_shared(const void* key, size_t bytes, size_t element_bytes, const char* name) {
    auto& all = library_.variables;
    const size_t index =
        std::find_if(all.begin(), all.end(), [&](auto& v) { return v.key == key; }) - all.begin();
    if (bytes > emulate::max_shared_bytes)
        stop({join("shared '", name, "' has ", bytes, " bytes, more than any GPU")});
    if (arena::first_static_slot + index == arena::slots)
        stop({join("checked mode follows at most ", index, " shared variables in a library")});
    if (index == all.size()) all.push_back({key, join("shared '", name, "'"), bytes, element_bytes});
    return shared_origin(arena::first_static_slot + index);
}

// Half the slots are left for shared variables, which cannot do without one.
void* Checker::device_variable(void* value, size_t bytes, size_t element_bytes, const char* name) {
    auto& all = library_.variables;
    if (all.size() >= (arena::slots - arena::first_static_slot) / 2 || bytes >> (arena::slot_bits - 2))
        return nullptr;
    all.push_back({value, join("the variable '", name, "'"), bytes, element_bytes, value});
    return watch_variable(all.size() - 1);
}

void* Checker::watch_variable(size_t index) {
    const auto& [key, name, bytes, element_bytes, value] = library_.variables[index];
    char* const start = arena::origin(arena::first_static_slot + index);
    arena::commit(start, bytes);
    device_variables_.resize(index + 1);
    device_variables_[index] = std::make_unique<Region>(Kind::writable, name, start, bytes, element_bytes);
    return std::memcpy(start, value, bytes);
}

// A const one, which lies in read-only memory, has not changed.
void Checker::keep_variables() const {
    for (size_t index = 0; index < device_variables_.size(); ++index) {
        const Region* copy = device_variables_[index].get();
        void* value = library_.variables[index].value;
        if (copy && std::memcmp(value, copy->start, copy->bytes))
            std::memcpy(value, copy->start, copy->bytes);
    }
}

void* Checker::dynamic_shared(const char* name) {
    library_.dynamic_name = join("dynamic shared '", name, "'");
    return shared_origin(arena::dynamic_slot);
}

// A pointer to other memory gets an address that is far from every variable.
unsigned Checker::shared_address(const void* pointer) {
    const size_t slot = arena::slot_of(pointer), index = slot - arena::dynamic_slot;
    if (slot < arena::dynamic_slot || index > library_.variables.size()) return 1u << 30;
    const size_t bytes = index ? library_.variables[index - 1].bytes : 0;
    const ptrdiff_t offset = static_cast<const char*>(pointer) - shared_origin(slot);
    return seat_->addresses.of(index, bytes, dynamic_bytes_) + offset;
}

void* Checker::shared_pointer(unsigned address) const {
    const auto found = seat_->addresses.find(address);
    if (!found) return arena::origin(arena::outside_slot) - arena::page;
    return shared_origin(arena::dynamic_slot + found->variable) + found->offset;
}

void* Checker::outside(const void* data, int dimension, int64_t index, int64_t size) {
    const Region* region = region_at(data);
    const size_t number = outside_count_++ % outside_names;
    outside_.resize(outside_names);
    outside_[number] = join(region ? region->name : "an ow::Tensor", " at index ", index, " of dimension ",
                            dimension, ", whose size is ", size);
    return arena::origin(arena::outside_slot) + number * outside_bytes;
}

uint64_t Checker::undefined(const char* name, unsigned lane, emulate::Place place) {
    if (!in_grid_) return 0;
    const bool is_lane = lane != emulate::no_lane;
    return reruns_.value({name, place, is_lane}, [&] {
        const unsigned mask = running().mask;
        const std::string why = mask >> lane % 32 & 1 ? "has returned or lies outside the block"
                                                      : join("its mask 0x", std::hex, mask, " leaves out");
        return Failure{
            is_lane ? join("undefined value: this ", name, " reads lane ", lane, ", which ", why)
                    : join("uninitialised read: the local variable '", name, "' is used before it is set"),
            place_name(place), order_.who(order_.stamp(0, false))};
    });
}

Region* Checker::region_at(const void* address) {
    const size_t slot = arena::slot_of(address);
    if (slot < arena::first_allocation_slot) return arguments_.region_at(slot, address);
    if (slot < arena::dynamic_slot) return allocations::region(slot);
    const size_t index = slot - arena::dynamic_slot;
    auto& shared = seat_->shared;
    if (index < shared.size() && shared[index]) return shared[index].get();
    if (index - 1 < device_variables_.size() && device_variables_[index - 1])
        return device_variables_[index - 1].get();
    if (!in_grid_ || index > library_.variables.size()) return nullptr;
    const auto& [key, name, bytes, element_bytes, value] =
        index ? library_.variables[index - 1]
              : CheckedLibrary::Variable{nullptr, library_.dynamic_name, dynamic_bytes_, 0};
    arena::commit(shared_origin(slot), bytes);
    if (index) seat_->static_bytes += bytes;
    shared.resize(std::max(shared.size(), index + 1));
    return (shared[index] =
                std::make_unique<Region>(Kind::shared, name, shared_origin(slot), bytes, element_bytes))
        .get();
}

// A return address, less one, lies in the call; so does that rounded down, as a call has at least 4 bytes.
unsigned Checker::site_of(const void* code) const {
    return (static_cast<const char*>(code) - 1 - library_.base) / 4;
}

Failure Checker::finding(Stamp stamp, std::string what) const {
    return {std::move(what), site_name(stamp.site), in_grid_ ? order_.who(stamp) : ""};
}

void Checker::explain(Failure& failure) const {
    if (!failure.code) return;
    const size_t offset = static_cast<const char*>(failure.code) - library_.base;
    if (offset < 1 << 23) failure.place = code_name(offset);
    if (failure.what.find("null") != std::string::npos && !arguments_.null_arguments.empty())
        failure.what += " (" + arguments_.null_arguments + ")";
}

bool Checker::access(const char* address, size_t bytes, Access access, const void* code) {
    const bool is_volatile = access == Access::volatile_read || access == Access::volatile_write;
    const bool is_plain = access == Access::read || access == Access::write;
    const bool writes =
        access != Access::read && access != Access::volatile_read && access != Access::atomic_read;
    const bool reads = !writes || access == Access::atomic_update;
    if (writes) settle_store();
    if (!is_plain && in_grid_ && (reads || !is_volatile)) {
        // Before the access is judged, as the caller makes it only after the others have run.
        if (progress_.should_yield(address)) return true;
        if (!reruns_.are_running()) order_.acquire();
    }
    if (bytes == 0) return false;
    if (arena::slot_of(address) >= arena::slots) return check_unwatched(address, writes, code), false;
    Region* const region = region_at(address);
    if (reruns_.are_running()) return reruns_.access(region, address, bytes, writes), false;

    // In global memory a volatile access counts as atomic, as kernels use it for flags. In shared memory it
    // usually assumes a warp in lockstep, which is a race, so there only a store just after a fence counts.
    const bool is_volatile_shared = is_volatile && region && region->kind == Kind::shared;
    auto fenced = seat_->fenced[order_.thread()];
    const bool atomic = !is_plain && (!is_volatile_shared || (writes && fenced));
    if (writes) fenced = false;
    const Touch touch{region, address, bytes, writes, order_.stamp(site_of(code), atomic)};
    if (is_volatile_shared && reads) peeking_sites_.insert(touch.stamp.site);
    if (!region || !region->holds(address, bytes)) refuse_stray(touch);
    settle_index();
    if (const char* gap = in_grid_ ? region->gap_among(address, bytes) : nullptr)
        stop(finding(touch.stamp,
                     join("out-of-bounds ", verb(writes), " of ", region->name_at(gap),
                          ", which lies in a gap that its strides skip. Index it by its strides")));
    if (region->kind == Kind::shared) check_shared_size(touch);
    if (!is_plain && !is_volatile && reinterpret_cast<uintptr_t>(address) % bytes)
        event(Event::misaligned, address, bytes, 0, code);
    if (!running().rows.empty()) check_rows(touch);
    if (writes && region->kind == Kind::read_only)
        stop(finding(touch.stamp, join("write to ", region->name_at(address), ", which is ", region->note)));
    if (!in_grid_) {
        spaces_.used_by_host(*region, {address, touch.stamp.site, writes});
        if (reads && !spaces_.copying && region->is_unwritten(address, bytes)) refuse_unwritten(touch);
        if (writes) region->set_written(address, bytes);
        return false;
    }
    if (!region->is_used_by_kernel && !spaces_.used_by_kernel(*region))
        refuse_host_memory(region->name + ", which is on the CPU", touch.stamp, writes);
    check_divergence(touch);
    if (region->kind == Kind::shared && !running().is_copying) check_async_copies(touch);
    if (writes && (is_plain || is_volatile))
        progress_.made();
    else if (!is_plain)
        check_progress(touch, !is_volatile);
    reruns_.note(*region, address, bytes, writes);
    if (reads && region->is_unwritten(address, bytes)) refuse_unwritten(touch);
    if (region->kind == Kind::read_only) return false;

    if (!writes && !atomic) last_reads_[reads_++ % 4] = {address, touch.stamp.site};
    for (unsigned i = 0; atomic && i < std::min(reads_, 4u); ++i)
        if (last_reads_[i].address == address) peeking_sites_.insert(last_reads_[i].site);
    const auto [first, last] = region->cells(address - region->start, bytes);
    const auto is_written = [&](const Cell& cell) { return cell.writes[0].time >= order_.block_start(); };
    if (reads && region->kind == Kind::shared && std::none_of(first, last, is_written))
        refuse_unwritten(touch);
    for (Cell* cell = first; cell != last; ++cell) check_order(touch, *cell);
    if (writes) region->set_written(address, bytes);
    return false;
}

// A block can be rerun only if its stores can be undone. Outside watched memory, that is true only of its own
// stack and the library's thread-locals.
void Checker::check_unwatched(const char* address, bool writes, const void* code) {
    if (!in_grid_) return;
    if (const char* name = spaces_.host_memory(address); name && !reruns_.are_running())
        refuse_host_memory(name, order_.stamp(site_of(code), false), writes);
    if (!writes) return;
    if (void* thread_locals;
        !watched[3] && !dlinfo(library_.handle, RTLD_DI_TLS_DATA, &thread_locals) && thread_locals)
        watched[2] = size_t(thread_locals), watched[3] = library_.thread_local_bytes;
    if (size_t(address) - watched[2] >= watched[3] && !is_on_this_stack(address)) reruns_.cannot_undo();
}

void Checker::refuse_host_memory(const std::string& name, Stamp stamp, bool writes) {
    reruns_.cannot_undo();
    findings_.add({"host memory", nullptr, stamp.site, stamp.site}, [&] {
        return finding(stamp, join(verb(writes), " of host memory, which a GPU cannot reach: ", name,
                                   ". Copy it to the device first, or pass its values in a struct"));
    });
}

void Checker::check_divergence(const Touch& touch) {
    const auto& skipper = seat_->divergence.pass(touch.stamp.thread, touch.stamp.site);
    if (!skipper) return;
    Stamp stamp = touch.stamp;
    stamp.thread = skipper->thread;
    findings_.add_named("skipped barrier",
                        {join("divergent barrier: it skipped this barrier and ran on to ",
                              site_name(stamp.site), ". Every thread that has not returned must come to it"),
                         place_name(skipper->place), order_.who(stamp)});
}

void Checker::refuse_stray(const Touch& touch) const {
    const std::string what =
        join("out-of-bounds ", touch.stamp.atomic ? "access to " : join(verb(touch.writes), " of "));
    if (const Region* region = touch.region) {
        const char* first_outside =
            region->holds(touch.address, 0) ? region->start + region->bytes : touch.address;
        const bool is_dynamic = arena::slot_of(touch.address) == arena::dynamic_slot;
        stop(finding(
            touch.stamp,
            join(what, region->name_at(first_outside), ", which has ", region->size_name(),
                 is_dynamic ? ". Its size is given in bytes, by shared= or a launch's third value" : "")));
    }
    const size_t number = (touch.address - arena::origin(arena::outside_slot)) / outside_bytes;
    stop(finding(touch.stamp, what + (number < outside_.size() ? outside_[number]
                                                               : "an address far from every argument")));
}

void Checker::check_shared_size(const Touch& touch) const {
    const size_t bytes = seat_->static_bytes;
    if (bytes > max_static_shared_bytes)
        stop(finding(touch.stamp,
                     join("with ", touch.region->name, " the kernel has ", bytes,
                          " bytes of static shared memory, and a GPU allows ", max_static_shared_bytes,
                          ". Make the large arrays extern __shared__, and give their size at the launch")));
    if (bytes + dynamic_bytes_ > emulate::max_shared_bytes)
        stop(finding(touch.stamp, join(bytes, " bytes of static and ", dynamic_bytes_,
                                       " of dynamic shared memory are more than the ",
                                       emulate::max_shared_bytes, " that a block has")));
}

void Checker::check_progress(const Touch& touch, bool is_atomic) {
    const auto verdict = progress_.read(running().progress, touch.address, touch.bytes, is_atomic);
    if (verdict == Progress::Verdict::fine) return;
    const std::string name = touch.region->name_at(touch.address);
    const std::string what =
        verdict == Progress::Verdict::deadlock
            ? join("deadlock: it waits for ", name, " to change, and no running thread changes it")
            : join("a deadlock, or a loop too long for checked mode: memory has not changed in ",
                   Progress::most_idle_reads, " volatile reads and atomics, the last of ", name);
    stop(finding(touch.stamp, what + ". To wait for a later block, a kernel needs a cooperative launch: "
                                     "kernel.configure(cooperative=True)"));
}

void Checker::check_async_copies(const Touch& touch) {
    const AsyncCopies::Copy* copy = seat_->copies.into(touch.address, touch.bytes);
    if (!copy) return;
    findings_.add({"race", touch.region, touch.stamp.site, copy->stamp.site}, [&] {
        return finding(
            touch.stamp,
            join(verb(touch.writes), " of ", touch.region->name_at(touch.address),
                 " before its asynchronous copy has been waited for: the cp.async by ",
                 order_.who(copy->stamp), " at ", site_name(copy->stamp.site),
                 " may still be in flight. Commit it and wait for its group, or wait at its mbarrier",
                 copy->stamp.thread == touch.stamp.thread
                     ? ""
                     : ". A group's wait holds only for the thread that copied, so put a barrier after it"));
    });
}

// A thread that took rows of a ragged argument must keep within them.
void Checker::check_rows(const Touch& touch) {
    std::vector<Row>& rows = running().rows;
    const size_t start = touch.address - touch.region->start;
    const Row* latest = nullptr;
    for (auto row = rows.rbegin(); row != rows.rend(); ++row) {
        if (row->region != touch.region) continue;
        if (row->start <= start && start + touch.bytes <= row->end) {
            if (row - rows.rbegin() > 8) std::swap(*row, rows[rows.size() - 4]);
            return;
        }
        if (!latest) latest = &*row;
    }
    if (!latest) return;
    const int64_t size = touch.region->element_bytes;
    stop(finding(touch.stamp, join("out-of-bounds ", verb(touch.writes), " of element ",
                                   int64_t(start - latest->start) / size, " of a row of ", touch.region->name,
                                   "; the row has ", (latest->end - latest->start) / size)));
}

// A struct may have padding, so a read counts only if none of it was written.
void Checker::refuse_unwritten(const Touch& touch) {
    const Region& region = *touch.region;
    const auto describe = [&] {
        return finding(touch.stamp,
                       join("uninitialised read of ", region.name_at(touch.address), ", which nobody wrote",
                            region.kind == Kind::result ? region.note : ""));
    };
    if (findings_.collecting || !in_grid_)
        findings_.add({"unwritten", &region, touch.stamp.site, touch.stamp.site}, describe);
    else if (!unwritten_read_)
        unwritten_read_ = describe();
}

// Races.

void Checker::check_order(const Touch& touch, Cell& cell) {
    if (touch.region->kind == Kind::shared &&
        std::max(cell.writes[0].time, cell.reads[0].time) < order_.block_start())
        cell = {};  // an earlier block's
    const auto are_atomic = [&](Stamp earlier) {
        return earlier.atomic && touch.stamp.atomic &&
               (!seat_->block_scoped[touch.stamp.thread] || order_.in_this_block(earlier));
    };
    // The atomics on one address have an order, so whoever made or saw the last may reset a counter.
    const auto saw_last = [&](Stamp read) {
        return read.atomic && read.time >= cell.writes[0].time && order_.is_before(read);
    };
    const bool resets = touch.writes && !touch.stamp.atomic && cell.writes[0].atomic &&
                        (order_.is_before(cell.writes[0]) || saw_last(cell.reads[0]));
    const auto races = [&](Stamp earlier) {
        return earlier.time && !are_atomic(earlier) && !(resets && earlier.atomic) &&
               !order_.is_before(earlier);
    };
    // Two plain stores are remembered only if they stored the same value, so a read needs to follow just one.
    const bool has_twins = !cell.writes[0].atomic && cell.writes[1].time;
    if (!touch.writes && has_twins && (!races(cell.writes[0]) || !races(cell.writes[1])))
        return remember(cell.reads, touch.stamp);
    bool overwrites = false;
    for (const Stamp earlier : cell.writes) {
        if (!races(earlier)) continue;
        overwrites = touch.writes && !earlier.atomic && !touch.stamp.atomic;
        if (!overwrites)
            conflict(touch, earlier, true);
        else if (!overwrite_)
            overwrite_ = {touch, earlier, std::string(touch.address, touch.bytes)};
    }
    if (!touch.writes) return remember(cell.reads, touch.stamp);
    for (const Stamp earlier : cell.reads)
        if (!overwrites && races(earlier)) conflict(touch, earlier, false);
    if (touch.stamp.atomic) {
        if (!cell.writes[0].atomic) cell.writes[2] = cell.writes[0], cell.writes[0] = cell.writes[1] = {};
        remember(cell.writes, touch.stamp);
    } else if (overwrites && !cell.writes[0].atomic) {
        remember(cell.writes, touch.stamp);
        cell.reads[0] = cell.reads[1] = {};
    } else {
        cell = {{touch.stamp}};
    }
}

void Checker::conflict(const Touch& touch, Stamp earlier, bool earlier_wrote) {
    const Stamp reader = earlier_wrote ? touch.stamp : earlier,
                writer = earlier_wrote ? earlier : touch.stamp;
    if (touch.writes == earlier_wrote || !writer.atomic) return add_race(touch, earlier, earlier_wrote);
    if (!peeking_sites_.count(reader.site) && !suspects_.count(reader.site))
        suspects_.emplace(unsigned(reader.site),
                          Suspect{{"race", touch.region, touch.stamp.site, earlier.site},
                                  race(touch, earlier, earlier_wrote)});
}

// A cell has room for two accesses: the new one, and the old one that is most likely to race with a later
// one.
void Checker::remember(Stamp* stamps, Stamp stamp) const {
    Stamp kept{};
    for (const Stamp old : {stamps[0], stamps[1]})
        if (old.time && !order_.is_before(old) &&
            (!kept.time || order_.distance(old) >= order_.distance(kept)))
            kept = old;
    stamps[0] = stamp, stamps[1] = kept;
}

// The hook runs before a store, so its value is known only at the thread's next store or wait.
void Checker::settle_store() {
    if (!overwrite_) return;
    const auto& [touch, earlier, before] = *overwrite_;
    if (std::memcmp(touch.address, before.data(), before.size())) add_race(touch, earlier, true);
    overwrite_.reset();
}

void Checker::settle_index() {
    if (bad_index_) stop(*std::exchange(bad_index_, std::nullopt));
}

Failure Checker::race(const Touch& touch, Stamp earlier, bool earlier_wrote) const {
    const auto name = [](Stamp stamp, bool writes) {
        return join(stamp.atomic ? "atomic " : "", verb(writes));
    };
    const bool neighbour = order_.in_this_block(earlier);
    const bool updates = touch.region->kind != Kind::shared;
    std::string text = join("race on ", touch.region->name_at(touch.address), ": nothing orders this ",
                            name(touch.stamp, touch.writes), " and the ", name(earlier, earlier_wrote),
                            " by ", order_.who(earlier), " at ", site_name(earlier.site), ". ");
    if (const auto wait = waits_.find(earlier.site); wait != waits_.end() && neighbour)
        return finding(touch.stamp,
                       text + join("That is an asynchronous copy, and the wait at ", site_name(wait->second),
                                   " holds only for the thread that made it. Put a barrier after the wait: "
                                   "__syncthreads(), or __syncwarp() within a warp"));
    text += earlier.atomic && touch.stamp.atomic ? "An atomic that ends in _block holds only within its block"
            : !neighbour ? "Blocks run in any order: use an atomic or a second launch, or put "
                           "__threadfence() before the atomic that tells other blocks to go on"
            : updates    ? "Use an atomic, or put __syncthreads() between them"
                         : "Put __syncthreads() between them (__syncwarp() within a warp), or use an atomic";
    return finding(touch.stamp, std::move(text));
}

void Checker::add_race(const Touch& touch, Stamp earlier, bool earlier_wrote) {
    findings_.add({"race", touch.region, touch.stamp.site, earlier.site},
                  [&] { return race(touch, earlier, earlier_wrote); });
}

// Events.

// Returns whether it was an event of the host's memory, which any thread may report.
bool Checker::memory_event(Event event, const char* address, int64_t a) {
    if (event == Event::allocated || event == Event::freeing) {
        if (Block::current()) reruns_.cannot_undo();
        if (event == Event::freeing || Block::current())
            spaces_.freed(address);
        else
            spaces_.allocated(address, a, "memory from malloc, new or a container");
    } else if (event == Event::argument) {
        if (!in_grid_) spaces_.handed(address, a);
    } else if (event == Event::device_memory) {
        if (Region* region = region_at(address)) region->space = Region::Space::device;
    } else if (event == Event::copying) {
        spaces_.copying = a;
    } else {
        return false;
    }
    return true;
}

// Returns whether it was an event of asynchronous copies. A copy counts as a write when its wait ends.
bool Checker::copy_event(Event event, const char* address, int64_t a, Stamp stamp) {
    AsyncCopies& copies = seat_->copies;
    if (event == Event::copy_begins) {
        running().is_copying = true;
    } else if (event == Event::copy_in_flight) {
        running().is_copying = false;
        const Region* region = region_at(address);
        if (a && region && region->kind == Kind::shared) copies.begin(address, a, stamp);
    } else if (event == Event::copies_committed) {
        copies.commit(stamp.thread);
    } else if (event == Event::copies_awaited) {
        for (const AsyncCopies::Copy& copy : copies.await(stamp.thread, a)) {
            Region& region = *region_at(copy.address);
            waits_[copy.stamp.site] = stamp.site;
            for (auto [cell, last] = region.cells(copy.address - region.start, copy.bytes); cell != last;
                 ++cell)
                for (Stamp& write : cell->writes)
                    if (write.time == copy.stamp.time && write.thread == stamp.thread)
                        write.time = stamp.time, write.site = copy.stamp.site;
        }
    } else if (event == Event::copies_tied) {
        copies.tie(stamp.thread, address, a);
    } else if (event == Event::barrier_passed) {
        copies.pass(address);
    } else {
        return false;
    }
    return true;
}

void Checker::event(Event event, const char* address, int64_t a, int64_t b, const void* code) {
    if (memory_event(event, address, a)) return;
    if (reruns_.are_running()) {
        if (event == Event::bad_index) Reruns::diverge("an index depends on it");
        if (event == Event::struct_stored && region_at(address)) reruns_.struct_stored(address, a);
        return;
    }
    if (event == Event::warp_operation) return void(running().operation = address);
    if (event == Event::whole_warp) return void(running().needs_whole_warp = true);
    if (event == Event::acquired) return order_.acquire();
    if (event == Event::waiting) return progress_.waited(running().progress);
    const unsigned thread = order_.thread();
    const Stamp stamp = order_.stamp(site_of(code), false);
    if (in_grid_ && copy_event(event, address, a, stamp)) return;
    const Region* region = region_at(address);
    switch (event) {
        case Event::block_fence:
        case Event::device_fence:
            if (in_grid_) order_.fence(event == Event::device_fence), seat_->fenced[thread] = true;
            return;
        case Event::bad_index:
            settle_index();
            if (!in_grid_) return;
            bad_index_ =
                finding(stamp, join("out-of-bounds index ", a, " into an array of the type ", address));
            return;
        case Event::block_scope:
            return void(seat_->block_scoped[thread] = a);
        case Event::returned:
            return seat_->divergence.returned(thread);
        case Event::misaligned:
            if (!region) return;
            stop(finding(stamp, join("misaligned access at ", region->name_at(address), ": ",
                                     b ? reinterpret_cast<const char*>(b) : "its type",
                                     " needs an address that is a multiple of ", a)));
        case Event::row:
        case Event::all_rows:
            if (!region) return;
            a += address - region->start;
            return running().rows.push_back(event == Event::row ? Row{region, size_t(a), size_t(a + b)}
                                                                : Row{region, 0, region->bytes});
        case Event::handed_on:
            if (!in_grid_ || !(region ? region->kind == Kind::shared : is_on_this_stack(address))) return;
            stop(finding(
                stamp, join("a child kernel is handed ", region ? region->name : "a local variable's address",
                            ", which it cannot reach. Pass it global memory")));
        default:
            return;
    }
}

}  // namespace ow::cpu
