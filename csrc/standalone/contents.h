// What an exported library holds. packaging/export/contents.py writes the words in the order they are read
// here.
//
// A header comes first, then the words of the ops, those of the functions, and the files of code.
#pragma once

#include <string_view>

#include "core/expression.h"

namespace ow::standalone {

constexpr int64_t format = 1;

// A CPU's instruction level (3 for x86-64-v3, else 0), or a GPU's capability such as 90.
using Level = int;

// A shared library, a cubin or PTX, among the contents.
struct File {
    explicit File(Words& w) : offset(w.next()), size(w.next()), checksum(w.next()) {}
    // Throws if it is damaged.
    std::string_view bytes() const;

    int64_t offset, size, checksum;
};

// One build of a function.
struct Code {
    explicit Code(Words& w)
        : target(w.text()),
          on_gpu(w.next()),
          least(w.next()),
          most(w.next()),
          driver(w.next()),
          file(w),
          symbol(w.text()),
          launches(w.next()),
          parameters(w.numbers()),
          names(w.texts()),
          sources(w.text()) {}

    std::string target;
    bool on_gpu;
    Level least, most;
    int driver;  // the oldest that loads it: 13000 for CUDA 13.0
    File file;
    std::string symbol;  // empty for a shared library
    bool launches;
    std::vector<int64_t> parameters;
    std::vector<std::string> names;
    std::string sources;  // for a declared op: where each parameter's value comes from, encoded
};

struct StoredFunction {
    explicit StoredFunction(Words& w)
        : name(w.text()), has_grid(w.next()), lacks(w.texts()), code(w.list<Code>()) {}

    std::string name;
    bool has_grid;
    std::vector<std::string> lacks;  // why it did not build: for the CPU, then for GPUs
    std::vector<Code> code;          // the best first
};

// A declared op's function for some dtypes and template values.
struct Build {
    explicit Build(Words& w) : values(w.numbers()), function(w.next()) {}
    std::vector<int64_t> values;
    int function;
};

// Tuned values. A call takes the first candidate that suits it.
struct Candidate {
    explicit Candidate(Words& w) : model(w.text()), sizes(w.list<Expression>()), values(w.numbers()) {}
    std::string model;              // of GPU; empty for any
    std::vector<Expression> sizes;  // conditions for the calls that it was chosen for
    std::vector<int64_t> values;
};

// What a host side did on a device. It can be replayed on any device with limits at least as high.
struct StoredRecord {
    explicit StoredRecord(Words& w)
        : model(w.text()),
          level(w.next()),
          shared(w.next()),
          multiprocessors(w.next()),
          functions(w.numbers()),
          words(w.text()) {}

    std::string model;  // of GPU; empty for any
    Level level;
    int64_t shared, multiprocessors;
    std::vector<int64_t> functions;
    std::string words;
};

struct Example {
    explicit Example(Words& w) : arguments(w.numbers()), lack(w.text()), records(w.list<StoredRecord>()) {}
    std::vector<int64_t> arguments;     // as `Call::describe` gives them
    std::string lack;                   // why it has no record
    std::vector<StoredRecord> records;  // the best first
};

// An op on the CPU, or on GPUs. A declared one has builds, and a host side has examples.
struct Side {
    explicit Side(Words& w)
        : lack(w.text()),
          has_grid(w.next()),
          key(w.numbers()),
          builds(w.list<Build>()),
          candidates(w.list<Candidate>()),
          examples(w.list<Example>()) {}

    std::string lack;  // why it has neither
    bool has_grid;
    std::vector<int64_t> key;  // for each of a build's values, its index in the plan's key
    std::vector<Build> builds;
    std::vector<Candidate> candidates;
    std::vector<Example> examples;
};

// An expression as it was written, for an error.
struct Written {
    explicit Written(Words& w) : text(w.text()), slots(w.numbers()), expression(w) {}
    std::string text;
    std::vector<int64_t> slots;  // of its names
    Expression expression;
};

struct StoredOp {
    explicit StoredOp(Words& w)
        : name(w.text()),
          schema(w.text()),
          identity(w.text()),
          plan(w.text()),
          names(w.texts()),
          types(w.texts()),
          slot_names(w.texts()),
          requirements(w.list<Written>()),
          sizes(w.list<Written>()),
          tuned_slot(w.next()),
          sides(w.list<Side>()) {}

    std::string name, schema;
    std::string identity;                   // a digest of its definition
    std::string plan;                       // words
    std::vector<std::string> names, types;  // of the items
    std::vector<std::string> slot_names;
    std::vector<Written> requirements;
    std::vector<Written> sizes;  // of its results, scratch and launch
    int tuned_slot;
    std::vector<Side> sides;  // the CPU's, then that of GPUs
};

struct Contents {
    explicit Contents(Words w) : ops(w.list<StoredOp>()), functions(w.list<StoredFunction>()) {}

    // This library's. Throws if they are damaged, or of another format.
    static const Contents& get();

    std::vector<StoredOp> ops;
    std::vector<StoredFunction> functions;
};

// The path of this library, for errors.
std::string own_path();

}  // namespace ow::standalone
