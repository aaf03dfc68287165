#include "cpu/grid.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "core/error.h"
#include "cpu/block.h"
#include "cpu/interrupt.h"
#include "cpu/threads.h"

namespace ow::cpu {
namespace {

using emulate::Block;

// Waking other threads costs several microseconds, so less work than this stays on the caller's.
constexpr float parallel_ns = 30000;

Block& own_block() {
    thread_local const std::unique_ptr<Block> block(new Block());
    return *block;
}

// Runs the blocks [first, last), and then unclaimed ones, until a block fails or hands the rest over.
void work(Team& team, uint64_t first, uint64_t last, unsigned seat = 0) {
    Block& block = own_block();
    while (block.run(team, first, last, seat) && (first = team.next.fetch_add(team.share)) < team.blocks)
        last = std::min(first + team.share, team.blocks);
}

// Blocks are handed out in ascending order, so one may wait for an earlier one, as in a single-pass scan.
// Returns the time spent in them.
int64_t run_in_parallel(Team& team, uint64_t threads) {
    team.share = std::max<uint64_t>(1, team.blocks / (threads * 16));
    team.next = 0;
    std::atomic<int64_t> spent{0};
    const bool interruptible = interrupt::applies();
    spread(0, std::min(threads, team.blocks), 1, [&](int64_t, int64_t) {
        const interrupt::Share interrupts(interruptible);
        const int64_t start = now_ns();
        work(team, 0, 0);
        spent += now_ns() - start;
    });
    return spent;
}

void run_observed(Team& team) {
    Observer::Blocks next{0, 0};
    do next = team.observer->blocks_from(next.last, team.blocks);
    while (next.first < next.last && own_block().run(team, next.first, next.last));
}

// How long the kernel took last time decides whether it is worth more threads.
void run_independent(Team& team) {
    if (team.observer) return run_observed(team);
    if (team.blocks == 1) return void(own_block().run(team, 0, team.blocks));
    const emulate::Triple block = team.grid.shape.block;
    const float threads = float(team.blocks) * (block.x * block.y * block.z);
    float cost;
    __atomic_load(team.grid.cost, &cost, __ATOMIC_RELAXED);
    if (cost == 0 || cost * threads > parallel_ns) {
        cost = run_in_parallel(team, thread_count());
    } else {
        // Reading the clock costs as much as a tiny kernel, so those are timed only now and then.
        thread_local unsigned untimed;
        if (cost * threads < parallel_ns / 16 && ++untimed % 17)
            return void(own_block().run(team, 0, team.blocks));
        const int64_t start = now_ns();
        own_block().run(team, 0, team.blocks);
        cost = now_ns() - start;
    }
    cost = (cost + 1) / threads;
    __atomic_store(team.grid.cost, &cost, __ATOMIC_RELAXED);
}

// Every block must be running at once, and shared memory is thread-local: so each block gets a thread.
void run_cooperative(Team& team) {
    constexpr size_t kept_blocks = 16;
    thread_local std::vector<std::unique_ptr<Block>> blocks;
    while (blocks.size() + 1 < team.blocks) blocks.emplace_back(new Block());
    const auto run = [&team, interruptible = interrupt::applies()](Block* block, unsigned seat) {
        const interrupt::Share interrupts(interruptible);
        team.enter(seat);
        block->run(team, seat, seat + 1, seat);
        team.leave();
    };
    std::vector<std::thread> threads;
    try {
        for (unsigned seat = 1; seat < team.blocks; ++seat)
            threads.emplace_back(run, blocks[seat - 1].get(), seat);
    } catch (const std::system_error& error) {
        team.fail(
            {join("cannot start a thread for each of ", team.blocks, " cooperative blocks: ", error.what())});
    }
    run(&own_block(), 0);
    for (std::thread& thread : threads) thread.join();
    if (blocks.size() > kept_blocks) blocks.resize(kept_blocks);
}

// Pushes the grid's children on `waiting`, the first to run on top.
std::optional<Failure> run_alone(const Job& grid, Observer* observer, std::vector<Child>& waiting) {
    Team team(grid, observer);
    if (observer) observer->grid_began(grid);
    if (grid.shape.cooperative)
        run_cooperative(team);
    else
        run_independent(team), team.join_added_threads();
    if (observer) observer->grid_ended(team.failure);
    if (team.failure && grid.name) team.failure->kernel = grid.name;
    for (const bool tail : {true, false})
        for (auto child = team.children.rbegin(); child != team.children.rend(); ++child)
            if (child->grid.shape.tail == tail) waiting.push_back(std::move(*child));
    return std::move(team.failure);
}

}  // namespace

int64_t now_ns() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

bool hand_over(Team& team, uint64_t first, uint64_t last) {
    if (first == last && team.next >= team.blocks) return false;
    return team.add_thread([&team, first, last, interruptible = interrupt::applies()](unsigned seat) {
        const interrupt::Share interrupts(interruptible);
        work(team, first, last, seat);
    });
}

std::string shape_fault(const emulate::Shape& shape) {
    const emulate::Triple grid = shape.grid, block = shape.block;
    if (!grid.x || !grid.y || !grid.z || grid.x >> 31 || grid.y > 65535 || grid.z > 65535)
        return join("the grid is ", triple_name(grid),
                    "; each size must be between 1 and (2147483647, 65535, 65535)");
    if (!block.x || !block.y || !block.z || block.z > 64 || double(block.x) * block.y * block.z > 1024)
        return join("the block is ", triple_name(block),
                    "; a block holds 1 to 1024 threads, at most 64 along z");
    if (shape.shared > emulate::max_shared_bytes)
        return join(shape.shared, " bytes of dynamic shared memory is more than the ",
                    emulate::max_shared_bytes, " that a block has on the CPU");
    if (shape.cooperative && uint64_t(grid.x) * grid.y * grid.z > max_resident_blocks)
        return join("the grid is ", triple_name(grid), "; a cooperative launch on the CPU has at most ",
                    max_resident_blocks, " blocks");
    return {};
}

// A child starts once its parent's grid has ended, which is one of the orders that CUDA allows.
std::optional<Failure> run_grid(Job& grid, Observer* observer) {
    if (grid.code) choose_variant(grid);
    const interrupt::Launch interrupts;
    std::vector<Child> waiting;
    std::optional<Failure> failure = run_alone(grid, observer, waiting);
    while (!failure && !waiting.empty()) {
        Child child = std::move(waiting.back());
        waiting.pop_back();
        if (child.grid.code) choose_variant(child.grid);
        failure = run_alone(child.grid, observer, waiting);
    }
    return failure;
}

}  // namespace ow::cpu
