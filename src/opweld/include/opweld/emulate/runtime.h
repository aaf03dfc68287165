// Everything that passes between a library built for the CPU and the runtime that loads it.
// A library links nothing of the runtime: it exports `ow_attach`, which is handed a table of functions.
#pragma once

#include "opweld/kernel.h"

namespace ow::emulate {

// Wheels hold code that was built against this file, and one with another number here is refused. So only add
// members, at the end of a table or an enum, and raise abi::version alone.
constexpr int version = 1;

constexpr size_t max_shared_bytes = 227 * 1024;
constexpr unsigned multiprocessors = 4;
constexpr int first_shared_address = 1024;  // of dynamic shared memory, as on a GPU

struct Triple {
    unsigned x, y, z;
};

// A line of source. As a default argument, `Place::here()` is the caller's.
struct Place {
    const char* file;
    int line;

    static constexpr Place here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
        return {file, line};
    }
};

// What stands between <<< and >>>.
struct Shape {
    Triple grid, block;
    size_t shared;
    bool cooperative;
    bool tail;  // of a child kernel: after its parent and the parent's other children
};

struct KernelCode;
class Block;  // the runtime's scheduler of one block's threads

// The first thread that a call of Grid::run is to run.
struct Cursor {
    Triple grid_size, block_size, block, thread;
    Block* scheduler;
};

// A kernel with its arguments.
struct Grid {
    Shape shape;
    // Runs the threads of one block in order, and returns after the first that had to wait for others.
    void (*run)(const void* closure, const Cursor& cursor);
    const void* closure;
    size_t closure_bytes;
    float* cost;       // nanoseconds a thread at the last launch, kept by the runtime; zero at first
    const char* name;  // null for the library's entry
    Place place;
};

// The values that the lanes of a warp contributed to a warp operation.
struct Exchange {
    uint64_t values[32];
    unsigned members[32];  // for each lane, those that it met
    unsigned nonzero;      // the lanes whose value is not zero
};

enum class Access { read, write, volatile_read, volatile_write, atomic_read, atomic_write, atomic_update };

// Events other than accesses that code built for checked mode reports, with what `a` and `b` hold.
enum class Event {
    block_fence,
    device_fence,
    returned,          // by a `return;`
    misaligned,        // a: the alignment needed; b: the name of what needs it, or null
    row,               // of a ragged argument; a: the row's first byte, as an offset; b: its size in bytes
    all_rows,          // the values of a ragged argument were taken whole
    handed_on,         // the address is an argument of a child kernel
    block_scope,       // a: 1 before an atomic that holds only within its block, 0 after it
    bad_index,         // into an array of fixed size; the address is its type's name; a: the index
    argument,          // of a launch; a: its size
    allocated,         // by malloc or new; a: the size
    freeing,           // by free or delete
    device_memory,     // the address is cudaMalloc's, which host code cannot reach
    copying,           // a: 1 before cudaMemcpy's or cudaMemset's accesses, 0 after them
    waiting,           // a round of a loop that ends only when memory changes
    warp_operation,    // the address is the name of the one that the thread comes to
    struct_stored,     // a: its bytes. Told only while a block runs again
    copy_begins,       // the thread's next accesses are an asynchronous copy's
    copy_in_flight,    // that copy's target; a: its bytes
    copies_committed,  // as a group
    copies_awaited,    // a: how many of the newest groups may stay in flight
    copies_tied,       // to the mbarrier at the address; a: 1 for the last copy alone
    barrier_passed,    // the mbarrier at the address
    acquired,          // as by an atomic read
    whole_warp,        // all lanes must come to the next warp operation at one place
};

constexpr unsigned no_lane = ~0u;

// A `thread` is the caller's index in its block, counted along x first.
struct Runtime {
    // From host code it runs the grid, and throws if that fails; from a kernel it queues a child.
    void (*launch)(const Grid& grid);
    // Returns the number of threads whose predicate held.
    int (*barrier)(Block* block, unsigned thread, bool predicate, Place place);
    void (*grid_barrier)(Block* block, unsigned thread, Place place);
    // A mask of zero meets whichever lanes come to the same place by the same path.
    const Exchange* (*exchange)(Block* block, unsigned thread, unsigned mask, uint64_t value, Place place);
    void (*yield)(Block* block, unsigned thread);
    void* (*dynamic_shared)(const char* name);
    // Ends the launch or the host function with a KernelError, and does not return.
    void (*fail)(unsigned thread, const char* what, const char* detail, Place place);

    void (*parallel_for)(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*),
                         void* closure);
    int (*num_threads)();

    // Checked mode. `code` is a return address in the library. True: yield, then ask again.
    bool (*access)(const void* address, size_t bytes, Access access, const void* code);
    void (*event)(Event event, const void* address, int64_t a, int64_t b, const void* code);
    // The memory of the __shared__ variable that `key` stands for.
    void* (*static_shared)(const void* key, size_t bytes, size_t element_bytes, const char* name);
    // An address to use for an index outside a view: touching it is a finding.
    void* (*outside)(const void* data, int dimension, int64_t index, int64_t size);
    // Plain reads outside [watched[0], watched[0] + watched[1]) need not be reported, nor plain writes to the
    // library's thread-locals, which lie in [watched[2], watched[2] + watched[3]).
    const size_t* watched;

    bool (*in_kernel)();
    // 256-byte aligned; null if there is no memory. Checked mode watches it like an argument, under a copy of
    // `name`, and unless it is `written` a read before the first write is a finding. It may outlive the call.
    void* (*allocate)(size_t bytes, size_t element_bytes, const char* name, bool written);
    void (*release)(void* memory);
    // Where checked mode keeps its copy of a __device__ variable during calls; null if it cannot.
    void* (*device_variable)(void* value, size_t bytes, size_t element_bytes, const char* name);

    // A thread's path tells lanes apart that came to one `exchange` with no mask by different calls, or in
    // different rounds of a loop. This makes `site` its last step, at `level`, or counts one more round if it
    // is there already. A site of zero only cuts the path to at most `level` steps. Returns the path's
    // length.
    unsigned (*step)(Block* block, unsigned thread, unsigned level, unsigned site);

    // Checked mode. The bits to use for a value that a GPU leaves undefined: what the shuffle of this name
    // reads from a lane that is not there, or, with `no_lane`, a local variable that is not set yet.
    uint64_t (*undefined)(const char* name, unsigned lane, Place place);
    // Whether this is an extra run of the block, for checking or profiling, which must not print.
    bool (*is_repeating)();

    // As `launch`, but `code` has what runs the grid.
    void (*launch_code)(const Grid& grid, KernelCode& code);
    // Warns that this kernel of an extension has shared memory, but was built without the warp engine.
    void (*warn_of_turns)(const char* name);

    // A barrier for `count` threads of the running block. Returns the round to wait for the end of.
    unsigned (*arrive)(unsigned barrier, unsigned count);
    bool (*has_opened)(unsigned barrier, unsigned round);
    // Before a yield at such a barrier or an mbarrier. `why` is for the error if no thread ever gets further.
    void (*note_stuck)(unsigned thread, const char* why, Place place);
    // Between a pointer to shared memory and its 32-bit address, of which the low 18 bits will do.
    unsigned (*shared_address)(const void* pointer);
    void* (*shared_pointer)(unsigned address);
    // The block's threads gave way only to each other, and were not waiting for another block.
    void (*made_progress)();
};

// A library made for one function exports this as `ow_entry`.
struct Entry {
    int parameter_count;
    const unsigned* parameters;  // as abi.h codes them
    void (*call)(void** parameters, const Shape& shape);
};

}  // namespace ow::emulate
