// A declared op as the runtime holds it. kernels/plan.py writes the words in the order they are read here.
//
// Every name of the signature has a slot: a type variable's holds its dtype, a tensor's its number of
// elements.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "core/expression.h"
#include "core/kernel.h"

namespace ow {

constexpr int max_slots = 512, max_tensors = 64, max_rank = 64;

struct TypeVariable {
    explicit TypeVariable(Words& w) : slot(w.next()), allowed(w.next()), fallback(w.next()) {}
    // The three slots after its own hold the dtype of acc(T), sizeof(T) and sizeof(acc(T)).
    int slot;
    uint64_t allowed;  // a bit for each dtype
    int32_t fallback;
};

// An argument or a result.
struct Item {
    enum class Kind : int64_t { tensor, integer, real, boolean };

    explicit Item(Words& w)
        : kind(w.next<Kind>()),
          slot(w.next()),
          dtype(w.next()),
          dtype_slot(w.next()),
          binds_dtype(w.next()),
          ellipsis(w.next()),
          optional(w.next()),
          in_place(w.next()),
          is_offsets(w.next()),
          offsets(w.next()),
          filled(w.next()),
          fill{w.next() ? Value::Kind::real : Value::Kind::integer, {w.next()}},
          dims(w.list<Expression>()) {}

    Kind kind;
    int slot;
    int32_t dtype;
    int dtype_slot;  // -1 if the dtype is fixed
    bool binds_dtype;
    int ellipsis;  // -1 if there is none
    bool optional, in_place, is_offsets;
    int offsets;  // the item that holds a ragged tensor's offsets; else -1
    bool filled;
    Value fill;
    std::vector<Expression> dims;
};

// The kernel for one device, mode, set of dtypes and set of template values.
struct Variant {
    std::shared_ptr<Kernel> kernel;
    std::vector<int> sources;  // for each parameter an item's index, or ~slot
};

struct Plan {
    Plan(std::string name, Words w, std::vector<std::string> names, Ref specialise, Ref explain, Ref on_copy)
        : name(std::move(name)),
          names(std::move(names)),
          specialise(std::move(specialise)),
          explain(std::move(explain)),
          on_copy(std::move(on_copy)),
          slots(w.next()),
          found(w.next()),
          arguments(w.next()),
          variables(w.list<TypeVariable>()),
          items(w.list<Item>()),
          requirements(w.list<Expression>()),
          geometry(w.list<Expression>()),
          key(w.list<Expression>()) {}

    // Builds it, through `specialise`, on first use. Call it without the GIL.
    const Variant& variant(int device, const Value* slots);

    const std::string name;
    const std::vector<std::string> names;  // of the items
    // specialise(device, mode, *key) gives (kernel, sources). explain(*arguments) raises why they do not fit.
    // on_copy(index, strides, arguments) hears of each argument that is copied, until it returns True.
    const Ref specialise, explain, on_copy;
    std::atomic<bool> reports_copies{on_copy.get() != Py_None};
    const int slots, found, arguments;  // the last `found` slots are sizes that only the data decides
    const std::vector<TypeVariable> variables;
    const std::vector<Item> items;  // the arguments, then the results
    const std::vector<Expression> requirements;
    const std::vector<Expression> geometry;  // grid, block, shared
    const std::vector<Expression> key;       // the names that decide which build runs

  private:
    struct Known {
        std::vector<int64_t> key;
        Variant variant;
    };
    std::mutex mutex_;
    std::unordered_multimap<uint64_t, Known> variants_;
};

// One call through the dispatcher: takes the arguments off the stack and leaves the results there.
void call(Plan& plan, uint64_t* stack);
// One call from Python. It does nothing and gives nothing if the arguments need the dispatcher, or do not
// fit.
Ref call(Plan& plan, PyObject* const* arguments);

}  // namespace ow
