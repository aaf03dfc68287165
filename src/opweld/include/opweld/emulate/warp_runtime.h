// What passes between the runtime and the code that src/opweld/warps/ writes, which runs a warp as a vector.
//
// That code goes into wheels with these layouts compiled in (records.py, lowering/frame.py). So, as in
// runtime.h, only add members at the end.
#pragma once

#include "opweld/emulate/runtime.h"

namespace ow::emulate {

// A kernel's code for some shapes of block.
struct Variant {
    void (*run)(const void* closure, const Cursor& cursor);  // as Grid::run; the cursor is a WarpCursor
    size_t scratch_bytes;                                    // zero if it runs as a loop or as fibers
    const char* note;                                        // how it runs, and why
    Triple block;                                            // zero for a size that may be anything
    unsigned step;                                           // blockDim.x is a multiple of this
    unsigned most_blocks;                                    // along x
};

// A kernel, as one `<<<>>>` or a library's entry launches it.
struct KernelCode {
    void (*run_threads)(const void* closure, const Cursor& cursor);  // for what no variant fits; may be null
    const Variant* const* variants;                                  // the best first, and then a null
    void* const* variables;                                          // those of the library that it names
    const char* source;  // if not null, variants are built from this as launches need them
    size_t source_bytes, index;
    void* choices;  // the runtime's
};

struct WarpCursor;

// Runs the `ready` lanes of a warp on from a `point` of their code, zero being its start, until they all have
// waited or ended. Returns the lanes that it did run. `votes` and `met` are what they waited for.
using Step = unsigned (*)(const void* closure, const WarpCursor& cursor, unsigned warp, unsigned point,
                          unsigned ready, unsigned alive, unsigned votes, const uint64_t* met);

enum class Wait { barrier, grid_barrier, exchange, sleep };

struct WarpServices {
    void (*meet_grid)(const WarpCursor& cursor, const char* file, int line);
    // The `stuck` lanes came to a barrier, while the `waiting` ones had named them in a warp operation.
    void (*fail_deadlocked)(const WarpCursor& cursor, unsigned warp, unsigned stuck, unsigned waiting,
                            unsigned mask, const char* file, int line, const char* barrier_file,
                            int barrier_line);
    // A warp came to another barrier than those before it.
    void (*fail_parted)(const WarpCursor& cursor, unsigned warp, const char* file, int line);

    // Runs a block whose threads may wait at different places. Its steps call `wait`.
    void (*run_apart)(const WarpCursor& cursor, const void* closure, Step step);
    void (*wait)(const WarpCursor& cursor, Wait kind, unsigned point, unsigned lanes, unsigned votes,
                 const unsigned* masks, const uint64_t* values, const char* file, int line);
};

// Reading this far before or after `dynamic_shared` is safe.
constexpr size_t shared_margin = 16384;

struct WarpCursor : Cursor {
    char* scratch;
    char* dynamic_shared;
    void* const* variables;
    const Runtime* const* runtime;
    const WarpServices* services;
};

}  // namespace ow::emulate
