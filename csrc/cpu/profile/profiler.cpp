#include "cpu/profile/profiler.h"

#include <algorithm>

#include "cpu/block.h"
#include "cpu/check/allocations.h"
#include "cpu/check/arena.h"
#include "cpu/grid.h"
#include "cpu/lanes.h"

namespace ow::cpu {
namespace {

using emulate::Access;

constexpr int64_t running_all_ns = 3'000'000'000, longest_ns = 30'000'000'000;
constexpr size_t longest_trace = 1 << 19, most_unplayed = 1 << 25, most_grids = 256, deepest_call = 8;
constexpr uint64_t most_idle_yields = 8192;

size_t watched[4];  // see `watched` in emulate::Runtime
const emulate::Runtime* connected;
thread_local unsigned own_seat;

uint64_t size_of(emulate::Triple size) { return uint64_t(size.x) * size.y * size.z; }

}  // namespace

Profiler::Profiler(bool runs_all) : runs_all_(runs_all), started_ns_(now_ns()) {
    shared_memory();
    follow(false);
}

void Profiler::begin(bool runs_all) { delete std::exchange(active, new Profiler(runs_all)); }

std::vector<GridProfile> Profiler::end() {
    const std::unique_ptr<Profiler> ended(std::exchange(active, nullptr));
    if (!ended) return {};
    ended->follow(false);
    return std::move(ended->grids_);
}

void Profiler::connect(emulate::Runtime& runtime) {
    connected = &runtime;
    runtime.watched = watched;
    runtime.access = [](const void* address, size_t bytes, Access access, const void* code) {
        if (active && active->thread_) active->access(static_cast<const char*>(address), bytes, access, code);
        return false;
    };
    runtime.event = [](emulate::Event event, const void* address, int64_t bytes, int64_t, const void*) {
        if (event == emulate::Event::allocated || event == emulate::Event::freeing)
            note_allocation(address, bytes);
    };
    runtime.allocate = [](size_t bytes, size_t, const char*, bool) {
        void* memory = allocations::unwatched(bytes);
        return note_allocation(memory, bytes), memory;
    };
    runtime.release = [](void* memory) { note_allocation(memory, 0), allocations::release(memory); };
    runtime.is_repeating = [] { return true; };  // the real launch will print
    runtime.undefined = [](const char*, unsigned, emulate::Place) { return uint64_t(0); };
    runtime.device_variable = [](void*, size_t, size_t, const char*) -> void* { return nullptr; };
    runtime.outside = [](const void*, int, int64_t, int64_t) -> void* {
        stop({"an index lies outside a tensor"});
    };
    runtime.static_shared = [](const void* key, size_t bytes, size_t, const char* name) {
        return ProfiledLibrary::holding(key).static_shared(own_seat, key, bytes, name);
    };
    runtime.dynamic_shared = [](const char* name) {
        return ProfiledLibrary::holding(name).dynamic_shared(own_seat, name);
    };
    runtime.shared_address = shared_address;
    runtime.shared_pointer = [](unsigned address) { return shared_pointer(own_seat, address); };
}

// The threads, as the scheduler reports them.

void Profiler::grid_began(const emulate::Grid& grid) {
    library_ = &ProfiledLibrary::holding(reinterpret_cast<const void*>(grid.run));
    grids_.push_back({library_->path, grid.name ? grid.name : "", grid.shape});
    closure_ = {grid.closure, grid.closure_bytes};
    follows_all_ = grid.shape.cooperative || size_of(grid.shape.grid) <= Sample::fewest;
    sample_ = Sample(size_of(grid.shape.grid));
    flow_ = {};
    covered_ = unplayed_ = 0;
    counts_.clear(), seats_.clear();
    seat_taken(0);
}

void Profiler::grid_ended(std::optional<Failure>& failure) {
    follow(false);
    GridProfile& grid = grids_.back();
    for (Counts& counts : counts_) {
        const double share = double(size_of(grid.shape.grid)) / covered_;  // 1, unless it was stopped
        for (double* sum : {&counts.requests, &counts.lanes, &counts.units, &counts.least, &counts.conflicts})
            *sum *= share;
        if (counts.requests) grid.counts.push_back(std::move(counts));
    }
    grid.is_cut |= failure.has_value();
    if (!failure && grids_.size() == most_grids)
        failure = {join("only the first ", most_grids, " launches are profiled")};
}

Observer::Blocks Profiler::blocks_from(uint64_t first, uint64_t count) {
    if (follows_all_ || first == count) return {first, count};
    if (runs_all_ && now_ns() - started_ns_ < running_all_ns) return {first, std::min(first + 16, count)};
    if (sample_.next() != first) grids_.back().has_skipped = has_skipped_ = true;
    return {sample_.next(), std::min(sample_.next() + 1, count)};
}

void Profiler::seat_taken(unsigned seat) {
    while (seats_.size() <= seat) seats_.emplace_back(new Seat());
    seat_ = seats_[own_seat = seat].get();
    follow(seat_->weight);
}

void Profiler::block_began(emulate::Triple index) {
    const emulate::Shape& shape = grids_.back().shape;
    const uint64_t rank = (uint64_t(index.z) * shape.grid.y + index.y) * shape.grid.x + index.x;
    seat_->weight = follows_all_ ? 1 : rank == sample_.next() ? sample_.weight() : 0;
    follow(seat_->weight);
    if (!seat_->weight) return;
    const unsigned threads = size_of(shape.block);
    seat_->threads.resize(threads);
    for (unsigned first = 0; first < threads; first += 32)
        seat_->alive[first / 32] = std::min(threads - first, 32u);
    ++grids_.back().followed, covered_ += seat_->weight, events_ = idle_yields_ = 0;
}

void Profiler::block_ended(const Repeat&) {
    if (seat_->weight && !follows_all_) sample_.advance(events_);
    follow(false);
}

void Profiler::thread_began(unsigned thread) {
    thread_resumed(thread);
    if (!thread_) return;
    thread_->node = thread_->played = Flow::start;
    thread_->frames.clear();
    // The thread's frames will lie where this one does.
    thread_->stack_top = static_cast<const char*>(__builtin_frame_address(0)) + 256;
}

void Profiler::thread_resumed(unsigned thread) {
    thread_ = seat_->weight ? &seat_->threads[running_ = thread] : nullptr;
}

void Profiler::thread_ended() {
    if (!std::exchange(thread_, nullptr)) return;
    idle_yields_ = 0;
    if (--seat_->alive[running_ / 32] == 0) play(running_ / 32), check_time();
}

void Profiler::at_yield() {
    check_time();
    GridProfile& grid = grids_.back();
    if ((grid.has_stalled = ++idle_yields_ > most_idle_yields && grid.has_skipped))
        stop({"a block waits for one that was not run"});
}

void Profiler::block_met() {
    idle_yields_ = 0;
    if (seat_->weight) play_all();
    check_time();
}

void Profiler::check_time() const {
    if (now_ns() - started_ns_ > longest_ns) stop({"profiling it takes too long"});
}

void Profiler::follow(bool on) {
    thread_ = nullptr;
    watched[1] = on ? SIZE_MAX : 0, watched[3] = on ? 0 : SIZE_MAX;
    if (library_) *library_->step_hook = on ? step : nullptr;
}

// Traces.

// The library jumps here at the start of each basic block. How deep the stack is shows calls and returns.
void Profiler::step() {
    Thread* thread = active->thread_;
    if (!thread) return;
    std::vector<Frame>& frames = thread->frames;
    const void* const frame = __builtin_frame_address(0);
    while (!frames.empty() && frames.back().address < frame) frames.pop_back();
    if (frames.empty() || (frame < frames.back().address && frames.size() < deepest_call))
        frames.push_back({frame, thread->node});
    active->record(__builtin_return_address(0), {});
}

// True for what a GPU would keep in registers, local or constant memory, and for the runtime's own data.
bool Profiler::is_local(const char* address) {
    if (address < thread_->stack_top && address > __builtin_frame_address(0)) return true;
    if (!seat_->thread_locals.bytes) seat_->thread_locals = library_->thread_locals();
    return seat_->thread_locals.holds(address) || library_->image.holds(address) || closure_.holds(address) ||
           Span(connected, sizeof *connected).holds(address) ||
           Span(emulate::Block::current(), sizeof(emulate::Block)).holds(address);
}

void Profiler::access(const char* address, size_t bytes, Access access, const void* code) {
    if (is_local(address)) return;
    const bool loads =
        access == Access::read || access == Access::volatile_read || access == Access::atomic_read;
    const Use use = loads ? Use::load : access < Access::atomic_read ? Use::store : Use::atomic;
    if (use == Use::store) idle_yields_ = 0;
    if (!loads && arguments && arena::slot_of(address) >= arena::slots && !shared_memory().holds(address) &&
        !is_allocated(address))
        stop({"it writes to memory outside its tensor arguments, and profiling would repeat that write"});
    // What a GPU does in one atomic may be a load and a compare-and-swap here. Such a load is dropped.
    std::vector<Event>& trace = thread_->trace;
    for (size_t back = 1; use == Use::atomic && back <= std::min<size_t>(trace.size(), 4); ++back)
        if (Event& event = trace[trace.size() - back];
            event.address == address && event.bytes == bytes && event.is_atomic_load)
            event.is_dropped = true;
    const size_t alignment = size_t(address) | bytes | 16, piece = alignment & -alignment;
    for (size_t done = 0; done < bytes; done += piece)
        record(code, {address + done, 0, use, uint8_t(piece), access == Access::atomic_read});
}

void Profiler::record(const void* code, Event event) {
    Thread& thread = *thread_;
    event.node = thread.node =
        flow_.go(thread.node, {code, thread.frames.empty() ? Flow::start : thread.frames.back().caller});
    ++events_;
    if (thread.trace.size() < longest_trace && unplayed_ < most_unplayed)
        thread.trace.push_back(event), ++unplayed_;
    else
        grids_.back().is_cut = true;
}

void Profiler::play_all() {
    for (unsigned warp = 0; warp * 32 < seat_->threads.size(); ++warp) play(warp);
}

void Profiler::play(unsigned warp) {
    flow_.order();
    widening_.clear();
    counts_.resize(2 * flow_.size());
    Thread* const threads = &seat_->threads[warp * 32];
    const unsigned lanes = std::min<size_t>(32, seat_->threads.size() - warp * 32);
    size_t done[32] = {};
    uint32_t ranks[32];
    const auto look_ahead = [&](unsigned lane) {
        const Thread& thread = threads[lane];
        const bool has_more = done[lane] < thread.trace.size();
        ranks[lane] = has_more ? flow_.rank(thread.played, thread.trace[done[lane]].node) : UINT32_MAX;
    };
    for (unsigned lane = 0; lane < lanes; ++lane) look_ahead(lane);
    const Span shared = shared_memory();
    for (uint32_t least; (least = *std::min_element(ranks, ranks + lanes)) != UINT32_MAX;) {
        Request requests[2];  // a generic pointer may lead each lane to either memory
        requests[0].lanes = requests[1].lanes = 0;
        uint32_t node = 0;
        for (unsigned lane = 0; lane < lanes; ++lane) {
            if (ranks[lane] != least) continue;
            const Event& event = threads[lane].trace[done[lane]++];
            node = threads[lane].played = event.node;
            look_ahead(lane);
            if (event.is_dropped) continue;
            Request& request = requests[shared.holds(event.address)];
            request.use = event.use, request.bytes = event.bytes;
            request.lanes |= 1u << lane, request.addresses[lane] = uintptr_t(event.address);
        }
        for (const bool is_shared : {false, true})
            if (requests[is_shared].lanes) count(node, requests[is_shared], is_shared);
    }
    for (unsigned lane = 0; lane < lanes; ++lane) {
        Thread& thread = threads[lane];
        unplayed_ -= thread.trace.size();
        thread.trace.clear(), thread.played = thread.node;
        if (thread.trace.capacity() > longest_trace / 64) thread.trace = std::vector<Event>();
    }
}

void Profiler::count_conflicts(const Request& request, Widening::Part part) {
    const double weight = seat_->weight;
    counts_[2 * part.node + 1].conflicts += weight * part.conflicts;
    const Widening::Wide* wide = widening_.add(request, part);
    if (!wide) return;
    const Cost cost = shared_cost(wide->request);
    const double share = double(cost.units - cost.least) / wide->count;
    for (const Widening::Part* each = wide->parts; each != wide->parts + wide->count; ++each)
        counts_[2 * each->node + 1].conflicts += weight * (share - each->conflicts);
}

void Profiler::count(uint32_t node, const Request& request, bool is_shared) {
    Counts& counts = counts_[2 * node + is_shared];
    const bool is_first = !counts.requests;
    const double weight = seat_->weight;
    counts.code = size_t(flow_.code(node)) - library_->image.start;
    counts.requests += weight, counts.lanes += weight * __builtin_popcount(request.lanes);
    if (request.use == Use::none) return;
    const Cost cost = is_shared ? shared_cost(request) : global_cost(request);
    counts.units += weight * cost.units, counts.least += weight * cost.least;
    if (is_shared) count_conflicts(request, {node, cost.units - cost.least});
    if (!is_first && cost.units - cost.least <= counts.excess) return;
    counts.use = request.use, counts.is_shared = is_shared, counts.bytes = request.bytes;
    counts.excess = cost.units - cost.least, counts.stride = stride_of(request);
    const void* address = reinterpret_cast<const void*>(request.addresses[lowest(request.lanes)]);
    const size_t slot = arguments ? arena::slot_of(address) : arena::slots;
    if (is_shared)
        counts.memory = library_->shared_name(address);
    else if (const Region* tensor =
                 slot < arena::first_allocation_slot ? arguments->region_at(slot, address) : nullptr)
        counts.memory = tensor->name, counts.memory_bytes = tensor->bytes;
}

}  // namespace ow::cpu
